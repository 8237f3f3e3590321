// Package apirequest describes a request to the API server as a plain value, and
// reads one from HTTP or from the action of a fake clientset.
package apirequest

import (
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// The verbs have the names that fake clientsets give them.
const (
	Get              = "get"
	List             = "list"
	Watch            = "watch"
	Create           = "create"
	Update           = "update"
	Patch            = "patch"
	Delete           = "delete"
	DeleteCollection = "delete-collection"
)

// Request is one request about a resource.
type Request struct {
	Verb        string
	Resource    schema.GroupVersionResource
	Name        cache.ObjectName
	Subresource string
	// MetadataOnly is true if the client wants PartialObjectMetadata.
	MetadataOnly bool

	// Body is the object of a create or an update. It must not be changed.
	Body      map[string]any
	PatchType types.PatchType
	Patch     []byte
	Force     bool
	Manager   string
	DryRun    bool
	// Strict is true if an unknown field is an error.
	Strict bool

	DeleteOptions metav1.DeleteOptions
	ListOptions   metav1.ListOptions
	Labels        labels.Selector
	Fields        fields.Selector
}

// IsWrite reports whether the request may change an object.
func (r *Request) IsWrite() bool { return r.Verb != Get && r.Verb != List && r.Verb != Watch }

// NotImplemented returns the error for something that a real server would do.
func NotImplemented(format string, args ...any) error {
	return Error(http.StatusNotImplemented, "fakeserver: not implemented: "+fmt.Sprintf(format, args...))
}

// Error returns an API error with the reason that belongs to an HTTP status.
func Error(code int, message string) error {
	err := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "", 0, false)
	err.ErrStatus.Message = message
	if code == http.StatusNotImplemented {
		err.ErrStatus.Reason = "NotImplemented"
	}
	return err
}

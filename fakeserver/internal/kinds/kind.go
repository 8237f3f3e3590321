// Package kinds says how the API server treats each kind of object.
package kinds

import (
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/crd"
)

// Kind is one version of a kind. It never changes once it is in use.
type Kind struct {
	Strategy
	Resource schema.GroupVersionResource
	Names    crd.Names
	GoType   reflect.Type
	Scope    Scope

	// Complete is true if the server knows the kind's definition, and so applies
	// its defaults and validates it. It is false for a kind that Guess returns.
	Complete bool
	// Custom is true for a custom resource.
	Custom bool
	// Review is true for a kind that asks a question and is never stored.
	Review bool

	HasStatus bool
	Scale     *crd.Scale // nil if there is no such subresource

	// Schema is set for a kind that is Complete and Custom.
	Schema *crd.Schema
	// needsWebhook is true if the versions of a CRD have a conversion webhook.
	needsWebhook bool
	selectable   map[string]selectableField
}

// Scope says whether a kind's objects are in namespaces.
type Scope int

const (
	// UnknownScope is that of a custom kind whose CRD the server has not seen.
	UnknownScope Scope = iota
	Namespaced
	ClusterWide
)

var unstructuredType = reflect.TypeFor[unstructured.Unstructured]()

// Unstructured reports whether the kind has no Go type of its own.
func (k *Kind) Unstructured() bool { return k.GoType == unstructuredType }

// GroupVersionKind returns what an object says in its apiVersion and kind.
func (k *Kind) GroupVersionKind() schema.GroupVersionKind {
	return k.Resource.GroupVersion().WithKind(k.Names.Kind)
}

// Is reports whether k is the built-in kind of a resource, such as "pods".
func (k *Kind) Is(resource string) bool { return !k.Custom && k.Resource.Resource == resource }

// Storage returns the resource under which the objects are kept. All versions of
// a kind share it, and so do the two groups that have Events.
func (k *Kind) Storage() schema.GroupResource {
	if k.Is("events") {
		return schema.GroupResource{Resource: "events"}
	}
	return k.Resource.GroupResource()
}

// Subresources returns the names of those that are served.
func (k *Kind) Subresources() []string {
	names := slices.Clone(k.otherSubresources)
	if k.HasStatus {
		names = append(names, "status")
	}
	if k.Scale != nil {
		names = append(names, "scale")
	}
	return names
}

var builtInPackages = []string{"k8s.io/api/", "k8s.io/apiextensions-apiserver/pkg/apis/", "k8s.io/kube-aggregator/", "k8s.io/apimachinery/pkg/apis/meta/v1."}

// Guess returns what the Go type of a fake clientset's objects tells of their
// kind. Every unstructured object is taken for a custom resource.
func Guess(resource schema.GroupVersionResource, goType reflect.Type) *Kind {
	k := &Kind{Resource: resource, Names: crd.Names{Kind: goType.Name()}, GoType: goType, Strategy: customStrategy, Custom: true}
	_, k.HasStatus = goType.FieldByName("Status")
	k.HasStatus = k.HasStatus || k.Unstructured()
	if slices.ContainsFunc(builtInPackages, func(prefix string) bool { return strings.HasPrefix(goType.PkgPath()+".", prefix) }) {
		k.Custom, k.Strategy, k.selectable = false, strategies[resource.Resource], selectableFields[resource.GroupResource().String()]
		if known := builtIn()[resource]; known != nil {
			k.Scope = known.Scope
		}
	}
	return k
}

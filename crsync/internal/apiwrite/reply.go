package apiwrite

import (
	"bytes"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// Reply is what the server's answer tells of a Request.
type Reply struct {
	Outcome Outcome
	// Err is set if the Outcome is Failed. A refusal has only its status code.
	Err error
	// Objects has those that were stored or deleted, each with its version. Only the
	// deletion of a collection can have more than one.
	Objects []*unstructured.Unstructured
	// Detail is how much of each object there is.
	Detail Detail
}

// Outcome is how a Request ended.
type Outcome uint8

const (
	// Written says that Reply.Objects has all that a cache can show of the write.
	Written Outcome = iota
	// Bound says that a Pod was bound to a node. The reply has no version.
	Bound
	// Gone says that whatever had the name before a deletion is gone or going. The
	// reply has no version.
	Gone
	// PerhapsGone says that a deletion got a 404 which does not name the object. It
	// may be about something else, such as a version that is not served.
	PerhapsGone
	// Failed says that the request was refused, or that its reply was lost.
	Failed
)

// Detail is how much of an object a reply has.
type Detail uint8

const (
	// IdentityOnly is the name, UID and version, as in a Scale.
	IdentityOnly Detail = iota
	// MetadataOnly is all of the metadata.
	MetadataOnly
	// WholeObject is every field.
	WholeObject
)

// ReadReply takes what RoundTrip has returned for request. It leaves response for
// the client to read as if it had not been touched.
func (d Decoder) ReadReply(request Request, response *http.Response, err error) Reply {
	if err != nil {
		return Reply{Outcome: Failed, Err: err}
	}
	content, err := d.readBody(response)
	switch code := response.StatusCode; {
	case request.Deletes && code == http.StatusNotFound:
		if err == nil && nameInStatus(content) == request.Name {
			return Reply{Outcome: Gone}
		}
		return Reply{Outcome: PerhapsGone}
	case code >= http.StatusMultipleChoices:
		return Reply{Outcome: Failed, Err: &apierrors.StatusError{ErrStatus: metav1.Status{Code: int32(code)}}}
	case err != nil:
		return Reply{Outcome: Failed, Err: err}
	case request.Deletes && content.GetKind() == "Status":
		return Reply{Outcome: Gone}
	case request.Subresource == "binding":
		return Reply{Outcome: Bound}
	}

	reply := Reply{Outcome: Written, Detail: detailOf(content)}
	if request.Deletes && request.Name == "" {
		_ = content.EachListItem(func(item runtime.Object) error { // It fails only if nothing was deleted.
			reply.Objects = append(reply.Objects, item.(*unstructured.Unstructured))
			return nil
		})
	} else if content.GetResourceVersion() != "" {
		reply.Objects = append(reply.Objects, content)
	}
	return reply
}

func (d Decoder) readBody(response *http.Response) (*unstructured.Unstructured, error) {
	data, err := io.ReadAll(response.Body)
	response.Body = &replayedBody{Closer: response.Body, data: bytes.NewReader(data), err: err}
	if err != nil {
		return nil, err
	}
	return d.decode(response.Header, data)
}

// replayedBody gives what was read from a body, and then the error that ended it.
type replayedBody struct {
	io.Closer
	data *bytes.Reader
	err  error
}

func (b *replayedBody) Read(p []byte) (int, error) {
	if b.data.Len() == 0 && b.err != nil {
		return 0, b.err
	}
	return b.data.Read(p)
}

func nameInStatus(status *unstructured.Unstructured) string {
	name, _, _ := unstructured.NestedString(status.Object, "details", "name")
	return name
}

func detailOf(content *unstructured.Unstructured) Detail {
	switch content.GetAPIVersion() + " " + content.GetKind() {
	case "autoscaling/v1 Scale":
		return IdentityOnly
	case "meta.k8s.io/v1 PartialObjectMetadata", "meta.k8s.io/v1 PartialObjectMetadataList":
		return MetadataOnly
	}
	return WholeObject
}

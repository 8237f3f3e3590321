package crsync

import (
	"bytes"
	"fmt"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/util/json"
)

// writeTransport carries the requests of the manager's client, and reports each
// write of a reconcile to its queue.
//
// A wrapper of client.Client could not do that. Its interfaces differ from release
// to release, so no one wrapper can name all their methods, and Delete and
// DeleteAllOf throw away the replies that say what was deleted.
type writeTransport struct {
	api    apiEndpoint
	caches *Caches
	scheme *runtime.Scheme
}

func (t *writeTransport) WrappedRoundTripper() http.RoundTripper { return t.api.transport() }

func (t *writeTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	next := t.api.transport()
	if request.Method == http.MethodGet {
		return next.RoundTrip(request)
	}
	target, ok := t.api.parsePath(request)
	deletes := request.Method == http.MethodDelete || target.subresource == "eviction"
	if !ok || request.URL.Query().Has("dryRun") || deletes && t.hasDryRunBody(request) {
		return next.RoundTrip(request)
	}
	t.caches.noteWrite(target.resource)
	reconcile := reconcileWritesFrom(request.Context())
	if reconcile == nil {
		return next.RoundTrip(request)
	}

	w := reconcile.begin(target, deletes, t.caches.informersFor(target))
	response, err := next.RoundTrip(request)
	// An informer that has started meanwhile may have listed before the write.
	if informers := t.caches.informersFor(target); len(informers) > 0 {
		var reply *unstructured.Unstructured
		outcome := err
		if err == nil {
			reply, outcome = t.readReply(response)
		}
		w.finish(informers, reply, outcome)
	}
	return response, err
}

// hasDryRunBody reads the DeleteOptions of a deletion or an eviction. If it cannot
// it reports true, since a key would wait in vain for a deletion that was none.
func (t *writeTransport) hasDryRunBody(request *http.Request) bool {
	if request.Body == nil || request.Body == http.NoBody {
		return false
	}
	if request.GetBody == nil {
		return true
	}
	body, err := request.GetBody()
	if err != nil {
		return true
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	if err != nil {
		return true
	}
	content, err := t.decode(data)
	if err != nil {
		return true
	}
	own, _, _ := unstructured.NestedStringSlice(content.Object, "dryRun")
	ofEviction, _, _ := unstructured.NestedStringSlice(content.Object, "deleteOptions", "dryRun")
	return len(own)+len(ofEviction) > 0
}

// readReply leaves response for the client to read as if it had not been touched.
func (t *writeTransport) readReply(response *http.Response) (*unstructured.Unstructured, error) {
	data, err := io.ReadAll(response.Body)
	response.Body = &replayedBody{Closer: response.Body, data: bytes.NewReader(data), err: err}
	if response.StatusCode >= http.StatusMultipleChoices {
		refusal := metav1.Status{Code: int32(response.StatusCode), Details: &metav1.StatusDetails{}}
		if status, err := t.decode(data); err == nil {
			refusal.Details.Name, _, _ = unstructured.NestedString(status.Object, "details", "name")
		}
		return nil, &apierrors.StatusError{ErrStatus: refusal}
	}
	if err != nil {
		return nil, err
	}
	return t.decode(data)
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

// The API's two binary encodings begin with these.
var (
	protobufPrefix = []byte("k8s\x00")
	cborPrefix     = []byte("\xd9\xd9\xf7")
)

func (t *writeTransport) decode(data []byte) (*unstructured.Unstructured, error) {
	obj := &unstructured.Unstructured{}
	if message, ok := bytes.CutPrefix(data, protobufPrefix); ok {
		return t.decodeProtobuf(message)
	}
	if bytes.HasPrefix(data, cborPrefix) {
		return obj, cbor.Unmarshal(data, &obj.Object)
	}
	return obj, json.Unmarshal(data, &obj.Object)
}

// decodeProtobuf needs a Go type. The client has sent the request with one from
// the scheme, except where it works with metadata alone.
func (t *writeTransport) decodeProtobuf(data []byte) (*unstructured.Unstructured, error) {
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(data); err != nil {
		return nil, err
	}
	kind := envelope.GroupVersionKind()
	typed, err := t.scheme.New(kind)
	switch {
	case kind.Kind == "Status":
		typed = &metav1.Status{}
	case kind.Kind == "PartialObjectMetadata":
		typed = &metav1.PartialObjectMetadata{}
	case kind.Kind == "PartialObjectMetadataList":
		typed = &metav1.PartialObjectMetadataList{}
	case err != nil:
		return nil, err
	}
	message, ok := typed.(interface{ Unmarshal([]byte) error })
	if !ok {
		return nil, fmt.Errorf("%T cannot be read from protobuf", typed)
	}
	if err := message.Unmarshal(envelope.Raw); err != nil {
		return nil, err
	}
	typed.GetObjectKind().SetGroupVersionKind(kind)
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	return &unstructured.Unstructured{Object: content}, err
}

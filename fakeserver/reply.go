package fakeserver

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/apirequest"
)

// reply is an HTTP answer: a document to encode as JSON, or the stream of a watch.
type reply struct {
	code     int
	document any
	stream   *stream
}

func (r reply) response(request *http.Request) (*http.Response, error) {
	if r.stream != nil {
		return newResponse(request, r.code, runtime.ContentTypeJSON, r.stream), nil
	}
	body, err := json.Marshal(r.document)
	if err != nil {
		return nil, err
	}
	return newResponse(request, r.code, runtime.ContentTypeJSON, io.NopCloser(bytes.NewReader(body))), nil
}

func textResponse(request *http.Request, code int, text string) *http.Response {
	return newResponse(request, code, "text/plain", io.NopCloser(strings.NewReader(text)))
}

func newResponse(request *http.Request, code int, contentType string, body io.ReadCloser) *http.Response {
	return &http.Response{
		Status: fmt.Sprint(code, " ", http.StatusText(code)), StatusCode: code, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: http.Header{"Content-Type": {contentType}}, Body: body, ContentLength: -1, Request: request,
	}
}

var statusType = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}

// statusOf takes any error that is not the API's for an internal one.
func statusOf(err error) *metav1.Status {
	status := metav1.Status{Status: metav1.StatusFailure, Code: http.StatusInternalServerError, Message: err.Error()}
	if known := apierrors.APIStatus(nil); errors.As(err, &known) {
		status = known.Status()
	}
	status.TypeMeta = statusType
	return status.DeepCopy()
}

// errorReply has no Retry-After header, with which the REST client would try
// again by itself and hide the fault from the controller.
func errorReply(err error) reply {
	status := statusOf(err)
	return reply{code: int(status.Code), document: status}
}

// objectReply answers with a Status if there is no result.
func objectReply(req *request, result *object) reply {
	code := http.StatusOK
	if req.created || req.Verb == apirequest.Create {
		code = http.StatusCreated
	}
	if result != nil {
		return reply{code: code, document: req.shown(result)}
	}
	status := metav1.Status{TypeMeta: statusType, Status: metav1.StatusSuccess}
	if req.Verb == apirequest.Delete {
		status.Details = &metav1.StatusDetails{Name: req.Name.Name, Group: req.Resource.Group, Kind: req.Resource.Resource, UID: req.deletedUID}
	} else {
		status.Code = int32(code)
	}
	return reply{code: code, document: status}
}

func listReply(req *request, p page) reply {
	items := make([]map[string]any, len(p.items))
	for i, item := range p.items {
		// Only the items of a custom resource say what they are.
		if items[i] = req.shown(item); !req.kind.Custom && !req.MetadataOnly {
			items[i] = maps.Clone(items[i])
			delete(items[i], "apiVersion")
			delete(items[i], "kind")
		}
	}
	groupVersion, kind := req.Resource.GroupVersion(), req.kind.Names.ListKind
	if req.MetadataOnly {
		groupVersion, kind = metav1.SchemeGroupVersion, "PartialObjectMetadataList"
	}
	return reply{code: http.StatusOK, document: map[string]any{"apiVersion": groupVersion.String(), "kind": kind, "metadata": p.ListMeta, "items": items}}
}

// shown returns as much of an object as the client asked for.
func (req *request) shown(o *object) map[string]any {
	if req.MetadataOnly {
		return map[string]any{"apiVersion": metav1.SchemeGroupVersion.String(), "kind": "PartialObjectMetadata", "metadata": o.metadata()}
	}
	return o.Object
}

// stream is the body of a watch.
type stream struct {
	req     *request
	watcher watch.Interface
	unread  bytes.Buffer
}

func (r *resource) stream(ctx context.Context, req *request) (reply, error) {
	w, err := r.watch(ctx, req)
	return reply{code: http.StatusOK, stream: &stream{req: req, watcher: w}}, err
}

func (s *stream) Read(p []byte) (int, error) {
	if s.unread.Len() == 0 {
		e, open := <-s.watcher.ResultChan()
		if !open {
			return 0, io.EOF
		}
		var document any = e.Object
		if o, ok := e.Object.(*object); ok {
			document = s.req.shown(o)
		}
		if err := json.NewEncoder(&s.unread).Encode(map[string]any{"type": e.Type, "object": document}); err != nil {
			return 0, err
		}
	}
	return s.unread.Read(p)
}

func (s *stream) Close() error {
	s.watcher.Stop()
	return nil
}

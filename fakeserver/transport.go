package fakeserver

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/apirequest"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/discovery"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/kinds"
)

// A write and its event take time, so that a loop of them cannot stop a virtual
// clock. With no lag, the event comes before the reply.
const (
	timeToStore = time.Millisecond
	eventTime   = time.Millisecond
	timeToReply = 2 * time.Millisecond
	// timeToRemove lies between the mark and the removal of a Pod that goes at once.
	// They are two writes on a real server, so controllers get to see the mark.
	// The removal still shows before the reply to a write that the mark has caused.
	timeToRemove = 2 * time.Millisecond
	// timeToLoseReply is how long a client waits for a reply that is lost.
	timeToLoseReply = time.Second
)

// transport answers HTTP requests from the store, with no socket.
type transport struct {
	server func() *Server // returns nil once life is cut off
	sender sender
	life   *life
}

func configOf(t *transport) *rest.Config {
	return &rest.Config{
		Host:          "http://fakeserver.invalid", // No name under .invalid resolves.
		Transport:     t,
		ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON},
		QPS:           -1,
		// A stream to a Pod dials by itself, and not through Transport, but asks this first.
		Proxy: func(*http.Request) (*url.URL, error) {
			return nil, apirequest.NotImplemented("a connection of its own, as for exec, attach or port-forward")
		},
	}
}

// CancelRequest has nothing to do, since a request ends with its context. Without
// the method, client-go logs a warning when a client's timeout passes.
func (t *transport) CancelRequest(*http.Request) {}

func (t *transport) RoundTrip(httpRequest *http.Request) (*http.Response, error) {
	var body []byte
	if httpRequest.Body != nil {
		defer httpRequest.Body.Close()
		var err error
		if body, err = io.ReadAll(httpRequest.Body); err != nil {
			return nil, err
		}
	}
	ctx := httpRequest.Context()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	target, isResource := apirequest.FromPath(httpRequest.URL.Path)
	if !isResource {
		return t.discover(httpRequest)
	}
	req := &request{Request: target, sender: t.sender, life: t.life}
	malformed := req.ReadHTTP(httpRequest, body)

	before, after := t.delays(req)
	if err := sleep(ctx, before); err != nil {
		return nil, err
	}
	answer, err := t.answer(ctx, req, malformed)
	if errors.Is(err, errCutOff) {
		return nil, err
	} else if err != nil {
		answer = errorReply(err)
	}
	if req.marksAndRemoves {
		after += timeToRemove
	}
	if req.fault == faultLostReply {
		after = timeToLoseReply
	}
	if err := sleep(ctx, after); err != nil {
		return nil, err
	}
	return answer.response(httpRequest)
}

// delays returns how long a request waits before and after it reaches the store.
//
// A virtual clock stops for good if one goroutine sleeps with a mutex that another
// waits for. So reads take no time, and neither do the writes of Events, which
// client-go's broadcaster makes under a mutex.
func (t *transport) delays(req *request) (before, after time.Duration) {
	if req.Resource.Resource == "events" && req.IsWrite() || !req.IsWrite() && !t.life.isCutOff() {
		return 0, 0
	}
	return timeToStore, timeToReply
}

func sleep(ctx context.Context, d time.Duration) error {
	if d == 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// discover takes no time, because a RESTMapper holds its mutex meanwhile.
func (t *transport) discover(httpRequest *http.Request) (*http.Response, error) {
	s := t.server()
	if s == nil {
		return nil, errCutOff
	}
	if slices.Contains([]string{"/healthz", "/livez", "/readyz"}, httpRequest.URL.Path) {
		return textResponse(httpRequest, http.StatusOK, "ok"), nil
	}
	var served []*kinds.Kind
	s.locked(func() { served = s.cluster.catalog.All() })
	document, err := discovery.Answer(httpRequest.URL.Path, served)
	if err != nil {
		// Some clients of these paths show the body of an error only if it is text.
		return textResponse(httpRequest, int(statusOf(err).Code), err.Error()), nil
	}
	return reply{code: http.StatusOK, document: document}.response(httpRequest)
}

func (t *transport) answer(ctx context.Context, req *request, malformed error) (reply, error) {
	s := t.server()
	if s == nil {
		return reply{}, errCutOff
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.life.isCutOff() { // Another of its writes has crashed it meanwhile.
		return reply{}, errCutOff
	}
	if req.kind = s.cluster.catalog.Find(req.Resource); req.kind == nil {
		// The observers are told, although the resource has no place in the store.
		err := errNotServed(req)
		(&resource{server: s, name: req.Resource.GroupResource()}).report(req, err)
		return reply{}, err
	}
	r := s.cluster.resource(req.kind.Storage())
	if err := checkRoute(req, malformed); err != nil {
		r.report(req, err)
		return reply{}, err
	}
	switch {
	case req.kind.Review:
		return review(req)
	case req.Verb == apirequest.Watch:
		return r.stream(ctx, req)
	case req.Verb == apirequest.List:
		page, err := r.list(req)
		return listReply(req, page), err
	case req.Verb == apirequest.Get:
		result, err := r.read(req)
		return objectReply(req, result), err
	default:
		result, err := r.write(req)
		if req.Verb == apirequest.DeleteCollection {
			return listReply(req, req.deleted), err
		}
		return objectReply(req, result), err
	}
}

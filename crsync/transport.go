package crsync

import (
	"net/http"

	"github.com/ctrlsync/ctrlsync/crsync/internal/apiwrite"
)

// writeTransport carries the requests of the manager's client, and reports each
// write of a reconcile to its queue.
//
// A wrapper of client.Client could not do that. Its interfaces differ from release
// to release, so no one wrapper can name all their methods, and Delete and
// DeleteAllOf throw away the replies that say what was deleted.
type writeTransport struct {
	api     apiEndpoint
	caches  *Caches
	decoder apiwrite.Decoder
}

func (t *writeTransport) WrappedRoundTripper() http.RoundTripper { return t.api.transport() }

func (t *writeTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	next := t.api.transport()
	target, ok := t.api.targetOf(request)
	if !ok {
		return next.RoundTrip(request)
	}
	sent, ok := t.decoder.ReadRequest(request, target)
	if !ok {
		return next.RoundTrip(request)
	}
	t.caches.noteWrite(target.Resource)
	reconcile := reconcileWritesFrom(request.Context())
	if reconcile == nil {
		return next.RoundTrip(request)
	}

	w := reconcile.begin(sent, t.caches.informersFor(target))
	response, err := next.RoundTrip(request)
	// An informer that has started meanwhile may have listed before the write.
	if informers := t.caches.informersFor(target); len(informers) > 0 {
		reply := t.decoder.ReadReply(sent, response, err)
		for _, inf := range informers {
			w.hold(inf, reply)
		}
	}
	return response, err
}

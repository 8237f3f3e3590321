package informer

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/ctrlsync/ctrlsync/internal/backoff"
)

const (
	longestPause = 30 * time.Second // as in client-go's reflector

	// A streamed list has stalled if it ends without its bookmark after this long:
	// at its own timeout, or at the shorter one of a proxy. One that is cut sooner
	// points to a server in trouble, which a plain list would burden more.
	minStall = 10 * time.Second

	// maxStalls is how many streamed lists in a row may stall before a plain list
	// is tried. The reflector itself would go on streaming for ever.
	maxStalls = 2
)

var (
	errCannotStream = errors.New("the client cannot stream a list")
	errStreamStalls = errors.New("the server does not mark the end of a streamed list")
	errStreamCut    = errors.New("the stream was cut before its last object")
)

// IsWatchListSemanticsUnSupported makes client-go v0.35 and later list a client,
// such as a fake, that would never end the initial events of a streamed list.
func (s *source) IsWatchListSemanticsUnSupported() bool { return s.endpoint.cannotStream }

// streamList starts a WatchList: a watch that first sends every object, and then
// a bookmark.
func (s *source) streamList(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if s.endpoint.cannotStream { // client-go v0.34 does not ask first
		return nil, errCannotStream
	}
	if s.current().plainListDue {
		s.note(ctx, func(state *sourceState) { state.plainListDue = false })
		return nil, errStreamStalls // the reflector falls back to a list
	}
	if s.current().earlyEnds >= maxEarlyEnds {
		s.pause(ctx) // the reflector itself would try again at once, without end
	}
	w, err := s.open(ctx, opts)
	if err != nil {
		return nil, s.noteStreamError(ctx, err)
	}
	if isFakeWatch(w.Interface) {
		w.Stop()
		w.cancel()
		return nil, errCannotStream
	}
	return s.forward(ctx, w, true), nil
}

// noteStreamCut notes that w, a WatchList, has ended before its bookmark.
func (s *source) noteStreamCut(ctx context.Context, w openWatch, answered bool) {
	timedOut := w.ctx.Err() != nil
	s.note(ctx, func(state *sourceState) {
		if answered {
			state.endedEarly(errStreamCut)
		}
		if timedOut || answered && time.Since(w.requestedAt) >= minStall {
			state.stalls++
			state.plainListDue = state.stalls >= maxStalls
		}
	})
}

// noteStreamError notes why a WatchList failed, and returns the error to pass on.
//
// After most errors the reflector falls back to a list, whose outcome is then the
// one to note. A refused connection or a 429 it would retry instead, after a
// sleep that a shutdown cannot end, so neither is passed on as it is.
func (s *source) noteStreamError(ctx context.Context, err error) error {
	switch {
	case isRoutine(err):
		s.note(ctx, func(state *sourceState) { state.endedEarly(err) })
	case apierrors.IsTooManyRequests(err):
		// The reflector streams again on this error. A list would cost the server more.
		s.noteWatchError(ctx, err)
		s.pause(ctx)
		return relist()
	case utilnet.IsConnectionRefused(err):
		return errors.New(err.Error())
	}
	return err
}

// noteStreamErrorEvent is noteStreamError for the object of an error event.
func (s *source) noteStreamErrorEvent(ctx context.Context, obj runtime.Object) runtime.Object {
	var status *apierrors.StatusError
	if errors.As(s.noteStreamError(ctx, apierrors.FromObject(obj)), &status) {
		return &status.ErrStatus
	}
	return obj
}

// pause waits before the next WatchList, twice as long each time.
func (s *source) pause(ctx context.Context) {
	var pause time.Duration
	s.note(ctx, func(state *sourceState) {
		pause = wait.Jitter(backoff.Doubled(time.Second, state.pauses, longestPause), 1)
		state.pauses++
	})
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
}

func endsInitialEvents(event watch.Event) bool {
	obj, ok := event.Object.(metav1.Object)
	return ok && event.Type == watch.Bookmark && obj.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true"
}

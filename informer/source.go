package informer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
)

const optionalKindPoll = 5 * time.Second

// source is an informer's ListerWatcher. It applies the kind's settings, and
// notes the outcome of each call: the reflector's own error handler misses
// refused watches and errors inside a stream, and never hears of a recovery.
type source struct {
	cache.ListWatch // only for the deprecated methods without a context

	id       identity
	endpoint endpoint
	opts     KindOptions
	relays   sync.WaitGroup

	mu    sync.Mutex
	state sourceState
}

type sourceState struct {
	// A list that works does not clear watchErr: the two need separate permissions.
	listErr, watchErr error
	watchTried        bool
	absent            bool // an optional kind that the server does not serve
}

func newSource(id identity, e endpoint, opts KindOptions) *source {
	s := &source{id: id, endpoint: e, opts: opts}
	s.ListWatch = cache.ListWatch{ListWithContextFunc: s.ListWithContext, WatchFuncWithContext: s.WatchWithContext}
	return s
}

// IsWatchListSemanticsUnSupported makes client-go v0.35 and later list a fake,
// which would never end the initial events of a streaming list.
func (s *source) IsWatchListSemanticsUnSupported() bool { return s.endpoint.fake }

func (s *source) current() sourceState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

// note changes the state, unless the informer is stopping: the errors that
// this causes would replace the real one.
func (s *source) note(ctx context.Context, change func(*sourceState)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() == nil {
		change(&s.state)
	}
}

func (s *source) noteWatch(ctx context.Context, err error) {
	s.note(ctx, func(state *sourceState) {
		state.watchTried, state.watchErr = true, err
		if err == nil {
			state.listErr, state.absent = nil, false
		}
	})
}

func (s *source) isAbsent(err error) bool {
	return s.opts.Optional && (apierrors.IsNotFound(err) || meta.IsNoMatchError(err))
}

func (s *source) ListWithContext(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	list, err := s.endpoint.list(ctx, s.opts.narrow(opts))
	if s.isAbsent(err) {
		klog.FromContext(ctx).V(2).Info("Optional kind is not served", "kind", s.id.String())
		s.note(ctx, func(state *sourceState) { *state = sourceState{absent: true, watchTried: true} })
		return &metainternalversion.List{}, nil
	}
	if err == nil {
		list, err = sealList(list)
	}
	if !isRoutine(err) {
		s.note(ctx, func(state *sourceState) { state.listErr, state.absent = err, false })
	}
	return list, err
}

func (s *source) WatchWithContext(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if ptr.Deref(opts.SendInitialEvents, false) {
		return s.streamList(ctx, opts)
	}
	if s.current().absent {
		return s.awaitKind(ctx), nil
	}
	w, err := s.endpoint.watch(ctx, s.opts.narrow(opts))
	if s.isAbsent(err) {
		return nil, relist()
	}
	if !isRoutine(err) {
		s.noteWatch(ctx, err)
	}
	if err != nil {
		return nil, err
	}
	return s.relay(ctx, w, false), nil
}

// streamList starts a WatchList. After most failures the reflector falls back
// to a list, whose outcome is then the one to note.
func (s *source) streamList(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	const fakesCannot = "a fake client cannot stream a list"
	if s.endpoint.fake { // client-go v0.34 does not ask first
		return nil, errors.New(fakesCannot)
	}
	w, err := s.endpoint.watch(ctx, s.opts.narrow(opts))
	switch {
	case utilnet.IsConnectionRefused(err):
		// The reflector would retry this one in a sleep that a shutdown cannot end.
		return nil, errors.New(err.Error())
	case apierrors.IsTooManyRequests(err):
		s.noteWatch(ctx, err)
		return nil, err
	case err != nil:
		return nil, err
	}
	switch w.(type) {
	case *watch.RaceFreeFakeWatcher, *watch.FakeWatcher: // a fake behind a wrapper
		w.Stop()
		return nil, errors.New(fakesCannot)
	}
	return s.relay(ctx, w, true), nil
}

// relay passes on the events of w with their objects sealed.
func (s *source) relay(ctx context.Context, w watch.Interface, listing bool) watch.Interface {
	return s.produce(ctx, func(ctx context.Context, send func(watch.Event)) {
		defer w.Stop()
		for events := w.ResultChan(); ; {
			select {
			case <-ctx.Done():
				return
			case event, open := <-events:
				if !open {
					return
				}
				listing = s.noteEvent(ctx, event, listing)
				if event.Type != watch.Error {
					event.Object = seal(event.Object)
				}
				send(event)
			}
		}
	})
}

// noteEvent returns whether the initial events of a WatchList are still to end.
func (s *source) noteEvent(ctx context.Context, event watch.Event, listing bool) bool {
	if event.Type == watch.Error {
		err := apierrors.FromObject(event.Object)
		if !isRoutine(err) && !s.isAbsent(err) && (!listing || apierrors.IsTooManyRequests(err)) {
			s.noteWatch(ctx, err)
		}
	}
	if listing && event.Type == watch.Bookmark {
		if obj, ok := event.Object.(metav1.Object); ok && obj.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true" {
			s.noteWatch(ctx, nil)
			return false
		}
	}
	return listing
}

// awaitKind stands in for the watch of an absent kind, and expires when the
// kind is no longer absent.
func (s *source) awaitKind(ctx context.Context) watch.Interface {
	return s.produce(ctx, func(ctx context.Context, send func(watch.Event)) {
		err := wait.PollUntilContextCancel(ctx, optionalKindPoll, false, func(ctx context.Context) (bool, error) {
			_, err := s.endpoint.list(ctx, s.opts.narrow(metav1.ListOptions{Limit: 1}))
			return !s.isAbsent(err), nil
		})
		if err == nil {
			send(watch.Event{Type: watch.Error, Object: &relist().ErrStatus})
		}
	})
}

// produce returns a watch whose events come from run, and that ends when run does.
func (s *source) produce(ctx context.Context, run func(context.Context, func(watch.Event))) watch.Interface {
	ctx, stop := context.WithCancel(ctx)
	events := make(chan watch.Event)
	s.relays.Go(func() {
		defer close(events)
		run(ctx, func(event watch.Event) {
			select {
			case events <- event:
			case <-ctx.Done():
			}
		})
	})
	return producedWatch{events, stop}
}

type producedWatch struct {
	events <-chan watch.Event
	stop   context.CancelFunc
}

func (w producedWatch) ResultChan() <-chan watch.Event { return w.events }
func (w producedWatch) Stop()                          { w.stop() }

// relist returns the one error on which a reflector lists again and logs nothing.
func relist() *apierrors.StatusError {
	return apierrors.NewResourceExpired("the optional kind came or went")
}

// isRoutine reports the errors that only tell a reflector to list afresh.
func isRoutine(err error) bool {
	return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) ||
		apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge)
}

func (state sourceState) err() error {
	switch {
	case state.listErr != nil:
		return fmt.Errorf("cannot list: %w", state.listErr)
	case state.watchErr != nil:
		return fmt.Errorf("cannot watch: %w", state.watchErr)
	}
	return nil
}

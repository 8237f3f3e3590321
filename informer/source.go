package informer

import (
	"context"
	"errors"
	"fmt"
	"reflect"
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

const (
	optionalKindPoll = 5 * time.Second
	longestPause     = 30 * time.Second // as in client-go's reflector
)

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
	transformErr      error // of a listed object; it fails the whole list
	watchTried        bool
	pause             time.Duration // after the last of a run of 429s
	absent            bool          // an optional kind that the server does not serve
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
		if err == nil {
			*state = sourceState{}
		}
		state.watchTried, state.watchErr = true, err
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
	w, err := s.watch(ctx, opts)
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

// watch turns one of client-go's answers back into the error that it was: after
// ten timeouts or lost connections, Watch returns an empty watch and nil.
func (s *source) watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	w, err := s.endpoint.watch(ctx, s.opts.narrow(opts))
	if err == nil && reflect.TypeOf(w) == reflect.TypeOf(watch.NewEmptyWatch()) {
		return nil, errors.New("the connection to the API server timed out or was lost")
	}
	return w, err
}

// streamList starts a WatchList. After most failures the reflector falls back
// to a list, whose outcome is then the one to note. A refused connection or a
// 429 it would retry instead, after a sleep that a shutdown cannot end, so
// neither is passed on as it is.
func (s *source) streamList(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	const fakesCannot = "a fake client cannot stream a list"
	if s.endpoint.fake { // client-go v0.34 does not ask first
		return nil, errors.New(fakesCannot)
	}
	w, err := s.watch(ctx, opts)
	switch {
	case apierrors.IsTooManyRequests(err):
		return nil, s.backOff(ctx, err)
	case utilnet.IsConnectionRefused(err):
		return nil, errors.New(err.Error())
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

// backOff waits after a WatchList got 429, and returns the error on which the
// reflector streams again at once. A list would cost the server more.
func (s *source) backOff(ctx context.Context, cause error) *apierrors.StatusError {
	s.noteWatch(ctx, cause)
	var pause time.Duration
	s.note(ctx, func(state *sourceState) {
		state.pause = min(max(2*state.pause, time.Second), longestPause)
		pause = wait.Jitter(state.pause, 1)
	})
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
	return relist()
}

// relist returns the one error on which a reflector lists again and logs nothing.
func relist() *apierrors.StatusError {
	return apierrors.NewResourceExpired("the informer must list again")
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
	case state.transformErr != nil:
		return state.transformErr
	case state.watchErr != nil:
		return fmt.Errorf("cannot watch: %w", state.watchErr)
	}
	return nil
}

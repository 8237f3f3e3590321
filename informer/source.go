package informer

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// source is an informer's ListerWatcher. It stands between the reflector and the
// client, and notes the outcome of each call: the reflector's own error handler
// misses refused watches and errors inside a stream, and never hears of a recovery.
type source struct {
	cache.ListWatch // only for the deprecated methods without a context

	id       identity
	example  runtime.Object
	endpoint endpoint
	optional bool
	pageSize int64

	// The informer sets these before it starts.
	store cache.Store
	chain cache.TransformFunc

	// busy counts the goroutines that forward a watch or transform a page.
	busy sync.WaitGroup

	replacer watchReplacer

	mu    sync.Mutex
	state sourceState
}

func newSource(r request, e endpoint, optional bool, pageSize int64) *source {
	s := &source{id: r.identity, example: r.example, endpoint: e, optional: optional, pageSize: pageSize}
	s.ListWatch = cache.ListWatch{ListWithContextFunc: s.ListWithContext, WatchFuncWithContext: s.WatchWithContext}
	return s
}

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

// beginWork adds the caller to s.busy, unless the informer is stopping.
func (s *source) beginWork(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := ctx.Err()
	if err == nil {
		s.busy.Add(1)
	}
	return err
}

// wait returns when no work is left. The informer's context must have ended.
func (s *source) wait() {
	s.mu.Lock()
	s.mu.Unlock() //nolint:staticcheck // a beginWork that saw the context alive has finished after this
	s.busy.Wait()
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

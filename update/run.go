package update

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

// Queue is the part of a rate-limiting workqueue that [Policy.Run] uses.
type Queue[K comparable] interface {
	Requeuer[K]
	Get() (K, bool)
	Done(K)
	ShutDown()
}

// Run calls sync for the keys in q from the given number of workers, and
// applies each result. A panic in sync is logged with its stack and counts as
// Recoverable.
//
// When ctx ends, Run starts no more syncs, shuts q down, and cancels the
// context of the running syncs after [Options.DrainTimeout]. It returns nil
// when every worker has returned, also if someone else shut q down. An error
// means an invalid argument.
func (p *Policy[K]) Run(ctx context.Context, q Queue[K], workers int, sync func(context.Context, K) Status) error {
	switch {
	case isNil(q):
		return errors.New("update: Run: the queue is nil")
	case sync == nil:
		return errors.New("update: Run: the sync function is nil")
	case workers < 1:
		return fmt.Errorf("update: Run: workers is %d; use at least 1", workers)
	}

	syncCtx, cancelSyncs := ctx, func() {}
	if p.opts.DrainTimeout > 0 {
		syncCtx, cancelSyncs = context.WithCancel(context.WithoutCancel(ctx))
	}
	defer cancelSyncs()

	finished := inParallel(workers, func() {
		for p.serveNext(ctx, syncCtx, q, sync) {
		}
	})
	select {
	case <-ctx.Done():
	case <-finished:
	}
	if ctx.Err() == nil {
		return nil
	}

	q.ShutDown()
	defer time.AfterFunc(p.opts.DrainTimeout, cancelSyncs).Stop()
	<-finished
	return nil
}

// inParallel runs work n times at once, and closes the channel after the last.
func inParallel(n int, work func()) <-chan struct{} {
	var workers sync.WaitGroup
	for range n {
		workers.Go(work)
	}
	finished := make(chan struct{})
	go func() {
		workers.Wait()
		close(finished)
	}()
	return finished
}

func (p *Policy[K]) serveNext(ctx, syncCtx context.Context, q Queue[K], sync func(context.Context, K) Status) bool {
	key, shutDown := q.Get()
	if shutDown {
		return false
	}
	defer q.Done(key)
	// A queue that is shut down still hands out its backlog.
	if ctx.Err() != nil {
		return false
	}

	start := p.stopwatch()
	s := syncSafely(syncCtx, key, sync)
	p.apply(syncCtx, q, key, s, p.stopwatch()-start)
	return true
}

// stopwatch stands still unless someone observes. Since costs half as much as Now.
func (p *Policy[K]) stopwatch() time.Duration {
	if p.opts.Observe == nil {
		return 0
	}
	return p.opts.Clock.Since(p.created)
}

func syncSafely[K comparable](ctx context.Context, key K, sync func(context.Context, K) Status) (s Status) {
	defer func() {
		if value := recover(); value != nil {
			err := fmt.Errorf("panic: %v", value)
			klog.FromContext(ctx).Error(err, "Sync panicked", "key", key, "stack", string(debug.Stack()))
			s = Recoverable(err)
		}
	}()
	return sync(ctx, key)
}

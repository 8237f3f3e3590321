package update

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
)

// slowShutdown is how long Run waits for cancelled syncs before it names them.
const slowShutdown = 5 * time.Second

// Queue is the part of a rate-limiting workqueue that [Policy.Run] uses.
type Queue[K comparable] interface {
	Requeuer[K]
	Get() (K, bool)
	Done(K)
	ShutDown()
}

// Run calls sync for the keys in q from the given number of workers, and
// applies each result. A sync that panics or calls runtime.Goexit counts as
// Recoverable, and its stack is logged whenever that failure is reported. Every
// panic goes to apimachinery's PanicHandlers, with a logger that discards.
//
// When ctx ends, Run starts no more syncs, shuts q down, and cancels the
// context of the running syncs after [Options.DrainTimeout]. Five seconds later
// it logs the keys that it still waits for. It returns nil when every worker has
// returned, also if someone else shut q down. An error means an invalid argument.
func (p *Policy[K]) Run(ctx context.Context, q Queue[K], workers int, sync func(context.Context, K) Status) error {
	switch {
	case nilcheck.IsNil(q):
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

	pool := &workerPool[K]{policy: p, queue: q, sync: sync, ctx: ctx, syncCtx: syncCtx}
	finished := pool.start(workers)
	select {
	case <-ctx.Done():
	case <-finished:
	}
	if ctx.Err() == nil {
		return nil
	}

	q.ShutDown()
	if closesWithin(finished, p.opts.DrainTimeout) {
		return nil
	}
	cancelSyncs()
	if !closesWithin(finished, slowShutdown) {
		pool.logRunningSyncs()
	}
	<-finished
	return nil
}

func closesWithin(c <-chan struct{}, d time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(d):
		return false
	}
}

// workerPool is one call to Run.
type workerPool[K comparable] struct {
	policy  *Policy[K]
	queue   Queue[K]
	sync    func(context.Context, K) Status
	ctx     context.Context // no sync starts after it has ended
	syncCtx context.Context // outlives ctx by DrainTimeout

	goroutines sync.WaitGroup
}

// start returns a channel that is closed when the last worker has returned.
func (p *workerPool[K]) start(workers int) <-chan struct{} {
	for range workers {
		p.startWorker()
	}
	finished := make(chan struct{})
	go func() {
		p.goroutines.Wait()
		close(finished)
	}()
	return finished
}

func (p *workerPool[K]) startWorker() {
	p.goroutines.Go(func() {
		returned := false
		defer func() {
			// Nothing can stop runtime.Goexit, so another goroutine takes over.
			if !returned {
				p.startWorker()
			}
		}()
		for p.serveNext() {
		}
		returned = true
	})
}

func (p *workerPool[K]) serveNext() bool {
	key, shutDown := p.queue.Get()
	if shutDown {
		return false
	}
	defer p.queue.Done(key)
	// A queue that is shut down still hands out its backlog.
	if p.ctx.Err() != nil {
		return false
	}
	p.syncAndApply(key)
	return true
}

func (p *workerPool[K]) syncAndApply(key K) {
	policy, startedAt := p.policy, p.policy.clock.Elapsed()
	ended := policy.running.add(runningSync[K]{key, p, startedAt})

	var status Status
	returned := false
	// Only a deferred call also runs after a panic or runtime.Goexit.
	defer func() {
		if !returned {
			status = abortedSync(p.syncCtx, recover())
		}
		ended()
		// With the sync's own context, a timeout could pass for a shutdown.
		policy.Apply(p.syncCtx, p.queue, key, status.Took(policy.clock.Elapsed()-startedAt))
	}()

	ctx := p.syncCtx
	if policy.opts.SyncTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = withTimeout(ctx, policy.clock, policy.opts.SyncTimeout)
		defer cancel()
	}
	status = p.sync(ctx, key)
	returned = true
}

// abortedSync must be called while the sync's frames are still on the stack.
// panicValue is nil for runtime.Goexit.
func abortedSync(ctx context.Context, panicValue any) Status {
	err := errors.New("the sync called runtime.Goexit")
	if panicValue != nil {
		err = fmt.Errorf("panic: %v", panicValue)
		// The default handler would log a stack for every retry.
		silent := klog.NewContext(ctx, klog.Logger{})
		for _, handle := range utilruntime.PanicHandlers {
			handle(silent, panicValue)
		}
	}
	s := Recoverable(err)
	s.stack = string(debug.Stack())
	return s
}

func (p *workerPool[K]) logRunningSyncs() {
	var keys []K
	for _, s := range p.policy.running.list() {
		if s.pool == p {
			keys = append(keys, s.key)
		}
	}
	klog.FromContext(p.ctx).Info("Shutdown is waiting for syncs that ignore their context", "keys", keys)
}

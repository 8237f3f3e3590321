package crsync

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/queue"
)

// firstListPeriod is how long a first list may take to arrive, once the workers run.
// It is controller-runtime's default for CacheSyncTimeout.
const firstListPeriod = 2 * time.Minute

// replaySpreader spreads first lists and resyncs. Both reach the queue as a bare key
// with handler.LowPriority, so it tells them apart by when they come.
//
// It is in one of these states. mu guards every move.
//
//	waiting  No worker has asked for a key: caches are syncing, or the replica is
//	         on standby. Keys are collected, so that the window does not begin.
//	listing  A key may be of a first list, and goes at once unless it can wait.
//	         This lasts for firstListPeriod after the first worker, since before
//	         v0.23 workers do not wait for the handlers, and again after each watch
//	         that is added later.
//	running  Every key is a resync, and is spread.
type replaySpreader struct {
	queue       *queue.Queue[reconcile.Request]
	window      time.Duration
	canWait     func(reconcile.Request) bool
	clock       clock.PassiveClock
	firstWorker sync.Once

	mu          sync.Mutex
	collected   []reconcile.Request         // collected is in the order of arrival.
	isCollected sets.Set[reconcile.Request] // isCollected is nil unless it is waiting.
	listingEnds time.Time
}

func newReplaySpreader(q *queue.Queue[reconcile.Request], c clock.PassiveClock, window time.Duration, canWait func(reconcile.Request) bool) *replaySpreader {
	return &replaySpreader{queue: q, window: window, canWait: canWait, clock: c, isCollected: sets.Set[reconcile.Request]{}}
}

func (r *replaySpreader) add(request reconcile.Request) {
	switch {
	case r.window > 0 && r.collect(request):
	case r.window > 0 && r.isListing() && !r.canWait(request):
		r.queue.Spread(request, 0)
	default:
		r.queue.Spread(request, r.window)
	}
}

// collect reports whether the key is kept for the first worker.
func (r *replaySpreader) collect(request reconcile.Request) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isCollected == nil {
		return false
	}
	if !r.isCollected.Has(request) {
		r.isCollected.Insert(request)
		r.collected = append(r.collected, request)
	}
	return true
}

// start is called by every worker, and returns once the collected keys are in the
// queue. By then the caches have synced, so the objects can be looked at.
func (r *replaySpreader) start() {
	r.firstWorker.Do(func() {
		r.expectList()
		r.mu.Lock()
		collected := r.collected
		r.collected, r.isCollected = nil, nil
		r.mu.Unlock()

		for _, request := range collected {
			r.add(request)
		}
	})
}

// expectList is called when a watch may be about to send its first list.
func (r *replaySpreader) expectList() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listingEnds = r.clock.Now().Add(firstListPeriod)
}

func (r *replaySpreader) isListing() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.clock.Now().Before(r.listingEnds)
}

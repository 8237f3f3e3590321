package crsync

import (
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/queue"
)

// firstListPeriod is how long a first list may take to arrive, once the workers run.
// It is controller-runtime's default for CacheSyncTimeout.
const firstListPeriod = 2 * time.Minute

// startLineAfter is how long after the first worker the spread keys are counted for the
// log. Before v0.23 most of them come only then.
const startLineAfter = 5 * time.Second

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
	logger      logr.Logger
	firstWorker sync.Once

	mu            sync.Mutex
	collected     []reconcile.Request         // collected is in the order of arrival.
	isCollected   sets.Set[reconcile.Request] // isCollected is nil unless it is waiting.
	listingEnds   time.Time
	spreadAtStart sets.Set[reconcile.Request] // spreadAtStart is nil once they have been logged.
}

func newReplaySpreader(q *queue.Queue[reconcile.Request], config queue.Config, window time.Duration, canWait func(reconcile.Request) bool) *replaySpreader {
	return &replaySpreader{
		queue: q, window: window, canWait: canWait, clock: config.Clock, logger: config.Logger,
		isCollected: sets.Set[reconcile.Request]{}, spreadAtStart: sets.Set[reconcile.Request]{},
	}
}

func (r *replaySpreader) add(request reconcile.Request) {
	switch {
	case r.window == 0:
		r.queue.Spread(request, 0)
	case r.collect(request):
	case r.isListing() && !r.canWait(request):
		r.queue.Spread(request, 0)
	default:
		r.count(request)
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
		time.AfterFunc(startLineAfter, r.logStart)
	})
}

func (r *replaySpreader) isWaiting() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.isCollected != nil
}

func (r *replaySpreader) count(request reconcile.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.spreadAtStart != nil {
		r.spreadAtStart.Insert(request)
	}
}

func (r *replaySpreader) logStart() {
	r.mu.Lock()
	objects := r.spreadAtStart.Len()
	r.spreadAtStart = nil
	r.mu.Unlock()
	if objects > 0 && !r.queue.ShuttingDown() {
		r.logger.Info("Spreading the first syncs of settled objects", "objects", objects, "window", r.window)
	}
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

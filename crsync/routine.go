package crsync

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/queue"
)

// startupPeriod is how long after the first worker the initial list may still be
// arriving. Before v0.23, workers do not wait for the handlers to have seen it.
const startupPeriod = time.Minute

// routineWork spreads the initial list and resyncs. Both reach the queue as a
// bare key with handler.LowPriority, so it tells them apart by when they come.
//
// It is in one of these states. mu guards every move.
//
//	waiting   No worker has asked for a key: caches are syncing, or the replica is
//	          on standby. Keys are collected, so that the window does not begin.
//	starting  A key that has not run yet is of the initial list, and goes at once
//	          unless it can wait. This lasts for startupPeriod.
//	running   Every key is a resync, and is spread.
type routineWork struct {
	spread, atOnce *queue.Enqueuer[reconcile.Request]
	window         time.Duration
	canWait        func(reconcile.Request) bool
	clock          clock.PassiveClock
	firstWorker    sync.Once

	mu          sync.Mutex
	collected   []reconcile.Request         // collected is in the order of arrival.
	isCollected sets.Set[reconcile.Request] // isCollected is nil unless it is waiting.
	hasRun      sets.Set[reconcile.Request] // hasRun is nil unless it is starting.
	startedAt   time.Time
}

func newRoutineWork(q *queue.Queue[reconcile.Request], c clock.PassiveClock, window time.Duration, canWait func(reconcile.Request) bool) *routineWork {
	if c == nil {
		c = clock.RealClock{}
	}
	// Unlike AddAfter, an Enqueuer does not count its keys in the retries metric.
	enqueuer := func(window time.Duration) *queue.Enqueuer[reconcile.Request] {
		e, err := queue.NewEnqueuer(q, func(name cache.ObjectName) reconcile.Request {
			return reconcile.Request{NamespacedName: types.NamespacedName(name)}
		}, queue.Options{Window: window, Clock: c})
		if err != nil {
			panic(err) // New has checked the window.
		}
		return e
	}
	return &routineWork{
		spread: enqueuer(window), atOnce: enqueuer(0), window: window, canWait: canWait, clock: c,
		isCollected: sets.Set[reconcile.Request]{},
	}
}

func (r *routineWork) addAtOnce(request reconcile.Request) { r.atOnce.Spread(request) }

func (r *routineWork) add(request reconcile.Request) {
	switch {
	case r.window == 0:
		r.addAtOnce(request)
	case r.collect(request):
	case r.isInInitialList(request) && !r.canWait(request):
		r.addAtOnce(request)
	default:
		r.spread.Spread(request)
	}
}

// collect reports whether the key is kept for the first worker.
func (r *routineWork) collect(request reconcile.Request) bool {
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
func (r *routineWork) start() {
	r.firstWorker.Do(func() {
		r.mu.Lock()
		collected := r.collected
		r.collected, r.isCollected = nil, nil
		if r.window > 0 {
			r.hasRun, r.startedAt = sets.Set[reconcile.Request]{}, r.clock.Now()
		}
		r.mu.Unlock()

		for _, request := range collected {
			if r.canWait(request) {
				r.spread.Spread(request)
			} else {
				r.addAtOnce(request)
			}
		}
	})
}

func (r *routineWork) noteRun(request reconcile.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isStarting() {
		r.hasRun.Insert(request)
	}
}

func (r *routineWork) isInInitialList(request reconcile.Request) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.isStarting() && !r.hasRun.Has(request)
}

// isStarting needs r.mu, and makes the move to running when that is due.
func (r *routineWork) isStarting() bool {
	if r.hasRun != nil && r.clock.Since(r.startedAt) >= startupPeriod {
		r.hasRun = nil
	}
	return r.hasRun != nil
}

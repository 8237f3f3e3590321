package crsync

import (
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/queue"
)

// requestQueue presents a queue.Queue as a PriorityQueue. Only on such a queue do
// controller-runtime's handlers mark the initial list and resyncs.
type requestQueue struct {
	*queue.Queue[reconcile.Request]
	routine *routineWork

	// requeues times the rate-limited calls that follow no failure.
	requeues workqueue.TypedRateLimiter[reconcile.Request]

	mu   sync.Mutex
	next map[reconcile.Request]nextRun // An entry lasts from the end of a reconcile until Done.
}

var _ priorityqueue.PriorityQueue[reconcile.Request] = (*requestQueue)(nil)

func newRequestQueue(
	limiter workqueue.TypedRateLimiter[reconcile.Request], config queue.Config,
	group func(reconcile.Request) string, window time.Duration, canWait func(reconcile.Request) bool,
) *requestQueue {
	q := &requestQueue{requeues: limiter, next: map[reconcile.Request]nextRun{}}
	if limiter == nil {
		q.requeues = queue.Backoff[reconcile.Request](5*time.Millisecond, 5*time.Minute)
	}
	if group == nil {
		q.Queue = queue.New(limiter, config)
	} else {
		q.Queue = queue.NewFair(limiter, group, config)
	}
	q.routine = newRoutineWork(q.Queue, config.Clock, window, canWait)
	return q
}

func (q *requestQueue) AddRateLimited(request reconcile.Request) {
	q.AddWithOpts(priorityqueue.AddOpts{RateLimited: true}, request)
}

func (q *requestQueue) AddAfter(request reconcile.Request, d time.Duration) {
	q.AddWithOpts(priorityqueue.AddOpts{After: d}, request)
}

func (q *requestQueue) AddWithOpts(opts priorityqueue.AddOpts, requests ...reconcile.Request) {
	for _, request := range requests {
		if opts.RateLimited || opts.After > 0 {
			q.addLater(opts, request)
		} else {
			q.addNow(opts.Priority, request)
		}
	}
}

func (q *requestQueue) addNow(priority *int, request reconcile.Request) {
	switch {
	case priority == nil || *priority >= 0:
		q.Add(request)
	case *priority == handler.LowPriority:
		q.routine.add(request)
	default:
		q.routine.addAtOnce(request)
	}
}

// addLater is called by handlers, and by the controller after a reconcile. The
// controller always gives a priority.
func (q *requestQueue) addLater(opts priorityqueue.AddOpts, request reconcile.Request) {
	mayKeepLane := opts.Priority != nil && *opts.Priority >= 0
	switch {
	case opts.Priority != nil && q.takeExpected(opts, request):
	case mayKeepLane && opts.RateLimited && opts.After <= 0:
		q.Queue.AddRateLimited(request) // The reconciler has panicked, or is not wrapped.
	case mayKeepLane:
		q.AddAfterInLane(request, q.delayOf(opts, request))
	default:
		q.Queue.AddAfter(request, q.delayOf(opts, request))
	}
}

// delayOf takes the shorter of two delays, as controller-runtime's queue does.
func (q *requestQueue) delayOf(opts priorityqueue.AddOpts, request reconcile.Request) time.Duration {
	switch {
	case !opts.RateLimited:
		return opts.After
	case opts.After > 0:
		return min(opts.After, q.requeues.When(request))
	}
	return q.requeues.When(request)
}

func (q *requestQueue) setNext(request reconcile.Request, next nextRun) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.next[request] = next
}

// takeExpected reports whether this is the controller's call for a nextRun. If a
// handler makes the very same call at that moment, the two only change places.
func (q *requestQueue) takeExpected(opts priorityqueue.AddOpts, request reconcile.Request) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	next := q.next[request]
	if next.expected.RateLimited != opts.RateLimited || next.expected.After != opts.After {
		if next.forget && opts.RateLimited {
			// A reconciler around the wrapper has failed after it, and needs its backoff.
			next.forget = false
			q.next[request] = next
		}
		return false
	}
	next.expected, next.background = priorityqueue.AddOpts{}, *opts.Priority < 0
	q.next[request] = next
	return true
}

// GetWithPriority always gives priority zero. The Queue knows the key's lane, and
// a priority below zero that comes back can then only be the reconciler's own.
func (q *requestQueue) GetWithPriority() (request reconcile.Request, priority int, shutdown bool) {
	request, shutdown = q.Get()
	return request, 0, shutdown
}

func (q *requestQueue) Get() (request reconcile.Request, shutdown bool) {
	q.routine.start()
	if request, shutdown = q.Queue.Get(); !shutdown {
		q.routine.noteRun(request)
	}
	return request, shutdown
}

func (q *requestQueue) Done(request reconcile.Request) {
	q.mu.Lock()
	next := q.next[request]
	delete(q.next, request)
	q.mu.Unlock()

	if next.expected.RateLimited || next.expected.After > 0 {
		// The call never came, so a reconciler around the wrapper has changed the
		// result, and the controller has acted on that one.
		next = nextRun{}
	}
	if next.forget {
		q.Forget(request)
	}
	// The Queue keeps a key's lane only for the calls that come before Done.
	if next.background {
		q.Queue.Done(request)
	} else {
		defer q.Queue.Done(request)
	}
	switch {
	case next.retry:
		q.AddRateLimitedAfter(request, next.atLeast)
	case next.requeue:
		q.AddAfterInLane(request, q.requeues.When(request))
	}
	switch {
	case next.delayInLane:
		q.AddAfterInLane(request, next.delay)
	case next.delay > 0:
		q.Queue.AddAfter(request, next.delay)
	}
}

func (q *requestQueue) Forget(request reconcile.Request) {
	q.Queue.Forget(request)
	q.requeues.Forget(request)
}

func (q *requestQueue) NumRequeues(request reconcile.Request) int {
	return max(q.Queue.NumRequeues(request), q.requeues.NumRequeues(request))
}

// ShutDown pauses first, or the Queue would still hand out the keys that are ready.
func (q *requestQueue) ShutDown() {
	q.Pause()
	q.Queue.ShutDown()
}

func (q *requestQueue) ShutDownWithDrain() {
	q.Pause()
	q.Queue.ShutDownWithDrain()
}

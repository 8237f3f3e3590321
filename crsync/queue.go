package crsync

import (
	"math"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/queue"
)

// requestQueue presents a queue.Queue as a PriorityQueue. Only on such a queue do
// controller-runtime's handlers mark the initial list and resyncs.
type requestQueue struct {
	*queue.Queue[reconcile.Request]
	name        string
	replays     *replaySpreader
	statusLoops *statusLoops
	delivery    eventsInDelivery

	// requeues times the rate-limited calls that follow no failure.
	requeues workqueue.TypedRateLimiter[reconcile.Request]
	// limitsRetries says that there is a RetryRate. A retry under it keeps the lane
	// of its reconcile, since a priority must not take it past that limit.
	limitsRetries bool

	// readKinds has a key for each schema.GroupKind that a reconcile has read from
	// the manager's cache.
	readKinds sync.Map

	mu   sync.Mutex
	next map[reconcile.Request]nextRun // An entry lasts from the end of a reconcile until Done.
}

var _ priorityqueue.PriorityQueue[reconcile.Request] = (*requestQueue)(nil)

// syncPriority is the priority that GetWithPriority gives every key. The Queue knows
// the key's lane, and any other priority that comes back is the reconciler's own.
const syncPriority = math.MinInt

func (c *Controller) newRequestQueue(settings queueSettings) *requestQueue {
	q := &requestQueue{
		requeues: settings.requeues, limitsRetries: !math.IsInf(settings.config.RetryRate, 1),
		name: settings.config.Name, delivery: eventsInDelivery{primary: c.kind.GroupKind()}, next: map[reconcile.Request]nextRun{},
	}
	if c.opts.Group == nil {
		q.Queue = queue.New(settings.limiter, settings.config)
	} else {
		q.Queue = queue.NewFair(settings.limiter, c.opts.Group, settings.config)
	}
	q.replays = newReplaySpreader(q.Queue, settings.config, c.opts.Window, c.canWait)
	q.statusLoops = newStatusLoops(c.cachedPrimary, settings.config.Clock)
	runningQueues.add(q)
	startCountingSyncs(q.name)
	return q
}

// Add is how an event wakes a key.
func (q *requestQueue) Add(request reconcile.Request) {
	q.noteCause(request)
	if q.statusLoops.isLooping(request) {
		q.AddUrgentAfter(request, statusLoopDelay)
	} else {
		q.Queue.Add(request)
	}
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
		q.replays.add(request)
	default:
		q.noteCause(request)
		q.Spread(request, 0)
	}
}

// addLater is called by handlers, and by the controller after a reconcile. The
// controller always gives a priority.
func (q *requestQueue) addLater(opts priorityqueue.AddOpts, request reconcile.Request) {
	switch priority := ptr.Deref(opts.Priority, 0); {
	case opts.Priority != nil && q.takeExpected(opts, request):
	case priority == syncPriority && opts.RateLimited:
		q.Queue.AddRateLimited(request) // The reconciler has panicked, or is not wrapped.
	case priority == syncPriority:
		q.AddAfterInLane(request, q.delayOf(opts, request))
	default:
		q.noteCause(request)
		q.addAfter(request, q.delayOf(opts, request), priority)
	}
}

func (q *requestQueue) noteCause(request reconcile.Request) {
	q.NoteCause(request, q.delivery.causeFor(request))
}

// noteResult is for the record and the metrics, and comes before Done.
func (q *requestQueue) noteResult(request reconcile.Request, result, message string, failing bool) {
	q.NoteResult(request, result, message, failing)
	syncsTotal.WithLabelValues(q.name, result).Inc()
}

func (q *requestQueue) addAfter(request reconcile.Request, d time.Duration, priority int) {
	switch {
	case priority == syncPriority:
		q.AddAfterInLane(request, d)
	case priority >= 0:
		q.AddUrgentAfter(request, d)
	default:
		q.Queue.AddAfter(request, d)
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
		if next.Forget && opts.RateLimited {
			// A reconciler around the wrapper has failed after it, and needs its backoff.
			next.Forget = false
			q.next[request] = next
		}
		return false
	}
	next.expected, next.priority = priorityqueue.AddOpts{}, *opts.Priority
	q.next[request] = next
	return true
}

func (q *requestQueue) GetWithPriority() (request reconcile.Request, priority int, shutdown bool) {
	request, shutdown = q.Get()
	return request, syncPriority, shutdown
}

func (q *requestQueue) Get() (request reconcile.Request, shutdown bool) {
	q.replays.start()
	return q.Queue.Get()
}

func (q *requestQueue) Done(request reconcile.Request) {
	next, ok := q.takeNext(request)
	if !ok {
		q.Queue.Done(request)
		return
	}
	if next.Forget {
		q.Forget(request)
	}
	// The Queue keeps a key's lane only for the calls that come before Done.
	if next.priority < 0 && next.priority != syncPriority {
		q.Queue.Done(request)
	} else {
		defer q.Queue.Done(request)
	}
	switch {
	case next.Retry && (next.priority < 0 || q.limitsRetries):
		q.AddRateLimitedAfter(request, next.RetryAfter)
	case next.Retry || next.requeue:
		q.addAfter(request, max(q.requeues.When(request), next.RetryAfter), next.priority)
	}
	switch {
	case next.Delay <= 0:
	case next.KeepLane || next.priority >= 0:
		q.addAfter(request, next.Delay, next.priority)
	default:
		q.Queue.AddAfter(request, next.Delay)
	}
}

// takeNext reports false if the controller has acted on the result by itself.
func (q *requestQueue) takeNext(request reconcile.Request) (nextRun, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	next, ok := q.next[request]
	delete(q.next, request)
	// If the expected call never came, a reconciler around the wrapper has changed the result.
	return next, ok && !next.expected.RateLimited && next.expected.After == 0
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
	runningQueues.remove(q)
	q.Pause()
	q.Queue.ShutDown()
}

func (q *requestQueue) ShutDownWithDrain() {
	runningQueues.remove(q)
	q.Pause()
	q.Queue.ShutDownWithDrain()
}

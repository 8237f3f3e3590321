package queue

import (
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
)

// Config configures a [Queue]. The zero value reports no metrics.
type Config struct {
	_ struct{}

	// Name labels the standard workqueue metrics. Without one there are none.
	Name string

	// MetricsProvider receives the metrics. Nil means the one that was given to
	// workqueue.SetProvider.
	MetricsProvider workqueue.MetricsProvider

	// Clock times the delays. Nil means the real clock.
	Clock clock.WithTicker

	// DropTimers makes Add cancel the key's pending delay, as controller-runtime's
	// queue does, so that the key syncs once and not twice. Each sync must then
	// ask again for any delay that it still needs.
	DropTimers bool
}

// Queue is a [workqueue.TypedRateLimitingInterface] with two lanes. Keys from
// Add are urgent. Keys whose delay ran out are background work, and get one
// turn in ten while both lanes are busy. Each lane is first in, first out.
//
// In all else it is client-go's queue, on which it is built: a key is held
// once, is never with two workers, and runs again if it is added during its
// sync. It is safe for concurrent use. Shut it down to end its goroutines.
type Queue[K comparable] struct {
	ready      *workqueue.Typed[*ticket[K]]
	delays     *delays[K]
	limiter    workqueue.TypedRateLimiter[K]
	dropTimers bool

	countRetry  func()
	stopMetrics func()

	mu      sync.Mutex // held across ready.Add and ready.Done
	tickets keyMap[K, ticket[K]]
}

var _ workqueue.TypedRateLimitingInterface[string] = (*Queue[string])(nil)

// New returns a running Queue. A nil limiter means a [Backoff] from 5
// milliseconds to 5 minutes.
func New[K comparable](limiter workqueue.TypedRateLimiter[K], cfg Config) *Queue[K] {
	if limiter == nil {
		limiter = Backoff[K](5*time.Millisecond, 5*time.Minute)
	}
	if cfg.Clock == nil {
		cfg.Clock = clock.RealClock{}
	}
	stop := make(chan struct{})
	q := &Queue[K]{
		tickets:     newKeyMap[K, ticket[K]](),
		limiter:     limiter,
		dropTimers:  cfg.DropTimers,
		countRetry:  newRetryCounter(cfg),
		stopMetrics: sync.OnceFunc(func() { close(stop) }),
	}
	q.ready = workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[*ticket[K]]{
		Name:            cfg.Name,
		MetricsProvider: cfg.MetricsProvider,
		Clock:           metricsClock{cfg.Clock, cfg.Clock.Now(), stop},
		Queue:           &lanes[K]{},
	})
	q.delays = startDelays(cfg.Clock, q.makeReady)
	return q
}

// Add makes key ready in the urgent lane, moving it there if it waits in the
// background. During the key's sync, it makes the next sync urgent.
func (q *Queue[K]) Add(key K) {
	if q.dropTimers {
		q.delays.cancel(key)
	}
	q.makeReady(key, urgent)
}

func (q *Queue[K]) makeReady(key K, in lane) {
	q.mu.Lock()
	defer q.mu.Unlock()
	e, added := q.tickets.obtain(key)
	t := &e.value
	if added {
		t.entry = e
	}
	if in == urgent {
		t.state.Or(promoted)
	}
	q.ready.Add(t)
	if !t.live { // the queue is shut down
		q.tickets.remove(e)
	}
}

// AddAfter makes key ready in the background lane after d, or at once if d is
// not positive. A key has one pending delay, and the earliest wins. AddAfter
// never waits for the queue to catch up.
func (q *Queue[K]) AddAfter(key K, d time.Duration) { q.schedule(key, d, background, false) }

// AddRateLimited makes key ready when the rate limiter says. Called during the
// key's sync it keeps the lane, so the retry of a user's change stays urgent.
func (q *Queue[K]) AddRateLimited(key K) {
	q.schedule(key, q.limiter.When(key), q.servedFrom(key), false)
}

func (q *Queue[K]) servedFrom(key K) lane {
	q.mu.Lock()
	defer q.mu.Unlock()
	if e := q.tickets.get(key); e != nil && e.value.is(syncingUrgent) {
		return urgent
	}
	return background
}

// Reschedule is [Queue.AddAfter], but replaces a pending delay even if that is
// earlier.
func (q *Queue[K]) Reschedule(key K, d time.Duration) { q.schedule(key, d, background, true) }

func (q *Queue[K]) schedule(key K, d time.Duration, to lane, replace bool) {
	if d > 0 {
		if q.delays.set(key, d, to, replace) {
			q.countRetry()
		}
		return
	}
	if q.ShuttingDown() {
		return
	}
	q.countRetry()
	if replace || q.dropTimers {
		q.delays.cancel(key)
	}
	q.makeReady(key, to)
}

// Cancel drops the pending delay of key, and reports whether it had one. A key
// that is already ready stays so.
func (q *Queue[K]) Cancel(key K) bool { return q.delays.cancel(key) }

// Get waits for a ready key, which the caller must pass to [Queue.Done]. After
// a shutdown it hands out the keys that were ready, and then reports shutdown.
func (q *Queue[K]) Get() (key K, shutdown bool) {
	t, shutdown := q.ready.Get()
	if shutdown {
		return key, true
	}
	return t.entry.key, false
}

// Done ends the sync of key.
func (q *Queue[K]) Done(key K) {
	q.mu.Lock()
	defer q.mu.Unlock()
	e := q.tickets.get(key)
	if e == nil || !e.value.endSync() {
		return
	}
	t := &e.value
	t.live = false
	q.ready.Done(t)
	if !t.live { // it was not added again during its sync
		q.tickets.remove(e)
	}
}

// Forget resets the rate limiter for key. It leaves a pending delay alone.
func (q *Queue[K]) Forget(key K) { q.limiter.Forget(key) }

// NumRequeues returns the rate limiter's count of retries for key.
func (q *Queue[K]) NumRequeues(key K) int { return q.limiter.NumRequeues(key) }

// Len returns the number of ready keys in both lanes.
func (q *Queue[K]) Len() int { return q.ready.Len() }

// ShutDown makes the queue ignore further keys, drops the pending delays and
// ends its goroutines. It may be called more than once.
func (q *Queue[K]) ShutDown() {
	q.ready.ShutDown()
	q.delays.close()
	q.stopMetrics()
}

// ShutDownWithDrain is [Queue.ShutDown], but also waits until each key that a
// worker holds is done, or until ShutDown is called.
func (q *Queue[K]) ShutDownWithDrain() {
	q.delays.close()
	q.ready.ShutDownWithDrain()
	q.ShutDown()
}

// ShuttingDown reports whether the queue has been shut down.
func (q *Queue[K]) ShuttingDown() bool { return q.ready.ShuttingDown() }

package queue

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/ctrlsync/ctrlsync/internal/indexheap"
	"github.com/ctrlsync/ctrlsync/internal/shrinkmap"
	"github.com/ctrlsync/ctrlsync/internal/stopwatch"
	"github.com/ctrlsync/ctrlsync/queue/internal/record"
	"github.com/ctrlsync/ctrlsync/queue/internal/spread"
)

// Queue is a [workqueue.TypedRateLimitingInterface] with two lanes. Keys from
// Add are urgent. Keys whose delay ran out are background work, and get one
// sync in ten while both lanes are busy. Each lane is first in, first out.
//
// It keeps the guarantees and the metrics of client-go's queue: a key waits
// once, is never with two workers, and runs again if it is added during its
// sync. It is safe for concurrent use. Shut it down to end its goroutines.
type Queue[K comparable] struct {
	limiter       workqueue.TypedRateLimiter[K]
	dropTimers    bool
	cacheTimeout  time.Duration
	clock         stopwatch.Clock
	meter         *meter[K]
	logger        klog.Logger
	cacheTimeouts atomic.Uint64
	waitingLog    sync.Once // waitingLog starts logWaiting.

	stop        chan struct{} // stop is closed at the shutdown.
	rescheduled chan struct{} // rescheduled is signalled when runTimers must wake earlier than it planned.
	timersEnded chan struct{} // timersEnded is closed when runTimers returns.

	// mu guards the fields below, and every entry. The comment on entry lists the
	// states of a key.
	mu        sync.Mutex
	available sync.Cond // Get waits on available.
	drained   sync.Cond // ShutDownWithDrain waits on drained.
	entries   shrinkmap.Map[K, *entry[K]]
	lanes     lanes[K]
	timers    indexheap.Heap[*timer[K]]
	timersSet uint64                              // timersSet orders the timers that are due at the same time.
	budget    *retryBudget[K]                     // budget is nil if retries have no limit.
	windows   map[time.Duration]*spread.Window[K] // windows holds those of Spread, by their length.
	record    record.Record
	inState   [keyStates]int // inState counts the keys in each state but idle.
	paused    bool
	shutDown  bool
	draining  bool
}

var _ workqueue.TypedRateLimitingInterface[string] = (*Queue[string])(nil)

// New returns a running Queue. A nil limiter means a [Backoff] from 5
// milliseconds to 5 minutes, under a [Config.RetryRate] of 10 unless that is set.
// New panics if a field of cfg is invalid.
func New[K comparable](limiter workqueue.TypedRateLimiter[K], cfg Config) *Queue[K] {
	return newQueue(limiter, nil, cfg)
}

// NewFair is [New] for keys that fall into groups, such as namespaces, tenants
// or clusters. Within each lane the groups take turns, so a group with many
// ready keys does not hold up the others. The queue calls group under its lock,
// so that must be quick and must not call the queue. NewFair panics if it is nil.
func NewFair[K comparable](limiter workqueue.TypedRateLimiter[K], group func(K) string, cfg Config) *Queue[K] {
	if group == nil {
		panic("queue: NewFair: the group function is nil; use New for a queue without groups")
	}
	return newQueue(limiter, group, cfg)
}

func newQueue[K comparable](limiter workqueue.TypedRateLimiter[K], group func(K) string, cfg Config) *Queue[K] {
	if err := cfg.validate(); err != nil {
		panic(err.Error())
	}
	if cfg.Clock == nil {
		cfg.Clock = clock.RealClock{}
	}
	q := &Queue[K]{
		limiter:      limiter,
		dropTimers:   cfg.DropTimers,
		cacheTimeout: cmp.Or(cfg.CacheTimeout, defaultCacheTimeout),
		clock:        stopwatch.New(cfg.Clock),
		logger:       cfg.logger(),
		stop:         make(chan struct{}),
		rescheduled:  make(chan struct{}, 1),
		timersEnded:  make(chan struct{}),
		windows:      map[time.Duration]*spread.Window[K]{},
		lanes:        lanes[K]{groupOf: group},
	}
	q.available.L, q.drained.L = &q.mu, &q.mu
	q.meter = newMeter[K](cfg, metricsClock{cfg.Clock, q.stop})
	if limiter == nil {
		q.limiter = Backoff[K](5*time.Millisecond, 5*time.Minute)
		cfg.RetryRate = cmp.Or(cfg.RetryRate, defaultRetryRate)
	}
	if cfg.RetryRate > 0 && !math.IsInf(cfg.RetryRate, 1) {
		// A limiter of the user's may protect something that we know nothing of.
		q.budget = newRetryBudget(q, cfg.RetryRate, limiter == nil)
	}
	go q.runTimers()
	return q
}

// Add makes key ready in the urgent lane, moving it there if it waits in the
// background. During the key's sync, it makes the next sync urgent.
func (q *Queue[K]) Add(key K) {
	q.change(key, func(e *entry[K]) { q.addNow(e, wakeUp{urgent, record.ByAdd}) })
}

// AddAfter makes key ready in the background lane after d, or at once if d is
// not positive. A key has one pending delay, and the earliest wins. AddAfter
// never waits for the queue to catch up.
func (q *Queue[K]) AddAfter(key K, d time.Duration) {
	q.requeue(key, func(e *entry[K]) { q.addLater(e, d, requestIn(background)) })
}

// AddUrgentAfter is [Queue.AddAfter] into the urgent lane, for a real change that
// is only delayed, as by a handler that waits for more events to come.
func (q *Queue[K]) AddUrgentAfter(key K, d time.Duration) {
	q.requeue(key, func(e *entry[K]) { q.addLater(e, d, requestIn(urgent)) })
}

// Spread is [Enqueuer.Spread] for code that has keys and no events. It makes key
// ready in the background lane at a time of its own within window, and returns
// how long that is from now. A window that is not positive means no delay. Pass
// the same window each time: the queue keeps a schedule for each length.
//
// Unlike AddAfter it counts as no retry, leaves the key's own delay alone, and is
// satisfied by any sync that starts in the meantime.
func (q *Queue[K]) Spread(key K, window time.Duration) (delay time.Duration) {
	q.change(key, func(e *entry[K]) {
		if window > 0 {
			if q.windows[window] == nil {
				q.windows[window] = spread.NewWindow[K](window, 0, q.clock)
			}
			delay = q.windows[window].TimeLeft(key)
		}
		q.addRoutine(e, delay, record.BySpread)
	})
	return delay
}

// AddAfterInLane is [Queue.AddAfter], but called during the key's sync it keeps
// the lane, so a user's change that needs a second look stays urgent.
func (q *Queue[K]) AddAfterInLane(key K, d time.Duration) {
	q.requeue(key, func(e *entry[K]) { q.addLater(e, d, requestIn(e.syncLane)) })
}

// AddRateLimited makes key ready when the rate limiter says, and then when
// [Config.RetryRate] allows. Called during the key's sync it keeps the lane, so
// the retry of a user's change stays urgent.
func (q *Queue[K]) AddRateLimited(key K) { q.AddRateLimitedAfter(key, 0) }

// AddRateLimitedAfter is [Queue.AddRateLimited] with a delay of no less than
// atLeast, such as a server's Retry-After.
func (q *Queue[K]) AddRateLimitedAfter(key K, atLeast time.Duration) {
	d := max(q.limiter.When(key), atLeast)
	q.requeue(key, func(e *entry[K]) {
		if q.budget != nil {
			q.budget.retry(e, d, atLeast)
		} else {
			q.addLater(e, d, retryIn(e.syncLane))
		}
	})
}

// Reschedule is [Queue.AddAfter], but replaces a pending delay even if that is
// earlier.
func (q *Queue[K]) Reschedule(key K, d time.Duration) {
	q.requeue(key, func(e *entry[K]) {
		q.cancelDelays(e)
		q.addLater(e, d, requestIn(background))
	})
}

// Cancel drops the pending delay of key, and reports whether it had one. A key
// that is already ready stays so, and an Enqueuer's spread or pace still comes.
func (q *Queue[K]) Cancel(key K) bool {
	var cancelled bool
	q.change(key, func(e *entry[K]) { cancelled = q.cancelDelays(e) })
	return cancelled
}

// Get waits for a ready key, which the caller must pass to [Queue.Done]. After
// a shutdown it hands out the keys that were ready, unless the queue is paused,
// and then reports shutdown.
func (q *Queue[K]) Get() (key K, shutdown bool) {
	verbose := q.logger.V(5)
	if verbose.Enabled() {
		q.waitingLog.Do(func() { go q.logWaiting(verbose) })
	}
	key, began := q.next()
	if began != nil && verbose.Enabled() {
		verbose.Info("Syncing a key", "key", keyText(key), "wokenBy", began.WokenBy())
	}
	return key, began == nil
}

// next returns nil after a shutdown.
func (q *Queue[K]) next() (key K, began *record.Sync) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.paused || q.lanes.len() == 0 {
		if q.shutDown {
			return key, nil
		}
		q.available.Wait()
	}
	e := q.lanes.pop()
	q.beginSync(e)
	return e.key, e.sync
}

// Done ends the sync of key.
func (q *Queue[K]) Done(key K) {
	var loop *record.Loop
	q.mu.Lock()
	if e := q.entries.Get(key); e != nil && e.syncing() {
		loop = q.endSync(e)
	}
	q.mu.Unlock()
	if loop != nil {
		q.logLoop(loop)
	}
}

// Forget ends the key's run of failures, for the rate limiter and for
// [Config.RetryRate]. It leaves a pending delay alone.
func (q *Queue[K]) Forget(key K) { q.forget(key, true) }

// forget is told whether the call comes from a sync, and so can be a recovery.
func (q *Queue[K]) forget(key K, bySync bool) {
	q.limiter.Forget(key)
	if q.budget == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if e := q.entries.Get(key); e != nil {
		q.budget.endRun(e, bySync)
	}
}

// NumRequeues returns the rate limiter's count of retries for key.
func (q *Queue[K]) NumRequeues(key K) int { return q.limiter.NumRequeues(key) }

// Len returns the number of ready keys in both lanes. It leaves out the keys
// that are held until a cache shows their writes.
func (q *Queue[K]) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.lanes.len()
}

// Pause stops Get from handing out keys until [Queue.Resume], also to workers
// that already wait in it. Running syncs go on, and keys can still be added.
// The two methods are workqueue.Pausable of client-go v0.38.
func (q *Queue[K]) Pause() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.paused = true
}

// Resume undoes [Queue.Pause], however often that was called.
func (q *Queue[K]) Resume() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.paused = false
	q.available.Broadcast()
	q.wakeTimers()
}

// ShutDown makes the queue ignore further keys, drops the pending delays and
// ends its goroutines. It may be called more than once.
func (q *Queue[K]) ShutDown() { q.close(false) }

// ShutDownWithDrain is [Queue.ShutDown], but also waits until each key that a
// worker has is done, or until ShutDown is called.
func (q *Queue[K]) ShutDownWithDrain() { q.close(true) }

func (q *Queue[K]) close(drain bool) {
	q.mu.Lock()
	if !q.shutDown {
		q.shutDown = true
		close(q.stop)
		q.meter.shutDown()
		q.dropAllDelays()
	}
	q.draining = drain
	q.available.Broadcast()
	q.drained.Broadcast()
	for q.draining && q.inState[syncing] > 0 {
		q.drained.Wait()
	}
	q.mu.Unlock()
	<-q.timersEnded
}

// ShuttingDown reports whether the queue has been shut down.
func (q *Queue[K]) ShuttingDown() bool {
	select {
	case <-q.stop:
		return true
	default:
		return false
	}
}

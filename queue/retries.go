package queue

import (
	"container/list"
	"fmt"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/internal/backoff"
	"github.com/ctrlsync/ctrlsync/internal/indexheap"
	"github.com/ctrlsync/ctrlsync/internal/shrinkmap"
	"github.com/ctrlsync/ctrlsync/internal/stopwatch"
)

// Backoff returns a rate limiter that delays a key's first retry by base and
// doubles that with each further one, up to limit. Each delay is up to a
// quarter longer, at random, or up to a fifth shorter where that would pass
// limit, so keys that fail together drift apart.
//
// Unlike client-go's default it has no bucket that all keys share, so no key
// waits for the failures of others. [Config.RetryRate] is then what bounds the
// load on the API server in an outage.
//
// Backoff panics unless 0 < base <= limit.
func Backoff[K comparable](base, limit time.Duration) workqueue.TypedRateLimiter[K] {
	if base <= 0 {
		panic(fmt.Sprintf("queue: Backoff: base is %v; use a positive duration", base))
	}
	if limit < base {
		panic(fmt.Sprintf("queue: Backoff: limit is %v; use at least base (%v)", limit, base))
	}
	return &backoffLimiter[K]{base: base, limit: limit}
}

type backoffLimiter[K comparable] struct {
	base, limit time.Duration

	mu       sync.Mutex
	failures shrinkmap.Map[K, int]
}

func (b *backoffLimiter[K]) When(key K) time.Duration {
	b.mu.Lock()
	failures := b.failures.Get(key)
	b.failures.Set(key, failures+1)
	b.mu.Unlock()
	return backoff.Jittered(b.base, failures, b.limit)
}

func (b *backoffLimiter[K]) NumRequeues(key K) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.failures.Get(key)
}

func (b *backoffLimiter[K]) Forget(key K) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failures.Delete(key)
}

const (
	burstSeconds      = 10 // The budget starts with this many seconds' worth of tokens.
	tokensPerRecovery = 10

	// A key that keeps failing and recovering says nothing about an outage. Without this
	// pause, a few such keys would lift the limit for thousands that never recover.
	recoveryPause = 5 * time.Minute
)

// retryBudget implements Config.RetryRate. Queue.mu guards it.
//
// A key's first retry is an ordinary delay. Each later one passes through these
// stages:
//
//	backing off  The key has a retryTimer. When that fires, the retry is due.
//	due          It waits for a token, from the bucket or from a recovery.
//	released     A sync is wanted. If the key recovers in that sync, ten more
//	             retries get a token, which makes the end of an outage spread.
//
// Tokens go alternately to the retry that has been due longest, so that none
// starves, and to the key that began failing last, so that a fresh failure does
// not queue behind thousands of hopeless ones.
type retryBudget[K comparable] struct {
	queue           *Queue[K]
	bucket          *rate.Limiter
	maySkipBackoffs bool // maySkipBackoffs lets a recovery cut other keys' backoffs short.

	skippable    list.List // skippable holds each *failureRun whose backoff may still be cut short.
	dueByWait    list.List // dueByWait holds each *failureRun that is due, the longest waiting first.
	dueByStart   indexheap.Heap[*failureRun[K]]
	newestIsNext bool
	runsBegun    uint64
}

// failureRun lasts from a key's first AddRateLimited until its Forget. The
// queue keeps it itself because a bucket limiter counts no failures.
type failureRun[K comparable] struct {
	indexheap.Position
	entry              *entry[K]
	order              uint64
	inSkippable, inDue *list.Element // Each is nil while the run is not in that list.

	// These describe the pending retry.
	lane      lane
	notBefore time.Duration
	hasToken  bool // A recovery gave it a token, and it waits only for notBefore.

	skippedBackoff bool // A backoff has been cut short in this run.
	wantedOnToken  bool // The wanted sync is a retry that got a token.
	runningOnToken bool // The latest sync to begin is such a retry.
}

func (r *failureRun[K]) Before(other *failureRun[K]) bool { return r.order > other.order }

func newRetryBudget[K comparable](q *Queue[K], perSecond float64, maySkipBackoffs bool) *retryBudget[K] {
	burst := int(min(max(burstSeconds*perSecond, 1), math.MaxInt32))
	return &retryBudget[K]{queue: q, bucket: rate.NewLimiter(rate.Limit(perSecond), burst), maySkipBackoffs: maySkipBackoffs}
}

// retry schedules a retry after delay, which a recovery may shorten to atLeast.
func (b *retryBudget[K]) retry(e *entry[K], delay, atLeast time.Duration) {
	run := e.failures
	if run == nil {
		b.runsBegun++
		e.failures = &failureRun[K]{entry: e, order: b.runsBegun}
		b.queue.addLater(e, delay, retryIn(e.syncLane))
		return
	}
	switch {
	case e.syncing():
		// This attempt supersedes a retry that an earlier one asked for.
		b.withdraw(run)
	case run.isPending():
		// Calls from an event handler must not put the retry off for ever.
		return
	}
	run.lane, run.notBefore = e.syncLane, b.queue.clock.In(atLeast)
	b.queue.setTimer(e, retryTimer, b.queue.clock.In(delay), retryIn(run.lane))
	if b.maySkipBackoffs && !run.skippedBackoff {
		run.inSkippable = b.skippable.PushBack(run)
	}
}

func (b *retryBudget[K]) backoffEnded(run *failureRun[K]) {
	leave(&b.skippable, &run.inSkippable)
	if run.hasToken {
		b.release(run)
		return
	}
	run.inDue = b.dueByWait.PushBack(run)
	b.dueByStart.Push(run)
}

// giveToken releases one due retry if the bucket allows, and returns when to call
// it again.
func (b *retryBudget[K]) giveToken(now time.Duration) time.Duration {
	if b.dueByWait.Len() == 0 {
		return stopwatch.Forever
	}
	at := b.queue.clock.Now()
	if missing := 1 - b.bucket.TokensAt(at); missing > 0 {
		// A very low rate would overflow a Duration, so the bucket is asked again each day.
		seconds := min(missing/float64(b.bucket.Limit()), (24 * time.Hour).Seconds())
		return now + time.Duration(math.Ceil(seconds*float64(time.Second)))
	}
	b.bucket.AllowN(at, 1)
	b.releaseNextDue()
	return now
}

func (b *retryBudget[K]) releaseNextDue() {
	next := first[*failureRun[K]](&b.dueByWait)
	if b.newestIsNext {
		next = b.dueByStart.First()
	}
	b.newestIsNext = !b.newestIsNext
	b.release(next)
}

func (b *retryBudget[K]) release(run *failureRun[K]) {
	b.withdraw(run)
	run.wantedOnToken = true
	b.queue.want(run.entry, retryIn(run.lane))
	b.queue.place(run.entry)
}

// isPending reports whether a retry is backing off or due.
func (r *failureRun[K]) isPending() bool { return r.entry.timers[retryTimer] != nil || r.inDue != nil }

// withdraw drops a retry that is backing off or due, and reports whether there
// was one.
func (b *retryBudget[K]) withdraw(run *failureRun[K]) bool {
	run.hasToken = false
	leave(&b.skippable, &run.inSkippable)
	return b.withdrawIfDue(run) || b.queue.dropTimer(run.entry, retryTimer)
}

func (b *retryBudget[K]) withdrawIfDue(run *failureRun[K]) bool {
	if run.inDue == nil {
		return false
	}
	leave(&b.dueByWait, &run.inDue)
	b.dueByStart.Remove(run)
	return true
}

// beginSync lets any sync stand for a retry that is already due, as it would
// on a queue without a budget.
func (b *retryBudget[K]) beginSync(run *failureRun[K]) {
	run.runningOnToken, run.wantedOnToken = run.wantedOnToken, false
	b.withdrawIfDue(run)
}

// endRun handles a Forget. A retry that is still pending becomes an ordinary
// delay, since Forget cancels nothing.
func (b *retryBudget[K]) endRun(e *entry[K], bySync bool) {
	run := e.failures
	if run == nil {
		return
	}
	if t := e.timers[retryTimer]; t != nil {
		b.queue.setTimer(e, delayTimer, t.due, t.wakeUp)
	} else if run.inDue != nil {
		b.queue.want(e, retryIn(run.lane))
	}
	b.withdraw(run)
	e.failures = nil
	b.queue.place(e)
	if bySync && e.syncing() && run.runningOnToken && e.timers[recoveryTimer] == nil {
		b.queue.setTimer(e, recoveryTimer, b.queue.clock.In(recoveryPause), wakeUp{})
		b.spreadRecovery()
	}
}

// spreadRecovery gives out the tokens that one recovery earns. Those that no key
// needs are not saved, or healthy times would pay for the next outage's storm.
func (b *retryBudget[K]) spreadRecovery() {
	for range tokensPerRecovery {
		switch {
		case b.dueByWait.Len() > 0:
			b.releaseNextDue()
		case b.skippable.Len() > 0:
			b.skipBackoff(first[*failureRun[K]](&b.skippable))
		}
	}
}

// skipBackoff cuts a backoff short. It happens once in a run of failures, so that a
// key which keeps failing and recovering cannot undo the backoff of the others.
func (b *retryBudget[K]) skipBackoff(run *failureRun[K]) {
	leave(&b.skippable, &run.inSkippable)
	run.skippedBackoff = true
	if run.notBefore <= b.queue.clock.Elapsed() {
		b.release(run)
		return
	}
	run.hasToken = true
	b.queue.setTimer(run.entry, retryTimer, run.notBefore, retryIn(run.lane))
}

// leave takes an element out of l, if it is set, and unsets it.
func leave(l *list.List, element **list.Element) {
	if *element != nil {
		l.Remove(*element)
		*element = nil
	}
}

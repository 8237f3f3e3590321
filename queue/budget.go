package queue

import (
	"container/heap"
	"time"
)

const (
	burstSeconds     = 10 // The budget starts with this many seconds' worth of turns.
	turnsPerRecovery = 10
)

// retryBudget implements Config.RetryRate. Queue.mu guards it.
//
// A key's first retry is an ordinary delay. Each later one passes through these
// stages:
//
//	backing off  The key has a retryTimer. When that fires, the retry is due.
//	due          It waits for a turn, from the token bucket or from a recovery.
//	granted      A sync is wanted. If the key recovers in that sync, ten more
//	             retries get a turn, which makes the end of an outage spread.
//
// Turns alternate between the retry that has been due longest, so that none
// starves, and the key that began failing last, so that a fresh failure does not
// queue behind thousands of hopeless ones.
type retryBudget[K comparable] struct {
	queue     *Queue[K]
	bucket    tokenBucket
	full      time.Duration // full is the state of the bucket.
	mayHasten bool          // mayHasten lets a recovery cut other keys' backoffs short.

	hastenable  list[*failureRun[K]] // hastenable holds the backoffs that may still be cut short.
	dueByWait   list[*failureRun[K]]
	dueByStart  indexedHeap[*failureRun[K]]
	newestsTurn bool
	runsBegun   uint64
}

// failureRun lasts from a key's first AddRateLimited until its Forget. The
// queue keeps it itself because a bucket limiter counts no failures.
type failureRun[K comparable] struct {
	entry *entry[K]
	order uint64
	node  listNode[*failureRun[K]] // node is in hastenable, in dueByWait, or in neither.
	index int                      // index is its place in dueByStart.

	// These describe the pending retry.
	lane      lane
	notBefore time.Duration
	hasTurn   bool // A recovery gave it a turn, and it waits only for notBefore.

	hastened bool // A backoff has been cut short in this run.
	granted  bool // The wanted sync is a retry that got a turn.
	onTurn   bool // The latest sync to begin is such a retry.
}

func (r *failureRun[K]) setIndex(i int)                   { r.index = i }
func (r *failureRun[K]) before(other *failureRun[K]) bool { return r.order > other.order }

func newRetryBudget[K comparable](q *Queue[K], rate float64, mayHasten bool) *retryBudget[K] {
	// More than one turn for each nanosecond cannot be told from no limit.
	rate = min(rate, float64(time.Second))
	bucket := newTokenBucket(burstSeconds*rate, saturatedDuration(float64(time.Second)/rate))
	return &retryBudget[K]{queue: q, bucket: bucket, mayHasten: mayHasten}
}

// retry schedules a retry after backoff, which a recovery may shorten to atLeast.
func (b *retryBudget[K]) retry(e *entry[K], backoff, atLeast time.Duration) {
	run := e.failures
	if run == nil {
		b.runsBegun++
		e.failures = &failureRun[K]{entry: e, order: b.runsBegun}
		e.failures.node.value = e.failures
		b.queue.addLater(e, backoff, e.syncLane)
		return
	}
	switch {
	case e.syncing:
		// This attempt supersedes a retry that an earlier one asked for.
		b.withdraw(run)
	case e.timers[retryTimer] != nil || b.dueByWait.contains(&run.node):
		// Calls from an event handler must not put the retry off for ever.
		return
	}
	now := b.queue.clock.now()
	run.lane, run.notBefore = e.syncLane, later(now, atLeast)
	b.queue.setTimer(e, retryTimer, later(now, backoff), run.lane)
	if b.mayHasten && !run.hastened {
		b.hastenable.pushBack(&run.node)
	}
}

func (b *retryBudget[K]) backoffEnded(run *failureRun[K]) {
	b.hastenable.remove(&run.node)
	if run.hasTurn {
		b.grant(run)
		return
	}
	b.dueByWait.pushBack(&run.node)
	heap.Push(&b.dueByStart, run)
}

// giveTurn grants one due retry if the bucket allows, and returns when to call
// it again.
func (b *retryBudget[K]) giveTurn(now time.Duration) time.Duration {
	if b.dueByWait.empty() {
		return forever
	}
	if next := b.bucket.nextToken(b.full); next > now {
		return next
	}
	b.full = b.bucket.take(b.full, now)
	b.grantNextDue()
	return now
}

func (b *retryBudget[K]) grantNextDue() {
	next := b.dueByWait.first()
	if b.newestsTurn {
		next = b.dueByStart[0]
	}
	b.newestsTurn = !b.newestsTurn
	b.grant(next)
}

func (b *retryBudget[K]) grant(run *failureRun[K]) {
	b.withdraw(run)
	run.granted = true
	b.queue.want(run.entry, run.lane)
	b.queue.place(run.entry)
}

// withdraw drops a retry that is backing off or due, and reports whether there
// was one.
func (b *retryBudget[K]) withdraw(run *failureRun[K]) bool {
	run.hasTurn = false
	b.hastenable.remove(&run.node)
	return b.withdrawIfDue(run) || b.queue.dropTimer(run.entry, retryTimer)
}

func (b *retryBudget[K]) withdrawIfDue(run *failureRun[K]) bool {
	if !b.dueByWait.contains(&run.node) {
		return false
	}
	b.dueByWait.remove(&run.node)
	heap.Remove(&b.dueByStart, run.index)
	return true
}

// beginSync lets any sync stand for a retry that is already due, as it would
// on a queue without a budget.
func (b *retryBudget[K]) beginSync(run *failureRun[K]) {
	run.onTurn, run.granted = run.granted, false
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
		b.queue.setTimer(e, delayTimer, t.due, t.lane)
	} else if b.dueByWait.contains(&run.node) {
		b.queue.want(e, run.lane)
	}
	b.withdraw(run)
	e.failures = nil
	b.queue.place(e)
	if bySync && e.syncing && run.onTurn {
		b.spreadRecovery()
	}
}

// spreadRecovery gives out the turns that one recovery earns. Those that no key
// needs are not saved, or healthy times would pay for the next outage's storm.
func (b *retryBudget[K]) spreadRecovery() {
	for range turnsPerRecovery {
		switch {
		case !b.dueByWait.empty():
			b.grantNextDue()
		case !b.hastenable.empty():
			b.hasten(b.hastenable.first())
		}
	}
}

// hasten cuts a backoff short. It happens once in a run of failures, so that a
// key which keeps failing and recovering cannot undo the backoff of the others.
func (b *retryBudget[K]) hasten(run *failureRun[K]) {
	b.hastenable.remove(&run.node)
	run.hastened = true
	if run.notBefore <= b.queue.clock.now() {
		b.grant(run)
		return
	}
	run.hasTurn = true
	b.queue.setTimer(run.entry, retryTimer, run.notBefore, run.lane)
}

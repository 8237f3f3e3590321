package queue

import (
	"time"

	"github.com/ctrlsync/ctrlsync/internal/indexheap"
	"github.com/ctrlsync/ctrlsync/internal/stopwatch"
)

// timerPurpose tells the timers of one key apart. They are kept apart because
// each ends for reasons of its own, and would otherwise take another with it.
type timerPurpose uint8

const (
	delayTimer     timerPurpose = iota // the user's AddAfter, or a retry that needs no token
	spreadTimer                        // the Enqueuer's routine work
	paceTimer                          // the Enqueuer's wake-up that a Pace has put off
	retryTimer                         // the backoff of a retry that then waits for the budget
	openWriteTimer                     // the hold after a write whose outcome is not known
	failureTimer                       // stands while the key's last sync has failed
	recoveryTimer                      // stands while a recovery of the key earns the budget no tokens
	timerPurposes
)

// failureMemory ends the failure of a key that is never synced again, so that it holds
// no memory for good.
const failureMemory = 7 * 24 * time.Hour

type timer[K comparable] struct {
	indexheap.Position
	entry   *entry[K]
	due     time.Duration
	order   uint64
	purpose timerPurpose
	wakeUp
}

func (t *timer[K]) Before(other *timer[K]) bool {
	return t.due < other.due || t.due == other.due && t.order < other.order
}

// nextTimer returns the first of the timers that lead to a sync, or nil.
func (e *entry[K]) nextTimer() (next *timer[K]) {
	for _, t := range e.timers {
		if t != nil && t.reason != 0 && (next == nil || t.Before(next)) {
			next = t
		}
	}
	return next
}

// setTimer needs q.mu. If the key has such a timer already, the earlier time
// and the higher lane win.
func (q *Queue[K]) setTimer(e *entry[K], purpose timerPurpose, due time.Duration, w wakeUp) {
	q.timersSet++
	t := e.timers[purpose]
	switch {
	case t == nil:
		t = &timer[K]{entry: e, purpose: purpose, due: due, order: q.timersSet, wakeUp: w}
		e.timers[purpose] = t
		q.timers.Push(t)
	case due < t.due:
		t.due, t.order, t.reason = due, q.timersSet, w.reason
		q.timers.Fix(t)
	}
	t.lane = max(t.lane, w.lane)
	if t == q.timers.First() {
		q.wakeTimers()
	}
}

// dropTimer needs q.mu. It reports whether the key had such a timer.
func (q *Queue[K]) dropTimer(e *entry[K], purpose timerPurpose) bool {
	t := e.timers[purpose]
	if t != nil {
		q.timers.Remove(t)
		e.timers[purpose] = nil
	}
	return t != nil
}

func (q *Queue[K]) wakeTimers() {
	select {
	case q.rescheduled <- struct{}{}:
	default:
	}
}

// runTimers is the queue's goroutine. It takes the lock for one key at a time,
// so that a long run of due keys holds up no caller.
func (q *Queue[K]) runTimers() {
	defer close(q.timersEnded)
	for {
		now := q.clock.Elapsed()
		next, running := q.fireOne(now)
		if !running {
			return
		}
		if next > now {
			q.clock.SleepUntil(next, q.rescheduled, q.stop)
		}
	}
}

// fireOne fires the first timer that is due or, if there is none, gives one
// retry a token. It returns when there may be more to do.
func (q *Queue[K]) fireOne(now time.Duration) (next time.Duration, running bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.shutDown {
		return 0, false
	}
	next = stopwatch.Forever
	if q.timers.Len() > 0 {
		if next = q.timers.First().due; next <= now {
			q.fire(q.timers.First())
			return now, true
		}
	}
	// Tokens that were given during a pause would all be taken at its end.
	if q.budget != nil && !q.paused {
		next = min(next, q.budget.giveToken(now))
	}
	return next, true
}

func (q *Queue[K]) fire(t *timer[K]) {
	e := t.entry
	q.dropTimer(e, t.purpose)
	switch t.purpose {
	case delayTimer:
		q.want(e, t.wakeUp)
	case spreadTimer, paceTimer:
		q.addNow(e, t.wakeUp)
	case retryTimer:
		q.budget.backoffEnded(e.failures)
	case openWriteTimer, failureTimer, recoveryTimer, timerPurposes:
	}
	q.place(e)
}

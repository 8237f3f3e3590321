package queue

import (
	"sync"
	"time"

	"github.com/ctrlsync/ctrlsync/internal/shrinkmap"
	"github.com/ctrlsync/ctrlsync/internal/stopwatch"
	"github.com/ctrlsync/ctrlsync/queue/internal/record"
)

// target is the queue that an Enqueuer feeds. ownQueue makes one of a *Queue, and
// foreignQueue of any other.
type target[K comparable] interface {
	Add(K)
	ShuttingDown() bool

	// NoteLazyCause calls cause only if the queue keeps a record.
	NoteLazyCause(key K, cause func() Cause)
	// AddSpread asks for routine work after d.
	AddSpread(key K, d time.Duration, reason record.Wake)
	// AddPaced is Add after d. It has a timer of its own: AddAfter would put the key in
	// the background, and merge with the user's delay, so that either could swallow or
	// cancel the other. The earliest call wins, since one sync sees all earlier events.
	AddPaced(key K, d time.Duration)
	// IsFailing reports whether the key's last sync failed, as far as the queue can tell.
	IsFailing(K) bool
	// ForgetFailures is a Forget that does not come from a sync.
	ForgetFailures(K)
}

// targetOf asks for the concrete type, so that a wrapper which embeds a Queue to
// replace its methods is not bypassed.
func targetOf[K comparable](q Adder[K], c stopwatch.Clock) target[K] {
	if own, ok := q.(*Queue[K]); ok {
		return ownQueue[K]{own}
	}
	return &foreignQueue[K]{
		Adder:   q,
		spreads: keyTimers[K]{clock: c, fire: func(key K) { q.AddAfter(key, 0) }},
		paces:   keyTimers[K]{clock: c, fire: q.Add},
	}
}

type ownQueue[K comparable] struct{ *Queue[K] }

func (q ownQueue[K]) NoteLazyCause(key K, cause func() Cause) { q.NoteCause(key, cause()) }

func (q ownQueue[K]) AddSpread(key K, d time.Duration, reason record.Wake) {
	q.change(key, func(e *entry[K]) { q.addRoutine(e, d, reason) })
}

func (q ownQueue[K]) AddPaced(key K, d time.Duration) {
	q.change(key, func(e *entry[K]) {
		if d > 0 {
			q.setTimer(e, paceTimer, q.clock.In(d), wakeUp{urgent, record.ByPace})
		} else {
			q.dropTimer(e, paceTimer)
			q.addNow(e, wakeUp{urgent, record.ByAdd})
		}
	})
}

func (q ownQueue[K]) IsFailing(key K) bool {
	retried := q.NumRequeues(key) > 0
	q.mu.Lock()
	defer q.mu.Unlock()
	e := q.entries.Get(key)
	return retried || e != nil && e.timers[failureTimer] != nil
}

func (q ownQueue[K]) ForgetFailures(key K) {
	q.forget(key, false)
	q.change(key, func(e *entry[K]) { q.dropTimer(e, failureTimer) })
}

// foreignQueue is client-go's queue, or any other Adder. It uses the further methods
// of a workqueue where the Adder has them.
type foreignQueue[K comparable] struct {
	Adder[K]
	spreads, paces keyTimers[K]
}

func (*foreignQueue[K]) NoteLazyCause(K, func() Cause) {}

func (f *foreignQueue[K]) AddSpread(key K, d time.Duration, _ record.Wake) {
	// A workqueue keeps only the earliest delay of a key, so there a spread would
	// replace a later delay of the user's.
	if _, isWorkqueue := f.Adder.(interface{ Done(K) }); isWorkqueue {
		f.spreads.set(key, d)
	} else {
		f.AddAfter(key, d)
	}
}

func (f *foreignQueue[K]) AddPaced(key K, d time.Duration) { f.paces.set(key, d) }

func (f *foreignQueue[K]) IsFailing(key K) bool {
	q, ok := f.Adder.(interface{ NumRequeues(K) int })
	return ok && q.NumRequeues(key) > 0
}

func (f *foreignQueue[K]) ForgetFailures(key K) {
	if q, ok := f.Adder.(interface{ Forget(K) }); ok {
		q.Forget(key)
	}
}

func (f *foreignQueue[K]) ShuttingDown() bool {
	q, ok := f.Adder.(interface{ ShuttingDown() bool })
	return ok && q.ShuttingDown()
}

// keyTimers keeps one timer for each key, and the earliest wins.
type keyTimers[K comparable] struct {
	clock stopwatch.Clock
	fire  func(K)

	mu  sync.Mutex
	due shrinkmap.Map[K, time.Duration] // A timer whose time is not here has been replaced.
}

// set fires at once if d is not positive.
func (t *keyTimers[K]) set(key K, d time.Duration) {
	t.mu.Lock()
	if d <= 0 {
		t.due.Delete(key)
		t.mu.Unlock()
		t.fire(key)
		return
	}
	defer t.mu.Unlock()
	due := t.clock.In(d)
	if pending := t.due.Get(key); pending != 0 && pending <= due {
		return
	}
	t.due.Set(key, due)
	t.clock.AfterFunc(d, func() {
		if t.take(key, due) {
			t.fire(key)
		}
	})
}

func (t *keyTimers[K]) take(key K, due time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.due.Get(key) != due {
		return false
	}
	t.due.Delete(key)
	return true
}

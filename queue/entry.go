package queue

import (
	"container/list"
	"time"
)

// entry is all that a Queue knows of one key.
//
// A key is in one of these states. Queue.mu guards every move, and each move
// ends with a call to place, which acts on the new state.
//
//	idle     No sync is wanted. Add, or a timer that fires, makes one wanted.
//	ready    A sync is wanted, and the key stands in a lane. Get makes it
//	         syncing, and a write makes it held.
//	held     A sync is wanted, but a cache may not show the key's writes yet.
//	         The end of the last hold makes it ready, in the lane that it had.
//	syncing  A worker has the key. Done makes it idle or, if a sync was wanted
//	         meanwhile, ready or held.
//
// In any state a key can also have holds (writes.go), timers (timers.go) and a
// run of failures (budget.go). An idle key with none of these has no entry. A
// pause changes no key's state: it only makes Get wait.
type entry[K comparable] struct {
	key K

	wanted   bool
	nextLane lane // nextLane is the lane of the wanted sync.
	syncing  bool
	syncLane lane // syncLane is the lane of the running sync, and otherwise background.
	holds    int

	// cancelAtSync says that Config.DropTimers has left an urgent delay standing.
	cancelAtSync bool

	group    *group // group is set while the key is ready.
	inGroup  *list.Element
	timers   [timerPurposes]*timer[K]
	failures *failureRun[K]
}

// change applies edit to the entry of key, unless the queue is shut down.
func (q *Queue[K]) change(key K, edit func(*entry[K])) (accepted bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.shutDown {
		return false
	}
	e := q.entries.Get(key)
	if e == nil {
		e = &entry[K]{key: key}
		q.entries.Set(key, e)
	}
	edit(e)
	q.place(e)
	return true
}

// requeue is change for the calls that client-go's queue counts as retries.
func (q *Queue[K]) requeue(key K, edit func(*entry[K])) {
	if q.change(key, edit) {
		q.meter.retry()
	}
}

// The methods below need q.mu.

// place puts a ready key in its lane, takes any other out, and drops an entry
// that has nothing left to say.
func (q *Queue[K]) place(e *entry[K]) {
	ready := e.wanted && !e.syncing && e.holds == 0 && e.timers[openWriteTimer] == nil
	switch {
	case ready && e.group == nil:
		q.lanes.push(e)
		q.available.Signal()
	case !ready && e.group != nil:
		q.lanes.remove(e)
	case !e.wanted && !e.syncing && e.holds == 0 && e.failures == nil && e.timers == [timerPurposes]*timer[K]{}:
		q.entries.Delete(e.key)
	}
}

// want asks for a sync in the given lane, or in the urgent one if that has been
// asked for already.
func (q *Queue[K]) want(e *entry[K], in lane) {
	switch {
	case !e.wanted:
		e.wanted, e.nextLane = true, in
		q.meter.add(e)
	case in > e.nextLane:
		if e.group != nil {
			q.lanes.remove(e)
		}
		e.nextLane = in
	}
}

func (q *Queue[K]) addNow(e *entry[K], in lane) {
	switch {
	case !q.dropTimers:
	case in == background && e.hasUrgentDelay():
		// The background may be long, and must not make the key later than it asked for.
		e.cancelAtSync = true
	default:
		q.cancelDelays(e)
	}
	q.want(e, in)
}

func (e *entry[K]) hasUrgentDelay() bool {
	delay, retry := e.timers[delayTimer], e.failures
	return delay != nil && delay.lane == urgent || retry != nil && retry.isPending() && retry.lane == urgent
}

// addRoutine is the last step of a spread.
func (q *Queue[K]) addRoutine(e *entry[K], d time.Duration) {
	if d > 0 {
		q.setTimer(e, spreadTimer, q.clock.In(d), background)
	} else {
		q.addNow(e, background)
	}
}

func (q *Queue[K]) addLater(e *entry[K], d time.Duration, in lane) {
	if d > 0 {
		q.setTimer(e, delayTimer, q.clock.In(d), in)
	} else {
		q.addNow(e, in)
	}
}

// cancelDelays drops the delay and the retry that the user has asked for, and reports
// whether there was either.
func (q *Queue[K]) cancelDelays(e *entry[K]) bool {
	e.cancelAtSync = false
	hadDelay := q.dropTimer(e, delayTimer)
	hadRetry := e.failures != nil && q.budget.withdraw(e.failures)
	return hadDelay || hadRetry
}

// dropAllDelays leaves only what a queue that is shut down still needs: the keys
// that Get may hand out, and those that Done or a tracker will come back to.
func (q *Queue[K]) dropAllDelays() {
	for _, e := range q.entries.All() {
		if e.timers[openWriteTimer] != nil {
			e.holds++ // The key stays held, since its cache may still be behind.
		}
		for purpose := range timerPurposes {
			q.dropTimer(e, purpose)
		}
		e.failures = nil
		q.place(e)
	}
}

func (q *Queue[K]) beginSync(e *entry[K]) {
	e.wanted, e.syncing, e.syncLane = false, true, e.nextLane
	q.syncs++
	q.dropTimer(e, spreadTimer)
	if e.cancelAtSync && q.cancelDelays(e) {
		e.syncLane = urgent
	}
	if e.failures != nil {
		q.budget.beginSync(e.failures)
	}
	q.meter.get(e)
}

func (q *Queue[K]) endSync(e *entry[K]) {
	e.syncing, e.syncLane = false, background
	q.meter.done(e)
	q.place(e)
	if q.syncs--; q.syncs == 0 && q.draining {
		q.drained.Broadcast()
	}
}

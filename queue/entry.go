package queue

import (
	"container/list"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ctrlsync/ctrlsync/queue/internal/record"
)

// keyState is the state of a key. Queue.mu guards every move, and each move ends with
// a call to place, which works out the new state and acts on it.
//
//	idle     No sync is wanted. Add makes one wanted, and AddAfter makes it delayed.
//	delayed  No sync is wanted until a timer fires, or a retry gets a token.
//	ready    A sync is wanted, and the key stands in a lane. Get makes it
//	         syncing, and a write makes it held.
//	held     A sync is wanted, but a cache may not show the key's writes yet.
//	         The end of the last hold makes it ready, in the lane that it had.
//	syncing  A worker has the key. Done leads to any of the others.
//
// In any state a key can also have holds (writes.go), timers (timers.go) and a
// run of failures (retries.go). An idle key with none of these has no entry. A
// pause changes no key's state: it only makes Get wait.
type keyState uint8

const (
	idle keyState = iota
	delayed
	ready
	held
	syncing
	keyStates
)

// wakeUp is a request for a sync. Its reason is only for the record.
type wakeUp struct {
	lane   lane
	reason record.Wake
}

func retryIn(in lane) wakeUp   { return wakeUp{in, record.ByRetry} }
func requestIn(in lane) wakeUp { return wakeUp{in, record.ByOwnRequest} }

// entry is all that a Queue knows of one key.
type entry[K comparable] struct {
	key   K
	state keyState
	since time.Duration // since is when the key came into its state.

	wanted       bool
	wantedFor    record.Wake
	nextLane     lane // nextLane is the lane of the wanted sync.
	syncLane     lane // syncLane is the lane of the running sync, and otherwise background.
	cancelAtSync bool // cancelAtSync says that Config.DropTimers has left an urgent delay standing.

	sync     *record.Sync // sync is set while a worker has the key.
	group    *group       // group is set while the key is ready.
	inGroup  *list.Element
	holds    sets.Set[*pendingWrite[K]]
	timers   [timerPurposes]*timer[K]
	failures *failureRun[K]
}

func (e *entry[K]) syncing() bool { return e.sync != nil }

func (e *entry[K]) currentState() keyState {
	switch {
	case e.syncing():
		return syncing
	case e.wanted && (len(e.holds) > 0 || e.timers[openWriteTimer] != nil):
		return held
	case e.wanted:
		return ready
	case e.nextTimer() != nil || e.failures != nil && e.failures.isPending():
		return delayed
	}
	return idle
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
	if state := e.currentState(); state != e.state {
		q.inState[e.state]--
		q.inState[state]++
		e.state, e.since = state, q.clock.Elapsed()
	}
	switch {
	case e.state == ready && e.group == nil:
		q.lanes.push(e)
		q.available.Signal()
	case e.state != ready && e.group != nil:
		q.lanes.remove(e)
	case e.state == idle && len(e.holds) == 0 && e.failures == nil && e.timers == [timerPurposes]*timer[K]{}:
		q.entries.Delete(e.key)
	}
}

// want asks for a sync in the given lane, or in the urgent one if that has been
// asked for already.
func (q *Queue[K]) want(e *entry[K], w wakeUp) {
	e.wantedFor |= w.reason
	switch {
	case !e.wanted:
		e.wanted, e.nextLane = true, w.lane
		q.meter.add(e)
	case w.lane > e.nextLane:
		if e.group != nil {
			q.lanes.remove(e)
		}
		e.nextLane = w.lane
	}
}

func (q *Queue[K]) addNow(e *entry[K], w wakeUp) {
	switch {
	case !q.dropTimers:
	case w.lane == background && e.hasUrgentDelay():
		// The background may be long, and must not make the key later than it asked for.
		e.cancelAtSync = true
	default:
		q.cancelDelays(e)
	}
	q.want(e, w)
}

func (e *entry[K]) hasUrgentDelay() bool {
	delay, retry := e.timers[delayTimer], e.failures
	return delay != nil && delay.lane == urgent || retry != nil && retry.isPending() && retry.lane == urgent
}

// addRoutine is the last step of a spread.
func (q *Queue[K]) addRoutine(e *entry[K], d time.Duration, reason record.Wake) {
	if d > 0 {
		q.setTimer(e, spreadTimer, q.clock.In(d), wakeUp{background, reason})
	} else {
		q.addNow(e, wakeUp{background, reason})
	}
}

func (q *Queue[K]) addLater(e *entry[K], d time.Duration, w wakeUp) {
	if d > 0 {
		q.setTimer(e, delayTimer, q.clock.In(d), w)
	} else {
		q.addNow(e, w)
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
			e.addHold(&pendingWrite[K]{}) // The key stays held, since its cache may still be behind.
		}
		for purpose := range timerPurposes {
			q.dropTimer(e, purpose)
		}
		e.failures = nil
		q.place(e)
	}
}

func (q *Queue[K]) beginSync(e *entry[K]) {
	e.sync = q.record.Begin(keyText(e.key), e.wantedFor, q.clock.Elapsed())
	e.wanted, e.wantedFor, e.syncLane = false, 0, e.nextLane
	q.dropTimer(e, spreadTimer)
	if e.cancelAtSync && q.cancelDelays(e) {
		e.syncLane = urgent
	}
	if e.failures != nil {
		q.budget.beginSync(e.failures)
	}
	q.meter.get(e)
	q.place(e)
}

// endSync returns a loop that is to be logged, or nil.
func (q *Queue[K]) endSync(e *entry[K]) *record.Loop {
	loop := q.record.End(e.sync, q.clock.Elapsed())
	e.sync, e.syncLane = nil, background
	q.meter.done(e)
	q.place(e)
	if q.inState[syncing] == 0 && q.draining {
		q.drained.Broadcast()
	}
	return loop
}

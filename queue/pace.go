package queue

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/ctrlsync/ctrlsync/internal/backoff"
	"github.com/ctrlsync/ctrlsync/internal/shrinkmap"
	"github.com/ctrlsync/ctrlsync/internal/stopwatch"
)

// Pace lets Burst wake-ups of a key through at once, and then one each Interval.
// The last is never lost: those that come too soon are merged into one, at the
// next Interval. A key that is left alone earns its Burst back at the same rate.
type Pace struct {
	// Burst is how many wake-ups pass without a wait. Zero means one.
	Burst int
	// Interval is the time between wake-ups once the Burst is used up.
	Interval time.Duration
}

func (p Pace) validate(name string) error {
	switch {
	case p.Burst < 0:
		return fmt.Errorf("queue: %s.Burst is %d; use a positive number, or zero for one", name, p.Burst)
	case p.Interval < 0:
		return fmt.Errorf("queue: %s.Interval is %v; use a positive duration", name, p.Interval)
	case p.Burst > 0 && p.Interval == 0:
		return fmt.Errorf("queue: %s.Burst is %d, but its Interval is 0s; set both or neither", name, p.Burst)
	}
	return nil
}

// pacer applies one Pace to each key.
//
// With a longestWait it also slows a key that keeps waking itself. Once the Burst is
// used up, the waits come in a row, and each is twice as long as the last. The row
// ends when the key has been left alone for an Interval after a wait, or for much
// longer than its own write takes to come back.
type pacer[K comparable] struct {
	pace        Pace
	longestWait time.Duration // longestWait is zero if waits do not grow.
	clock       stopwatch.Clock
	queue       target[K]

	mu   sync.Mutex
	keys shrinkmap.Map[K, *pacedKey]
}

// pacedKey exists until the key's bucket is full again and it has been left alone for an Interval.
type pacedKey struct {
	bucket   *rate.Limiter
	lastWake time.Duration // lastWake is in the future while the key waits.

	// These describe the row of waits.
	inRow     bool
	doublings int
	mayPass   bool // mayPass lets one more wake-up through after a wait.
	joined    bool // joined says that a further event came during the latest wait.

	// echo is the time from the end of the latest wait to the next event.
	echo time.Duration
}

// echoMargin allows for a request that is slower than the one before.
const echoMargin = 100 * time.Millisecond

// endsRow reports whether an event that follows the last wake-up by gap is too late to
// come from the sync that this started. A job that runs every few seconds, and plans
// each run from the event of the last, is driven by its timer and must not be slowed.
func (k *pacedKey) endsRow(gap, interval time.Duration) bool {
	return gap > interval || !k.mayPass && gap > 2*k.echo+echoMargin
}

func (p *pacer[K]) wake(key K) { p.queue.AddPaced(key, p.waitFor(key)) }

func (p *pacer[K]) waitFor(key K) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	state := p.keys.Get(key)
	if state == nil {
		state = &pacedKey{bucket: rate.NewLimiter(rate.Every(p.pace.Interval), max(p.pace.Burst, 1))}
		p.keys.Set(key, state)
		p.clock.AfterFunc(p.pace.Interval, func() { p.dropWhenIdle(key, state) })
	}
	now := p.clock.Elapsed()
	if now < state.lastWake {
		state.joined = true
		return state.lastWake - now
	}
	wait := p.nextWait(state, now)
	state.lastWake = stopwatch.Later(now, wait)
	return wait
}

func (p *pacer[K]) nextWait(state *pacedKey, now time.Duration) time.Duration {
	gap := now - state.lastWake
	if state.endsRow(gap, p.pace.Interval) {
		state.inRow, state.doublings = false, 0
	}
	if !state.inRow {
		at := p.clock.Now()
		wait := state.bucket.ReserveN(at, 1).DelayFrom(at)
		if wait > 0 && p.longestWait > 0 {
			state.inRow, state.mayPass, state.joined = true, true, false
		}
		return wait
	}
	if state.mayPass {
		// A controller that stamps the time stops once two syncs fall in one second.
		state.mayPass, state.echo = false, gap
		return 0
	}
	// A key that only wakes itself is silent while it waits. If it was not, someone else
	// writes too, as with a heartbeat, and may need an answer soon.
	if !state.joined {
		state.doublings++
	}
	state.mayPass, state.joined = true, false
	return max(p.pace.Interval, backoff.Doubled(p.pace.Interval, state.doublings, p.longestWait))
}

func (p *pacer[K]) dropWhenIdle(key K, state *pacedKey) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keys.Get(key) != state {
		return
	}
	missing := float64(state.bucket.Burst()) - state.bucket.TokensAt(p.clock.Now())
	left := max(time.Duration(missing*float64(p.pace.Interval)), stopwatch.Later(state.lastWake, p.pace.Interval)-p.clock.Elapsed())
	if left > 0 {
		p.clock.AfterFunc(left, func() { p.dropWhenIdle(key, state) })
	} else {
		p.keys.Delete(key)
	}
}

// reset gives key its whole burst back. A wake-up that waits still comes.
func (p *pacer[K]) reset(key K) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keys.Delete(key)
}

const (
	// longestStatusWait bounds every wait that a change to a status can cause by default.
	longestStatusWait = 5 * time.Minute

	// healthyBurst lets a controller work through many steps, each started by the status
	// write of the last. A loop that never ends is still slowed after a short while.
	healthyBurst = 2000

	// recoveryPoll is how often failing keys are looked at. client-go's queue cannot say
	// when one recovers.
	recoveryPoll = time.Second
)

var defaultStatusPace = Pace{Burst: 50, Interval: 10 * time.Second}

// statusWaker decides when a change to the status alone wakes a key. None is dropped,
// because a controller may be driven by any field of its status. But a controller that
// writes a new time or error text in each sync wakes itself with it, and on a failing
// key that would undo the backoff.
//
//	What changed              Healthy key              Failing key
//	more than those below     healthy                  strict
//	only times and messages   slowing                  waits in deferred
type statusWaker[K comparable] struct {
	enqueuer                 *Enqueuer[K]
	healthy, strict, slowing *pacer[K]

	mu       sync.Mutex
	deferred shrinkmap.Map[K, time.Duration] // deferred holds when each key is woken at the latest.
	polling  bool
}

func newStatusWaker[K comparable](e *Enqueuer[K], own Pace) *statusWaker[K] {
	s, pace := &statusWaker[K]{enqueuer: e}, own
	if own == (Pace{}) {
		pace = defaultStatusPace
	}
	s.strict, s.slowing = e.newPacer(pace, 0), e.newPacer(pace, longestStatusWait)
	if s.healthy = s.strict; own == (Pace{}) {
		s.healthy = e.newPacer(Pace{Burst: healthyBurst, Interval: pace.Interval}, 0)
	}
	return s
}

func (s *statusWaker[K]) statusChanged(key K) {
	if s.enqueuer.queue.IsFailing(key) {
		s.strict.wake(key)
	} else {
		s.healthy.wake(key)
	}
}

func (s *statusWaker[K]) timesChanged(key K) {
	e := s.enqueuer
	if !e.queue.IsFailing(key) {
		s.slowing.wake(key)
		return
	}
	e.queue.AddPaced(key, longestStatusWait)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deferred.Set(key, e.clock.In(longestStatusWait))
	if !s.polling {
		s.polling = true
		e.clock.AfterFunc(recoveryPoll, s.wakeRecovered)
	}
}

// wakeRecovered covers the sync that ends a run of failures. Its own status write may
// plan the next run, and that event can come before the queue knows of the recovery.
func (s *statusWaker[K]) wakeRecovered() {
	e := s.enqueuer
	s.mu.Lock()
	defer s.mu.Unlock()
	now, stopped := e.clock.Elapsed(), e.queue.ShuttingDown()
	for key, latest := range s.deferred.All() {
		switch {
		case stopped || latest <= now:
			s.deferred.Delete(key)
		case !e.queue.IsFailing(key):
			s.deferred.Delete(key)
			s.slowing.wake(key)
		}
	}
	if s.polling = s.deferred.Len() > 0; s.polling {
		e.clock.AfterFunc(recoveryPoll, s.wakeRecovered)
	}
}

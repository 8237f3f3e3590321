package queue

import (
	"sync"
	"time"

	"github.com/ctrlsync/ctrlsync/internal/shrinkmap"
)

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
	if s.enqueuer.queue.isFailing(key) {
		s.strict.wake(key)
	} else {
		s.healthy.wake(key)
	}
}

func (s *statusWaker[K]) timesChanged(key K) {
	e := s.enqueuer
	if !e.queue.isFailing(key) {
		s.slowing.wake(key)
		return
	}
	e.queue.addPaced(key, longestStatusWait)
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
		case !e.queue.isFailing(key):
			s.deferred.Delete(key)
			s.slowing.wake(key)
		}
	}
	if s.polling = s.deferred.Len() > 0; s.polling {
		e.clock.AfterFunc(recoveryPoll, s.wakeRecovered)
	}
}

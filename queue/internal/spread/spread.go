// Package spread gives each key a time of its own in a window that repeats.
package spread

import (
	"sync"
	"time"

	"github.com/ctrlsync/ctrlsync/internal/spacing"
	"github.com/ctrlsync/ctrlsync/internal/stopwatch"
)

// Window is safe for concurrent use.
//
// A waiting key must keep its time: queues keep the earliest deadline, so a new
// draw for each child or resync would pull every key forward. A key whose time
// has just passed gets the same time in the next window, because the rest of
// this one belongs to the keys that still wait.
type Window[K comparable] struct {
	length time.Duration
	clock  stopwatch.Clock

	mu      sync.Mutex
	offsets spacing.Even
	lastDue time.Duration
	// Due times by key, in two generations of at least a window each. Dropping
	// a whole generation frees its memory, and does not leave half of a batch
	// crowded into half of the window.
	recent, older map[K]time.Duration
	recentSince   time.Duration
	sweepPending  bool
}

// NewWindow returns a Window of the given length. A seed of zero means random.
func NewWindow[K comparable](length time.Duration, seed uint64, c stopwatch.Clock) *Window[K] {
	return &Window[K]{length: length, clock: c, offsets: spacing.New(seed)}
}

// TimeLeft returns how long key has to wait for its time.
func (s *Window[K]) TimeLeft(key K) time.Duration {
	if s.length == 0 {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.Elapsed()
	s.discardPassed(now)

	due, known := s.recent[key]
	if !known {
		due, known = s.older[key]
	}
	if !known {
		due = now + s.offsets.Next(s.length)
	}
	left := (due - now) % s.length
	if left < 0 {
		left += s.length
	}
	s.recent[key] = now + left
	s.lastDue = max(s.lastDue, now+left)
	if !s.sweepPending {
		s.sweepPending = true
		s.clock.AfterFunc(s.length, s.sweep)
	}
	return left
}

// sweep frees the due times that have passed even if nothing is spread again.
func (s *Window[K]) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.Elapsed()
	s.discardPassed(now)
	if s.sweepPending = len(s.recent)+len(s.older) > 0; s.sweepPending {
		s.clock.AfterFunc(s.length-(now-s.recentSince), s.sweep)
	}
}

func (s *Window[K]) discardPassed(now time.Duration) {
	switch {
	case s.recent == nil || now > s.lastDue:
		s.older = nil
	case now-s.recentSince >= s.length:
		s.older = s.recent
	default:
		return
	}
	s.recent, s.recentSince = map[K]time.Duration{}, now
}

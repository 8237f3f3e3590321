package queue

import (
	"math/bits"
	"math/rand/v2"
	"sync"
	"time"
)

// goldenStep is 2^64 divided by the golden ratio. Steps of this size around a
// circle leave nearly equal gaps however many are taken, where random points
// would bunch.
const goldenStep = 0x9E3779B97F4A7C15

// spreader gives each key a turn in a window that repeats.
//
// A waiting key must keep its turn: queues keep the earliest deadline, so a new
// draw for each child or resync would pull every key forward. A key whose turn
// has just passed gets the same turn in the next window, because the rest of
// this one belongs to the keys that still wait.
type spreader[K comparable] struct {
	window time.Duration
	clock  enqueuerClock

	mu       sync.Mutex
	position uint64
	lastDue  time.Duration
	// Due times by key, in two generations of at least a window each. Dropping
	// a whole generation frees its memory, and does not leave half of a batch
	// crowded into half of the window.
	recent, older map[K]time.Duration
	recentSince   time.Duration
	sweepPending  bool
}

func newSpreader[K comparable](opts Options, c enqueuerClock) *spreader[K] {
	position := rand.Uint64()
	if opts.Seed != 0 {
		position = rand.NewPCG(opts.Seed, 0).Uint64()
	}
	return &spreader[K]{window: opts.Window, clock: c, position: position}
}

func (s *spreader[K]) timeLeft(key K) time.Duration {
	if s.window == 0 {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.now()
	s.discardPassed(now)

	due, known := s.recent[key]
	if !known {
		due, known = s.older[key]
	}
	if !known {
		s.position += goldenStep
		offset, _ := bits.Mul64(s.position, uint64(s.window))
		due = now + time.Duration(offset)
	}
	left := (due - now) % s.window
	if left < 0 {
		left += s.window
	}
	s.recent[key] = now + left
	s.lastDue = max(s.lastDue, now+left)
	if !s.sweepPending {
		s.sweepPending = true
		s.clock.afterFunc(s.window, s.sweep)
	}
	return left
}

// sweep frees the due times that have passed even if nothing is spread again.
func (s *spreader[K]) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.now()
	s.discardPassed(now)
	if s.sweepPending = len(s.recent)+len(s.older) > 0; s.sweepPending {
		s.clock.afterFunc(s.window-(now-s.recentSince), s.sweep)
	}
}

func (s *spreader[K]) discardPassed(now time.Duration) {
	switch {
	case s.recent == nil || now > s.lastDue:
		s.older = nil
	case now-s.recentSince >= s.window:
		s.older = s.recent
	default:
		return
	}
	s.recent, s.recentSince = map[K]time.Duration{}, now
}

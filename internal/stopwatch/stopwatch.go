// Package stopwatch tells the time and sets timers on the clock of an options
// struct, which may be nil, fake, or without timers of its own.
package stopwatch

import (
	"math"
	"time"

	"k8s.io/utils/clock"
)

// Forever is a time that never comes.
const Forever = time.Duration(math.MaxInt64)

// Later returns t+d, or Forever where that would overflow. t must not be negative.
func Later(t, d time.Duration) time.Duration { return t + min(d, Forever-t) }

// Clock gives times as durations since it was made, which are small to keep and
// leave room for Forever. Where the clock below has no timers, it uses real ones.
type Clock struct {
	clock.PassiveClock
	epoch time.Time
}

// New starts a Clock. Nil means the real clock.
func New(c clock.PassiveClock) Clock {
	if c == nil {
		c = clock.RealClock{}
	}
	return Clock{c, c.Now()}
}

// Elapsed returns the present time.
func (c Clock) Elapsed() time.Duration { return max(c.Since(c.epoch), 0) }

// In returns the time that is d from now.
func (c Clock) In(d time.Duration) time.Duration { return Later(c.Elapsed(), d) }

// AfterFunc calls f on a goroutine of its own after d.
func (c Clock) AfterFunc(d time.Duration, f func()) clock.Timer {
	timers, ok := c.PassiveClock.(interface {
		AfterFunc(time.Duration, func()) clock.Timer
	})
	if !ok {
		timers = clock.RealClock{}
	}
	// A fake clock calls back under its own lock, where f could not read the time.
	return timers.AfterFunc(d, func() { go f() })
}

// SleepUntil returns at the given time, or when wake or stop can be read. It may
// return early, so the caller must look at the clock again.
func (c Clock) SleepUntil(until time.Duration, wake, stop <-chan struct{}) {
	var expired <-chan time.Time
	if until != Forever {
		timers, ok := c.PassiveClock.(clock.Clock)
		if !ok {
			timers = clock.RealClock{}
		}
		now := c.Elapsed()
		timer := timers.NewTimer(until - now)
		defer timer.Stop()
		// A fake clock may have been stepped since now was read, which would leave
		// the timer late by that step.
		if armed := c.Elapsed(); armed >= until || armed-now >= time.Millisecond {
			return
		}
		expired = timer.C()
	}
	select {
	case <-expired:
	case <-wake:
	case <-stop:
	}
}

package queue

import (
	"math"
	"time"

	"k8s.io/utils/clock"
)

// forever is a time that never comes.
const forever = time.Duration(math.MaxInt64)

// later returns t+d, or forever where that would overflow. t must not be negative.
func later(t, d time.Duration) time.Duration { return t + min(d, forever-t) }

// queueClock gives times as durations since its epoch. That reads only the
// monotonic clock, at half the cost of Now.
type queueClock struct {
	clock.WithTicker
	epoch time.Time
}

func (c queueClock) now() time.Duration                  { return max(c.Since(c.epoch), 0) }
func (c queueClock) after(d time.Duration) time.Duration { return later(c.now(), d) }

// sleepUntil returns at the given time, or when wake or stop can be read. It
// may return early, so the caller must look at the clock again.
func (c queueClock) sleepUntil(until time.Duration, wake, stop <-chan struct{}) {
	var expired <-chan time.Time
	if until != forever {
		now := c.now()
		timer := c.NewTimer(until - now)
		defer timer.Stop()
		// A fake clock may have been stepped since now was read, which would leave
		// the timer late by that step.
		if armed := c.now(); armed >= until || armed-now >= time.Millisecond {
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

// enqueuerClock is the same for an Enqueuer, which has no goroutine and whose
// clock need not have timers.
type enqueuerClock struct {
	clock.PassiveClock
	epoch time.Time
}

func (c enqueuerClock) now() time.Duration { return max(c.Since(c.epoch), 0) }

// afterFunc calls f on a goroutine of its own after d.
func (c enqueuerClock) afterFunc(d time.Duration, f func()) {
	timers, ok := c.PassiveClock.(interface {
		AfterFunc(time.Duration, func()) clock.Timer
	})
	if !ok {
		time.AfterFunc(d, f)
		return
	}
	// A fake clock calls back under its own lock, where f could not read the time.
	timers.AfterFunc(d, func() { go f() })
}

// tokenBucket lets a burst through at once, and then one for each interval. Its
// state is one time, which the caller keeps: when the bucket is full again.
type tokenBucket struct {
	interval time.Duration
	slack    time.Duration // slack is how long before it is full the bucket has one token.
}

func newTokenBucket(burst float64, interval time.Duration) tokenBucket {
	return tokenBucket{interval, saturatedDuration(max(burst-1, 0) * float64(interval))}
}

// nextToken returns when there is a token, which may be in the past.
func (b tokenBucket) nextToken(full time.Duration) time.Duration { return full - b.slack }

// take returns when the bucket is full again after one more token is taken.
func (b tokenBucket) take(full, now time.Duration) time.Duration {
	return later(max(full, now), b.interval)
}

func saturatedDuration(nanoseconds float64) time.Duration {
	if nanoseconds >= float64(forever) {
		return forever
	}
	return time.Duration(nanoseconds)
}

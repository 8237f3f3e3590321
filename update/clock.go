package update

import (
	"context"
	"errors"
	"time"

	"k8s.io/utils/clock"
)

type timerClock interface {
	AfterFunc(time.Duration, func()) clock.Timer
}

// afterFunc calls f after d on c, or on the real clock if c has no timers.
func afterFunc(c clock.PassiveClock, d time.Duration, f func()) clock.Timer {
	timers, ok := c.(timerClock)
	if !ok {
		timers = clock.RealClock{}
	}
	// A fake clock holds its lock during the call, and f may well ask it the time.
	return timers.AfterFunc(d, func() { go f() })
}

// withTimeout is context.WithTimeout on c. On a test's clock the context ends in
// the same way, but shows no deadline, which others would compare with real time.
func withTimeout(ctx context.Context, c clock.PassiveClock, d time.Duration) (context.Context, context.CancelFunc) {
	if _, isReal := c.(clock.RealClock); isReal {
		return context.WithTimeout(ctx, d)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	timer := afterFunc(c, d, func() { cancel(context.DeadlineExceeded) })
	return timedContext{ctx}, func() {
		timer.Stop()
		cancel(nil)
	}
}

// timedContext gives a timeout as its error, and not only as its cause.
type timedContext struct{ context.Context }

func (c timedContext) Err() error {
	err := c.Context.Err()
	if err != nil && errors.Is(context.Cause(c.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}

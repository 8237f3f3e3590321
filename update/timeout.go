package update

import (
	"context"
	"errors"
	"time"

	"k8s.io/utils/clock"

	"github.com/ctrlsync/ctrlsync/internal/stopwatch"
)

// withTimeout is context.WithTimeout on c. On a test's clock the context ends in
// the same way, but shows no deadline, which others would compare with real time.
func withTimeout(ctx context.Context, c stopwatch.Clock, d time.Duration) (context.Context, context.CancelFunc) {
	if _, isReal := c.PassiveClock.(clock.RealClock); isReal {
		return context.WithTimeout(ctx, d)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	timer := c.AfterFunc(d, func() { cancel(context.DeadlineExceeded) })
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

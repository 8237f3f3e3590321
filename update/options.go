package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/utils/clock"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
)

// Options configures a [Policy]. The zero value retries and logs, and records
// no Events.
type Options struct {
	_ struct{}

	// Recorder receives the Events. Nil means none.
	Recorder Recorder

	// IncompleteDelay is the wait after an Incomplete. Zero means 5 seconds.
	IncompleteDelay time.Duration

	// MaxIncompleteDelay, when set, makes the wait double with each further
	// Incomplete until it reaches this value. A new generation or UID starts it again.
	MaxIncompleteDelay time.Duration

	// RepeatAfter is how long an unchanged failure goes without another Warning.
	// The API server deletes Events after an hour by default. Zero means 30
	// minutes. The least is 5 minutes, the pace that client-go lets through.
	RepeatAfter time.Duration

	// DrainTimeout is how long [Policy.Run] lets running syncs go on once its
	// context has ended. Zero cancels them at once. Under leader election keep
	// it well inside the lease, or two replicas will sync at the same time.
	DrainTimeout time.Duration

	// SyncTimeout is the deadline of the context that [Policy.Run] gives each
	// sync. Zero means none. A sync that ignores its context keeps its worker;
	// [Policy.Check] reports that.
	SyncTimeout time.Duration

	// Terminal marks the error that [Policy.Result] returns for a Fatal. Pass
	// controller-runtime's reconcile.TerminalError.
	Terminal func(error) error

	// CallerLogsErrors leaves the log line of a Fatal or a Recoverable to the caller,
	// for a framework that has a line of its own. Write that when [Next.Reported]
	// is true. The Policy still logs an Incomplete, a panic and all that is at V(2).
	CallerLogsErrors bool

	// Observe is called with every result, from every worker, for metrics.
	Observe func(context.Context, Outcome)

	// Clock tells the time. Nil means the real clock. If it has an AfterFunc, that
	// times SyncTimeout and Retry-After. A shutdown always goes by the real clock.
	Clock clock.PassiveClock
}

// Outcome is what [Options.Observe] learns about one sync.
type Outcome struct {
	Kind   Kind
	Reason string
	// Duration is how long the sync took. [Policy.Run] measures it; elsewhere it
	// comes from [Status.Took].
	Duration time.Duration
	// Quiet says that the sync failed, and that each of its failures was routine
	// or marked with [Status.Quiet], within the limits that [Policy] gives.
	Quiet bool
	// Reported says that the sync failed, and that the failure was due for a
	// Warning and a log line. It is false for a quiet failure and for a repeat.
	Reported bool
	// Panicked says that the sync panicked or called runtime.Goexit. Only
	// [Policy.Run] sets it.
	Panicked bool
}

func (o Options) withDefaults() Options {
	o.IncompleteDelay = cmp.Or(o.IncompleteDelay, 5*time.Second)
	o.MaxIncompleteDelay = cmp.Or(o.MaxIncompleteDelay, max(o.IncompleteDelay, 0))
	o.RepeatAfter = cmp.Or(o.RepeatAfter, 30*time.Minute)
	return o
}

// validate expects the defaults to have been applied.
func (o Options) validate() error {
	var errs []error
	refuse := func(field string, value time.Duration, remedy string) {
		errs = append(errs, fmt.Errorf("update: Options.%s is %v; use %s", field, value, remedy))
	}
	if o.IncompleteDelay < 0 {
		refuse("IncompleteDelay", o.IncompleteDelay, "a positive duration, or zero for 5s")
	}
	if least := max(o.IncompleteDelay, 0); o.MaxIncompleteDelay < least {
		refuse("MaxIncompleteDelay", o.MaxIncompleteDelay,
			fmt.Sprintf("at least IncompleteDelay (%v), or zero for a fixed delay", least))
	}
	if o.RepeatAfter < spamRefill {
		refuse("RepeatAfter", o.RepeatAfter, "at least 5m, or zero for 30m")
	}
	if o.DrainTimeout < 0 {
		refuse("DrainTimeout", o.DrainTimeout, "a positive duration, or zero to cancel syncs at once")
	}
	if o.SyncTimeout < 0 {
		refuse("SyncTimeout", o.SyncTimeout, "a positive duration, or zero for no deadline")
	}
	if o.Recorder != nil && nilcheck.IsNil(o.Recorder) {
		errs = append(errs, fmt.Errorf("update: Options.Recorder is a nil %T; leave it unset for no Events", o.Recorder))
	}
	return errors.Join(errs...)
}

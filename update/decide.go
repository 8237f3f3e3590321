package update

import (
	"context"
	"time"
)

// Next says when a key should run again. With neither Retry nor a Delay, it runs
// when something enqueues it. With both, make both requests of the queue.
type Next struct {
	_ struct{}

	// Forget says to reset the key's rate limiter, before anything else.
	Forget bool

	// Retry says to run the key again when its rate limiter allows.
	Retry bool
	// RetryAfter is the least wait before that retry, which the API server asked for.
	RetryAfter time.Duration

	// Delay, unless it is zero, says to run the key again after that long.
	Delay time.Duration
	// KeepLane says that someone probably waits for the key, so that it should keep
	// its priority after Delay. That holds for a minute from its first failure or
	// its object's latest edit.
	KeepLane bool

	// Reported says that the sync failed, and that the failure was due for a Warning
	// and a log line. It is false for a quiet failure and for a repeat.
	Reported bool
	// Failing is true for every failure but a quiet Incomplete, which is progress.
	Failing bool
}

// Decide records the Event and the log line for s, and says when key should run
// again. It touches no queue. Call it once for each sync, from a loop that
// [Policy.Run], [Policy.Apply] and [Policy.Result] do not fit.
func (p *Policy[K]) Decide(ctx context.Context, key K, s Status) Next {
	d := p.decide(ctx, key, s)
	p.report(ctx, key, s, d)
	return d.Next
}

// decision is a Next, with what the Policy itself needs in order to act on it.
type decision struct {
	Next
	backoff time.Duration // backoff stands in for the wait of a Retry where there is no rate limiter.

	attempts   int
	quiet      bool     // quiet says that the failure is routine.
	callerLogs bool     // callerLogs says that the caller writes the failure's log line.
	successes  []Status // successes are those of the Status that get an Event.
}

// decide is the half of Decide that updates the key's history. It writes nothing.
func (p *Policy[K]) decide(ctx context.Context, key K, s Status) decision {
	if s.cause == nil {
		p.history.forget(key)
		return decision{Next: Next{Forget: true, Delay: s.wake.after}, successes: s.successes()}
	}
	d := p.history.add(key, newAttempt(ctx, s), &p.opts)
	d.Forget = s.kind != KindRecoverable
	d.Failing = s.kind != KindIncomplete || !d.quiet
	d.callerLogs = p.opts.CallerLogsErrors && d.Reported && s.kind != KindIncomplete && !s.panicked()
	return d
}

package update

import (
	"cmp"
	"context"
	"time"
)

const (
	// The Policy's own backoff, for the delays that a rate limiter cannot give.
	backoffBase  = 5 * time.Millisecond
	backoffLimit = 5 * time.Minute

	// A cache that lags its own writes causes a few Conflicts. More in a row
	// mean a bug, or a fight with another writer.
	quietConflicts = 3
)

// attempt is a failed Status without its object and its error, which may be large.
type attempt struct {
	warning
	wake       wakeUps
	severity   severity
	retryAfter time.Duration
}

func newAttempt(ctx context.Context, s Status) attempt {
	a := attempt{warning: warningOf(s), wake: s.wake, severity: serious}
	if s.kind == KindRecoverable {
		a.severity, a.retryAfter = severityOf(ctx, s.cause), retryAfter(s.cause)
	}
	return a
}

// streak is one key's run of failures.
type streak struct {
	since     time.Time
	order     uint64
	nextRetry time.Time
	latest    warning
	ration    ration

	attempts  int
	retries   int // Recoverables in a row, as a rate limiter would count them
	polls     int // waits for an Incomplete
	conflicts int // in a row
}

func (s *streak) abandoned(now time.Time) bool { return now.Sub(s.nextRetry) >= abandonedAfter }

func (s *streak) add(a attempt, now time.Time, opts *Options) decision {
	s.latest = a.warning
	s.attempts++
	s.retries = countIf(a.kind == KindRecoverable, s.retries)
	s.conflicts = countIf(a.severity == conflict, s.conflicts)

	d := decision{delay: a.wake.after, attempts: s.attempts}
	if a.wake.poll {
		d.delay = earliest(d.delay, doubled(opts.IncompleteDelay, s.polls, opts.MaxIncompleteDelay))
		s.polls++
	}
	if a.wake.backoff {
		d.backoff = max(a.retryAfter, doubled(backoffBase, s.retries-1, backoffLimit))
		d.rateLimit = a.retryAfter == 0
		if !d.rateLimit {
			d.delay = earliest(d.delay, d.backoff)
		}
	}
	s.nextRetry = now.Add(cmp.Or(d.delay, d.backoff))

	d.quiet = a.severity == expected || a.severity == conflict && s.conflicts <= quietConflicts
	d.news = !d.quiet && s.ration.allow(a.warning, now, opts.RepeatAfter)
	return d
}

func countIf(continues bool, count int) int {
	if continues {
		return count + 1
	}
	return 0
}

// doubled returns base doubled n times, but no more than limit.
func doubled(base time.Duration, n int, limit time.Duration) time.Duration {
	if base > limit>>n {
		return limit
	}
	return base << n
}

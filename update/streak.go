package update

import (
	"cmp"
	"context"
	"time"
)

const (
	// The Policy's own backoff, for Result, which cannot reach a rate limiter.
	backoffBase  = 5 * time.Millisecond
	backoffLimit = 5 * time.Minute

	// A cache that lags its own writes causes a few Conflicts. More in a row
	// mean a bug, or a fight with another writer.
	quietConflicts = 3

	// A Recoverable is called routine on the guess that it will soon pass. One that
	// has gone on for this long shows that the guess was wrong.
	quietLimit = 5 * time.Minute

	// For this long after its first failure or an edit, someone probably waits for
	// a key, so its delays keep its lane. If they kept it for ever, the keys that
	// poll would fill the urgent lane.
	keepsLaneFor = time.Minute
)

// attempt is what a streak needs to know of a failed sync. It is worked out
// before the history's lock is taken, since that runs the error's own methods.
type attempt struct {
	failure    report
	successes  []success
	wake       wakeUps
	severity   severity
	retryAfter time.Duration
}

// success is a Success that was joined with a failure.
type success struct {
	status Status
	report report
}

func newAttempt(ctx context.Context, r *syncResult) attempt {
	a := attempt{
		failure:  reportOf(r.Status),
		wake:     r.wake,
		severity: r.severity(func(err error) bool { return interrupted(ctx, err) }),
	}
	a.failure.panicked = r.panicked()
	if r.wake.backoff {
		a.retryAfter = retryAfter(r.cause)
	}
	for _, s := range r.successes() {
		a.successes = append(a.successes, success{s, reportOf(s)})
	}
	return a
}

// streak is one key's run of failures. The history's lock guards it.
type streak struct {
	since     time.Time // when the first failure ended
	order     uint64    // sorts streaks that began at the same time
	expiresAt time.Time // when the history gives up waiting for the key's next sync

	// recoverableSince is when the current row of Recoverables began, or zero. A
	// cancellation ends the row, since it says nothing of how long a fault has lasted.
	recoverableSince time.Time

	newest   subject   // the latest UID and generation that a failure has named
	editedAt time.Time // when newest last changed, or else since

	latest    report
	warnings  warningLimiter
	successes map[report]bool // those of the latest attempt that had any

	attempts  int
	retries   int // Recoverables in a row, as a rate limiter would count them
	polls     int // waits for an Incomplete
	conflicts int // in a row
}

func (s *streak) abandoned(now time.Time) bool { return !now.Before(s.expiresAt) }

func (s *streak) add(a attempt, now time.Time, opts *Options) decision {
	s.restartIfEdited(a.failure.subject, now)
	s.latest = a.failure
	s.attempts++
	s.retries = countIf(a.failure.kind == KindRecoverable, s.retries)
	s.conflicts = countIf(a.severity == severityConflict, s.conflicts)
	if a.failure.kind != KindRecoverable || a.severity == severityHarmless {
		s.recoverableSince = time.Time{}
	} else if s.recoverableSince.IsZero() {
		s.recoverableSince = now
	}

	d := decision{delay: a.wake.after, keepLane: now.Sub(s.editedAt) < keepsLaneFor, attempts: s.attempts}
	if a.wake.poll {
		d.delay = earliest(d.delay, doubled(opts.IncompleteDelay, s.polls, opts.MaxIncompleteDelay))
		s.polls++
	}
	if a.wake.backoff {
		d.rateLimit, d.retryAfter = true, a.retryAfter
		d.backoff = max(a.retryAfter, doubled(backoffBase, s.retries-1, backoffLimit))
	}
	s.expiresAt = now.Add(cmp.Or(d.delay, d.backoff)).Add(abandonedAfter)
	if weekLater := now.Add(fatalKeptFor); a.failure.kind == KindFatal && a.failure.subject.present && s.expiresAt.Before(weekLater) {
		s.expiresAt = weekLater
	}

	d.quiet = s.isQuiet(a.severity, now)
	d.report = !d.quiet && s.warnings.allow(a.failure, now, opts.RepeatAfter)
	d.successes = s.newSuccesses(a.successes)
	return d
}

// isQuiet says whether the latest failure, which has been counted, goes unreported.
func (s *streak) isQuiet(latest severity, now time.Time) bool {
	switch {
	case latest == severityHarmless:
		return true
	case latest == severitySerious, s.conflicts > quietConflicts:
		return false
	}
	return now.Sub(s.recoverableSince) < quietLimit
}

// restartIfEdited starts the delays again for a new UID or a higher generation.
// A lower one comes from a cache that lags, and a failure that names no object
// tells nothing.
func (s *streak) restartIfEdited(about subject, now time.Time) {
	switch {
	case !s.newest.present:
		s.newest = about
	case about.present && (about.uid != s.newest.uid || about.generation > s.newest.generation):
		s.newest, s.editedAt = about, now
		s.retries, s.polls = 0, 0
	}
}

// newSuccesses leaves out the Successes that were recorded last time. A step that
// reports one at every attempt would otherwise give an Event for each retry.
func (s *streak) newSuccesses(successes []success) (unrecorded []Status) {
	if len(successes) == 0 {
		return nil
	}
	recorded := s.successes
	s.successes = make(map[report]bool, len(successes))
	for _, success := range successes {
		s.successes[success.report] = true
		if !recorded[success.report] {
			unrecorded = append(unrecorded, success.status)
		}
	}
	return unrecorded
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

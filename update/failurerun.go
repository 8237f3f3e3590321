package update

import (
	"cmp"
	"context"
	"time"

	"github.com/ctrlsync/ctrlsync/internal/backoff"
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

// attempt is what a failureRun needs to know of a failed sync. It is worked out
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

func newAttempt(ctx context.Context, s Status) attempt {
	a := attempt{
		failure:  reportOf(s),
		wake:     s.wake,
		severity: s.severity(func(err error) bool { return interrupted(ctx, err) }),
	}
	if s.wake.backoff {
		a.retryAfter = retryAfter(s.cause)
	}
	for _, step := range s.successes() {
		a.successes = append(a.successes, success{step, reportOf(step)})
	}
	return a
}

// failureRun is what the Policy remembers of one key's failures in a row. It begins
// with the first, and ends with a Success or a Noop, or at expiresAt. The history's
// lock guards it.
type failureRun struct {
	since     time.Time // when the first failure ended
	expiresAt time.Time // when the history gives up waiting for the key's next sync

	// recoverableSince is when the current row of Recoverables began, or zero. A
	// cancellation ends the row, since it says nothing of how long a fault has lasted.
	recoverableSince time.Time

	newest   objectVersion // the latest UID and generation that a failure has named
	editedAt time.Time     // when newest last changed, or else since

	latest    report
	warnings  warningLimiter
	successes map[report]bool // those of the latest attempt that had any

	attempts    int
	retries     int // Recoverables in a row, as a rate limiter would count them
	incompletes int // waits for an Incomplete
	conflicts   int // in a row
}

func (r *failureRun) expired(now time.Time) bool { return !now.Before(r.expiresAt) }

func (r *failureRun) add(a attempt, now time.Time, opts *Options) decision {
	r.restartIfEdited(a.failure.object, now)
	r.latest = a.failure
	r.attempts++
	r.retries = countIf(a.failure.kind == KindRecoverable, r.retries)
	r.conflicts = countIf(a.severity == severityConflict, r.conflicts)
	if a.failure.kind != KindRecoverable || a.severity == severityHarmless {
		r.recoverableSince = time.Time{}
	} else if r.recoverableSince.IsZero() {
		r.recoverableSince = now
	}

	d := decision{attempts: r.attempts}
	d.Delay = a.wake.after
	d.KeepLane = now.Sub(r.editedAt) < keepsLaneFor
	if a.wake.poll {
		d.Delay = earliest(d.Delay, backoff.Doubled(opts.IncompleteDelay, r.incompletes, opts.MaxIncompleteDelay))
		r.incompletes++
	}
	if a.wake.backoff {
		d.Retry, d.RetryAfter = true, a.retryAfter
		d.backoff = max(a.retryAfter, backoff.Doubled(backoffBase, r.retries-1, backoffLimit))
	}
	r.expiresAt = now.Add(cmp.Or(d.Delay, d.backoff)).Add(abandonedAfter)
	if weekLater := now.Add(fatalKeptFor); a.failure.kind == KindFatal && a.failure.object.named && r.expiresAt.Before(weekLater) {
		r.expiresAt = weekLater
	}

	d.quiet = r.isQuiet(a.severity, now)
	d.Reported = !d.quiet && r.warnings.allow(a.failure, now, opts.RepeatAfter)
	d.successes = r.newSuccesses(a.successes)
	return d
}

// isQuiet says whether the latest failure, which has been counted, goes unreported.
func (r *failureRun) isQuiet(latest severity, now time.Time) bool {
	switch {
	case latest == severityHarmless:
		return true
	case latest == severitySerious, r.conflicts > quietConflicts:
		return false
	}
	return now.Sub(r.recoverableSince) < quietLimit
}

// restartIfEdited starts the delays again for a new UID or a higher generation.
// A lower one comes from a cache that lags, and a failure that names no object
// tells nothing.
func (r *failureRun) restartIfEdited(about objectVersion, now time.Time) {
	switch {
	case !r.newest.named:
		r.newest = about
	case about.named && (about.uid != r.newest.uid || about.generation > r.newest.generation):
		r.newest, r.editedAt = about, now
		r.retries, r.incompletes = 0, 0
	}
}

// newSuccesses leaves out the Successes that were recorded last time. A step that
// reports one at every attempt would otherwise give an Event for each retry.
func (r *failureRun) newSuccesses(successes []success) (unrecorded []Status) {
	if len(successes) == 0 {
		return nil
	}
	recorded := r.successes
	r.successes = make(map[report]bool, len(successes))
	for _, success := range successes {
		r.successes[success.report] = true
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

package update

import (
	"context"
	"sync"
	"time"
)

// Requeuer is the part of a rate-limiting workqueue that [Policy.Apply] uses.
//
// If it also has these methods, as a queue.Queue does, the Policy calls them:
//
//	AddAfterInLane(key K, d time.Duration)            // for a failure's delay, in its first minute
//	AddRateLimitedAfter(key K, atLeast time.Duration) // for a Recoverable with a Retry-After
//	NoteResult(key K, kind, message string, failing bool)
//
// Without the first it calls AddAfter. Without the second it calls
// AddRateLimited once the time has passed, from another goroutine. The third is
// told of every Status, after the other calls; failing is true for every failure
// but a quiet Incomplete.
type Requeuer[K comparable] interface {
	AddAfter(K, time.Duration)
	AddRateLimited(K)
	Forget(K)
}

type laneKeeper[K comparable] interface {
	AddAfterInLane(key K, d time.Duration)
}

type flooredRateLimiter[K comparable] interface {
	AddRateLimitedAfter(key K, atLeast time.Duration)
}

type resultNoter[K comparable] interface {
	NoteResult(key K, kind, message string, failing bool)
}

// Policy acts on the Status of each sync: it schedules the next attempt,
// records the Event and writes the log line. Make one for each controller with
// [NewPolicy]. It is safe for concurrent use.
//
// A failure is reported, with a Warning and a log line, if it is the key's
// first, has another kind, reason, UID or generation, or has stood for
// [Options.RepeatAfter]. Changing text and flapping are limited to keep within
// client-go's spam filter, but an object's first Fatal is always reported.
// Anything else is logged at V(2).
//
// A failure marked with [Status.Quiet] is retried without a report, and so are
// three routine ones: the first three Conflicts in a row over a stale version, a
// write to a terminating namespace, and an error caused by the cancellation of
// the context that the Policy is given. But once a key's syncs have ended in
// Recoverables for five minutes, only the cancellation stays quiet.
type Policy[K comparable] struct {
	opts    Options
	created time.Time
	history history[K]
	workers workerSet[K]

	noObjectHint, noTimeoutHint sync.Once
}

// NewPolicy returns a Policy for a queue with keys of type K, or an error that
// names each invalid option.
func NewPolicy[K comparable](opts Options) (*Policy[K], error) {
	opts = opts.withDefaults()
	if err := opts.validate(); err != nil {
		return nil, err
	}
	return &Policy[K]{opts: opts, created: opts.Clock.Now(), history: history[K]{clock: opts.Clock}}, nil
}

// Apply acts on the result of one sync. Call it from your own worker loop,
// before the queue's Done, in place of Forget and AddRateLimited.
func (p *Policy[K]) Apply(ctx context.Context, q Requeuer[K], key K, s Status) {
	p.apply(ctx, q, key, &syncResult{Status: s})
}

// syncResult is a Status, with what only Run knows about its sync.
type syncResult struct {
	Status
	took  time.Duration
	stack string // empty unless the sync panicked
}

func (r *syncResult) panicked() bool { return r.stack != "" }

// decision is what to do about one Status.
type decision struct {
	delay    time.Duration // run again after this long; zero: no such request
	keepLane bool          // that delay keeps the key's lane

	rateLimit  bool          // also run again when the caller's rate limiter says
	retryAfter time.Duration // the API server's floor under that limiter
	backoff    time.Duration // the Policy's own stand-in for both

	attempts   int
	quiet      bool     // the failure is routine
	report     bool     // the failure gets a Warning and a log line
	callerLogs bool     // the caller gets the error, and writes that line
	successes  []Status // those beside the failure that get an Event
}

func (p *Policy[K]) decide(ctx context.Context, key K, r *syncResult) decision {
	if r.cause == nil {
		p.history.forget(key)
		return decision{delay: r.wake.after}
	}
	return p.history.add(key, newAttempt(ctx, r), &p.opts)
}

func (p *Policy[K]) apply(ctx context.Context, q Requeuer[K], key K, r *syncResult) {
	d := p.decide(ctx, key, r)
	if r.kind != KindRecoverable {
		q.Forget(key)
	}
	if d.rateLimit {
		p.addRateLimited(q, key, d.retryAfter)
	}
	if d.delay > 0 {
		if lanes, ok := q.(laneKeeper[K]); ok && d.keepLane {
			lanes.AddAfterInLane(key, d.delay)
		} else {
			q.AddAfter(key, d.delay)
		}
	}
	if noter, ok := q.(resultNoter[K]); ok {
		noter.NoteResult(key, r.kind.String(), r.Message(), r.cause != nil && (r.kind != KindIncomplete || !d.quiet))
	}
	p.report(ctx, key, r, &d)
}

// addRateLimited never falls back on AddAfter, which would take a throttled key
// round the limiter just when the server asks for less. Its timer, like a
// workqueue's own, is not cancelled if the key runs sooner.
func (p *Policy[K]) addRateLimited(q Requeuer[K], key K, atLeast time.Duration) {
	if atLeast == 0 {
		q.AddRateLimited(key)
	} else if floored, ok := q.(flooredRateLimiter[K]); ok {
		floored.AddRateLimitedAfter(key, atLeast)
	} else {
		afterFunc(p.opts.Clock, atLeast, func() { q.AddRateLimited(key) })
	}
}

package update

import (
	"context"
	"sync"
	"time"

	"github.com/ctrlsync/ctrlsync/internal/stopwatch"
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
// A failure is reported, with a Warning and a log line, only when it tells
// something new, because client-go lets 25 Warnings about an object through and
// then one every five minutes. The rest is logged at V(2).
//
//	The failure                             Is reported
//	is the key's first since it succeeded   always
//	has a new UID or generation             always
//	is its generation's first of its kind   always
//	has a new reason                        until the generation has had 8 kinds
//	                                        and reasons; then as in the next row
//	has new text, or returns to an earlier  3 times, and 3 more for Fatals; then
//	kind or reason                          at most every five minutes
//	is unchanged                            after Options.RepeatAfter
//
// Only the first 1,024 bytes of a text are compared. What has been reported is
// kept in memory, so a restart reports each standing failure once more.
//
// Some failures are quiet: they are retried and listed by [Policy.Failing], and
// not reported unless they are joined with another failure.
//
//   - These are quiet until the key's syncs have ended in Recoverables for five
//     minutes: a Recoverable marked with [Status.Quiet], a write to a terminating
//     namespace, and the first three Conflicts in a row over a stale version. An
//     apply's Conflict with another field manager is an ordinary failure.
//   - These stay quiet: an Incomplete or a Fatal marked with [Status.Quiet], an error
//     caused by the cancellation of the context that the Policy is given, and a write
//     that client-go's WriteGate refuses because this process does not lead.
type Policy[K comparable] struct {
	opts    Options
	clock   stopwatch.Clock
	history history[K]
	running runningSyncs[K]

	noObjectHint, noTimeoutHint sync.Once
}

// NewPolicy returns a Policy for a queue with keys of type K, or an error that
// names each invalid option.
func NewPolicy[K comparable](opts Options) (*Policy[K], error) {
	opts = opts.withDefaults()
	if err := opts.validate(); err != nil {
		return nil, err
	}
	clock := stopwatch.New(opts.Clock)
	return &Policy[K]{opts: opts, clock: clock, history: history[K]{clock: clock}}, nil
}

// Apply acts on the result of one sync. Call it from your own worker loop,
// before the queue's Done, in place of Forget and AddRateLimited.
func (p *Policy[K]) Apply(ctx context.Context, q Requeuer[K], key K, s Status) {
	next := p.Decide(ctx, key, s)
	if next.Forget {
		q.Forget(key)
	}
	if next.Retry {
		p.addRateLimited(q, key, next.RetryAfter)
	}
	if next.Delay > 0 {
		if lanes, ok := q.(laneKeeper[K]); ok && next.KeepLane {
			lanes.AddAfterInLane(key, next.Delay)
		} else {
			q.AddAfter(key, next.Delay)
		}
	}
	if noter, ok := q.(resultNoter[K]); ok {
		noter.NoteResult(key, s.kind.String(), s.Message(), next.Failing)
	}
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
		p.clock.AfterFunc(atLeast, func() { q.AddRateLimited(key) })
	}
}

package update

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

// Requeuer is the part of a rate-limiting workqueue that [Policy.Apply] uses.
type Requeuer[K comparable] interface {
	AddAfter(K, time.Duration)
	AddRateLimited(K)
	Forget(K)
}

// Policy acts on the Status of each sync: it schedules the next attempt,
// records the Event and writes the log line. Make one for each controller with
// [NewPolicy]. It is safe for concurrent use.
//
// A failure is reported, with a Warning and a log line, when it is news: the
// key's first, one with another kind, reason, UID or generation, or one that
// has stood for [Options.RepeatAfter]. Changing text and flapping are rationed
// to keep within client-go's spam filter, but an object's first Fatal is always
// reported. Anything else is logged at V(2).
//
// Three routine failures are retried without a report: the first three
// Conflicts in a row, a write to a terminating namespace, and an error caused
// by the cancellation of the context that the Policy is given.
type Policy[K comparable] struct {
	opts    Options
	created time.Time
	history history[K]
	hint    sync.Once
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
	p.apply(ctx, q, key, s, 0)
}

func (p *Policy[K]) apply(ctx context.Context, q Requeuer[K], key K, s Status, took time.Duration) {
	d := p.decide(ctx, key, s)
	if s.kind != KindRecoverable {
		q.Forget(key)
	}
	if d.rateLimit {
		q.AddRateLimited(key)
	}
	if d.delay > 0 {
		q.AddAfter(key, d.delay)
	}
	p.report(ctx, key, s, d)
	p.observe(ctx, s, took)
}

// decision is what to do about one Status.
type decision struct {
	delay     time.Duration // run again after this long; zero: no such request
	rateLimit bool          // also run again when the caller's rate limiter says
	backoff   time.Duration // the Policy's own stand-in for that limiter
	attempts  int
	quiet     bool // a routine failure
	news      bool // a failure to report
	returned  bool // the caller gets the error, and logs it
}

func (p *Policy[K]) decide(ctx context.Context, key K, s Status) decision {
	if s.cause == nil {
		p.history.forget(key)
		return decision{delay: s.wake.after}
	}
	return p.history.add(key, newAttempt(ctx, s), &p.opts)
}

func (p *Policy[K]) report(ctx context.Context, key K, s Status, d decision) {
	logger := klog.FromContext(ctx)
	switch s.kind {
	case KindNoop:
		// Asking first keeps the arguments from being allocated.
		if logger := logger.V(4); logger.Enabled() {
			logger.Info("Sync had nothing to do", "key", key, "message", s.message)
		}
	case KindSuccess:
		logger.Info("Sync succeeded", "key", key, "reason", s.Reason(), "message", s.message)
		p.recordEvent(corev1.EventTypeNormal, s)
		if p.opts.Recorder != nil && s.object == nil {
			p.hint.Do(func() {
				logger.Info("No Event was recorded because the Status has no object; name one with Status.For", "key", key)
			})
		}
	case KindFatal, KindRecoverable, KindIncomplete:
		if !d.returned {
			logFailure(logger.WithValues("key", key, "kind", s.kind.String(), "reason", s.Reason(), "attempts", d.attempts), s, d)
		}
		if d.news {
			p.recordEvent(corev1.EventTypeWarning, s)
		}
	}
}

func logFailure(logger klog.Logger, s Status, d decision) {
	switch {
	case d.quiet:
		logger.V(2).Info("Sync will be retried", "err", s.cause)
	case !d.news:
		logger.V(2).Info("Sync is still failing", "err", s.cause)
	case s.kind == KindIncomplete:
		logger.Info("Sync is waiting", "err", s.cause, "retryIn", d.delay)
	default:
		logger.Error(s.cause, "Sync failed")
	}
}

func (p *Policy[K]) observe(ctx context.Context, s Status, took time.Duration) {
	if p.opts.Observe != nil {
		p.opts.Observe(ctx, Outcome{Kind: s.kind, Reason: s.Reason(), Duration: took})
	}
}

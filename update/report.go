package update

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

// report writes the log lines and Events of one sync, and tells the observer.
func (p *Policy[K]) report(ctx context.Context, key K, r *syncResult, d *decision) {
	logger := klog.FromContext(ctx)
	switch r.kind {
	case KindNoop:
		// Asking first keeps the arguments from being allocated.
		if logger := logger.V(4); logger.Enabled() {
			logNoop(logger, key, r.Message())
		}
	case KindSuccess:
		p.reportSuccesses(logger, "Sync succeeded", key, r.successes())
	case KindFatal, KindRecoverable, KindIncomplete:
		p.reportSuccesses(logger, "Sync succeeded in part", key, d.successes)
		if !d.callerLogs {
			logFailure(logger.WithValues("key", key, "kind", r.kind.String(), "reason", r.Reason(), "attempts", d.attempts), r, d)
		}
		if d.report {
			p.recordEvent(r.object, corev1.EventTypeWarning, r.Reason(), r.Message())
		}
	}

	if p.opts.Observe != nil {
		p.opts.Observe(ctx, Outcome{
			Kind: r.kind, Reason: r.Reason(), Duration: r.took,
			Quiet: d.quiet, Reported: d.report, Panicked: r.panicked(),
		})
	}
}

func (p *Policy[K]) reportSuccesses(logger klog.Logger, line string, key K, successes []Status) {
	for _, s := range successes {
		logger.Info(line, "key", key, "reason", s.Reason(), "message", s.message)
		p.recordEvent(s.object, corev1.EventTypeNormal, s.Reason(), s.message)
		if p.opts.Recorder != nil && s.object == nil {
			p.noObjectHint.Do(func() {
				logger.Info("No Event was recorded because the Status has no object; name one with Status.For", "key", key)
			})
		}
	}
}

// logNoop claims nothing for a Noop with no message. That is what a nil error
// becomes, and a function that returns nil may well have made a change.
func logNoop[K comparable](logger klog.Logger, key K, message string) {
	if message == "" {
		logger.Info("Sync ended without an error", "key", key)
	} else {
		logger.Info("Sync had nothing to do", "key", key, "message", message)
	}
}

func logFailure(logger klog.Logger, r *syncResult, d *decision) {
	switch {
	case d.quiet:
		logger.V(2).Info("Sync failed in a routine way", "err", r.cause)
	case !d.report:
		logger.V(2).Info("Sync is still failing", "err", r.cause)
	case r.panicked():
		logger.Error(r.cause, "Sync panicked", "stack", r.stack)
	case r.kind == KindIncomplete:
		logger.Info("Sync is waiting", "err", r.cause, "retryIn", d.delay)
	default:
		logger.Error(r.cause, "Sync failed")
	}
}

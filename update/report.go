package update

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

// report is the half of Decide that writes the log lines and Events of one sync,
// and tells the observer.
func (p *Policy[K]) report(ctx context.Context, key K, s Status, d decision) {
	logger := klog.FromContext(ctx)
	switch s.kind {
	case KindNoop:
		logNoop(logger.V(4), key, s.Message())
	case KindSuccess:
		p.reportSuccesses(logger, "Sync succeeded", key, d.successes)
	case KindFatal, KindRecoverable, KindIncomplete:
		p.reportSuccesses(logger, "Sync succeeded in part", key, d.successes)
		if !d.callerLogs {
			logFailure(logger.WithValues("key", key, "kind", s.kind.String(), "reason", s.Reason(), "attempts", d.attempts), s, d)
		}
		if d.Reported {
			p.recordEvent(s.object, corev1.EventTypeWarning, s.Reason(), s.Message())
		}
	}

	if p.opts.Observe != nil {
		p.opts.Observe(ctx, Outcome{
			Kind: s.kind, Reason: s.Reason(), Duration: s.took,
			Quiet: d.quiet, Reported: d.Reported, Panicked: s.panicked(),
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

func logFailure(logger klog.Logger, s Status, d decision) {
	switch {
	case d.quiet:
		logger.V(2).Info("Sync failed in a routine way", "err", s.cause)
	case !d.Reported:
		logger.V(2).Info("Sync is still failing", "err", s.cause)
	case s.panicked():
		logger.Error(s.cause, "Sync panicked", "stack", s.stack)
	case s.kind == KindIncomplete:
		logger.Info("Sync is waiting", "err", s.cause, "retryIn", d.Delay)
	default:
		logger.Error(s.cause, "Sync failed")
	}
}

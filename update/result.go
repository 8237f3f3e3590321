package update

import (
	"context"
	"errors"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// backoffJitter is the most that Result adds to its own backoff, as a fraction,
// so that keys which failed together do not return together.
const backoffJitter = 0.25

// Result acts on the result of one controller-runtime Reconcile, and returns
// what Reconcile should: a RequeueAfter or an error, never both.
//
// A Recoverable returns its error for controller-runtime to log and rate-limit,
// unless it is quiet, has a Retry-After, or has a delay that comes first; then
// it returns a delay. That error is retried even if one of its causes is a
// terminal error. A Fatal with no delay returns its error through
// [Options.Terminal], or nil if it is quiet or that option is not set. The
// Policy logs only the failures that it does not return, and
// controller-runtime logs each that it does, repeats included.
//
// The delay that stands in for a Recoverable's error doubles from 5 ms to five
// minutes, with up to a quarter added at random. A new generation or UID starts
// it again.
func (p *Policy[K]) Result(ctx context.Context, key K, s Status) (requeueAfter time.Duration, err error) {
	// This is Decide in its two halves, since what is returned decides what is logged.
	d := p.decide(ctx, key, s)
	switch {
	case d.Retry && (d.quiet || d.RetryAfter > 0):
		// An error would be logged, and its retry could not be given a floor.
		requeueAfter = earliest(d.Delay, wait.Jitter(d.backoff, backoffJitter))
	case d.Retry && earliest(d.Delay, d.backoff) == d.backoff:
		err = &retryError{cause: s.Err(), terminal: p.opts.Terminal}
	case d.Delay > 0:
		requeueAfter = d.Delay
	case s.kind == KindFatal && !d.quiet && p.opts.Terminal != nil:
		err = p.opts.Terminal(s.Err())
	}
	d.callerLogs = d.callerLogs || err != nil
	p.report(ctx, key, s, d)
	return requeueAfter, err
}

// retryError shows errors.Is and errors.As all of its causes but a terminal
// one, on which controller-runtime would drop the key. It has no Unwrap,
// because that would show them all.
type retryError struct {
	cause    error
	terminal func(error) error
}

func (e *retryError) Error() string { return e.cause.Error() }

func (e *retryError) Is(target error) bool {
	// controller-runtime asks with TerminalError(nil). Knowing that shape keeps
	// the retry safe when Options.Terminal is not set.
	if wrapper, ok := target.(interface{ Unwrap() error }); ok && wrapper.Unwrap() == nil {
		return false
	}
	return !errors.Is(e.sampleTerminal(), target) && errors.Is(e.cause, target)
}

func (e *retryError) As(target any) bool {
	scratch := reflect.New(reflect.TypeOf(target).Elem()).Interface()
	return !errors.As(e.sampleTerminal(), scratch) && errors.As(e.cause, target)
}

func (e *retryError) sampleTerminal() error {
	if e.terminal == nil {
		return nil
	}
	return e.terminal(errors.New("sample"))
}

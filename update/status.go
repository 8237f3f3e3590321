package update

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
)

// overdueDelay stands in for a negative After. It is not zero, so that a
// deadline which stays in the past does not make the key spin.
const overdueDelay = time.Second

// Status is how one sync ended. The zero Status is a Noop. Its methods return
// changed copies, so a Status can be shared.
type Status struct {
	_ [0]func() // not comparable: == would panic on some errors

	kind      Kind
	quiet     bool // Quiet was called; on a join it covers every step
	oneReason bool // WithReason was called on a Success; on a join it covers every step
	wake      wakeUps
	reason    string
	message   string // of a Success or Noop that is not a join
	cause     error  // of a failure; never nil there, and its Error does not panic
	object    runtime.Object
	join      *join // nil unless several steps were joined

	took  time.Duration
	stack string // of the panic that Run turned into this Status; otherwise empty
}

// wakeUps are the requests to run again. A joined Status can hold all three.
type wakeUps struct {
	backoff bool          // a Recoverable's own delay
	poll    bool          // an Incomplete's own delay
	after   time.Duration // from After; zero: none
}

// Success reports that the sync made a change, which message describes.
func Success(message string) Status { return Status{kind: KindSuccess, message: message} }

// Noop reports that nothing needed doing. The message is only logged, at V(4).
func Noop(message string) Status { return Status{message: message} }

// Fatal reports a failure that no retry can mend, such as an invalid spec. The
// key runs again when something enqueues it.
//
// An error from the API server is seldom Fatal: quotas, permissions and
// admission policies change without an edit to the object.
func Fatal(err error) Status { return failed(KindFatal, err) }

// Recoverable reports a failure that is retried with backoff, without limit.
func Recoverable(err error) Status { return failed(KindRecoverable, err) }

// Incomplete reports that something the sync needs is not there yet. The key
// runs again after [Options.IncompleteDelay].
func Incomplete(err error) Status { return failed(KindIncomplete, err) }

func failed(kind Kind, err error) Status {
	if nilcheck.IsNil(err) {
		err = fmt.Errorf("%s failure with no cause given", kind)
	}
	return Status{
		kind:  kind,
		cause: printable(err),
		wake:  wakeUps{backoff: kind == KindRecoverable, poll: kind == KindIncomplete},
	}
}

// For names the object that Events are about. Without one there is no Event.
// A nil object, typed or not, counts as none.
func (s Status) For(obj runtime.Object) Status {
	if nilcheck.IsNil(obj) {
		obj = nil
	}
	s.object = obj
	return s
}

// After asks for another sync in d, in place of the kind's own delay. Zero asks
// for nothing and leaves s as it is. A negative d, as [time.Until] gives for a
// missed deadline, means one second. A Recoverable still waits for as long as
// the API server's Retry-After says.
func (s Status) After(d time.Duration) Status {
	if d == 0 {
		return s
	}
	if d < 0 {
		d = overdueDelay
	}
	if s.kind == KindRecoverable {
		d = max(d, retryAfter(s.cause))
	}
	s.wake = wakeUps{after: d}
	return s
}

// WithReason replaces the reason in Events, conditions and metrics. Use one of
// a few fixed UpperCamelCase words, and put the details in the message. The
// Successes in a failed [Join] keep their own reasons.
func (s Status) WithReason(reason string) Status {
	s.reason, s.oneReason = reason, s.kind == KindSuccess
	return s
}

// Quiet marks a failure as routine, such as a rollout in progress. It is retried
// as its kind says, with no Event, and is logged at V(2). Quiet does nothing to
// a Success or a Noop, and does not change what [Status.SetConditions] writes.
//
// An Incomplete or a Fatal stays quiet however long it lasts. A Recoverable does
// not: once the key's syncs have ended in Recoverables for five minutes, it is
// reported like any other.
func (s Status) Quiet() Status {
	s.quiet = s.cause != nil
	return s
}

// Took says how long the sync took, for [Outcome.Duration]. A [Join] adds up the
// times of its steps. [Policy.Run] measures each sync itself.
func (s Status) Took(d time.Duration) Status {
	s.took = d
	return s
}

func (s Status) panicked() bool { return s.stack != "" }

// Kind returns the way in which the sync ended.
func (s Status) Kind() Kind { return s.kind }

// Reason returns the reason from [Status.WithReason], or else SyncSuccess,
// SyncFatalError, SyncRecoverableError or SyncIncomplete. A Noop has no reason
// unless it was given one.
func (s Status) Reason() string { return cmp.Or(s.reason, s.kind.traits().reason) }

// Message returns the whole text of the message or the error.
func (s Status) Message() string {
	if s.cause != nil {
		return s.cause.Error()
	}
	if s.join == nil {
		return s.message
	}
	var messages []string
	s.eachStep(func(step Status) { messages = append(messages, step.message) })
	return joinMessages(messages)
}

// String returns the kind and then the message, as in "Fatal: port 0 is invalid".
func (s Status) String() string {
	if message := s.Message(); message != "" {
		return s.kind.String() + ": " + message
	}
	return s.kind.String()
}

// Err returns nil for Success and Noop. For a failure it returns an error that
// wraps the cause, and from which [FromError] recovers s.
func (s Status) Err() error {
	if s.cause == nil {
		return nil
	}
	return &statusError{s}
}

package update

import (
	"fmt"
	"slices"
	"strings"

	utilerrors "k8s.io/apimachinery/pkg/util/errors"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
)

// statusError carries a failed Status through code that returns errors.
type statusError struct{ status Status }

func (e *statusError) Error() string { return e.status.cause.Error() }
func (e *statusError) Unwrap() error { return e.status.cause }

// FromError returns the Status that err carries, with the text of err. nil is
// a Noop, and an error that did not come from [Status.Err] is Recoverable.
//
// It looks through wrapping, and treats the members of an [errors.Join] or an
// apimachinery Aggregate as [Join] does. Where one Status wraps another, the
// outer one counts.
func FromError(err error) Status {
	if err == nil {
		return Status{}
	}
	if nilcheck.IsNil(err) {
		return Recoverable(nil)
	}
	s := classify(err)
	s.cause = printable(err)
	return s
}

func classify(err error) Status {
	if e, ok := err.(*statusError); ok { //nolint:errorlint // errors.As would pass over a Join's other members
		return e.status
	}
	var parts []Status
	for _, cause := range causesOf(err) {
		parts = append(parts, classify(cause))
	}
	if len(parts) == 0 {
		return Recoverable(err)
	}
	return Join(parts...)
}

// causesOf returns the errors that err wraps directly.
func causesOf(err error) []error {
	// An Unwrap that is promoted from a nil embedded pointer panics. Such an error has no causes.
	defer func() { _ = recover() }()

	var causes []error
	switch e := err.(type) { //nolint:errorlint // this is one step of the unwrapping
	case *retryError:
		causes = []error{e.cause}
	case utilerrors.Aggregate:
		causes = e.Errors()
	case interface{ Unwrap() []error }:
		causes = e.Unwrap()
	case interface{ Unwrap() error }:
		causes = []error{e.Unwrap()}
	}
	return slices.DeleteFunc(slices.Clone(causes), nilcheck.IsNil)
}

// printable returns err, or a stand-in if its Error method panics, as that of an
// errors.Join does when a member is a nil pointer. The stand-in leaves that member
// out, so that errors.Is does not panic on it in the caller's worker.
func printable(err error) error {
	if _, ours := err.(*statusError); ours { //nolint:errorlint // a wrapper has an Error method of its own
		return err
	}
	text := fmt.Sprint(err)
	if !strings.HasPrefix(text, "%!v(PANIC=") { // This is how fmt reports a method that panics.
		return err
	}
	var steps []Status
	for _, cause := range causesOf(err) {
		steps = append(steps, Recoverable(cause))
	}
	return &join{append(steps, Recoverable(fmt.Errorf("print %T: %s", err, text)))}
}

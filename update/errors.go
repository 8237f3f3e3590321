package update

import (
	"slices"

	utilerrors "k8s.io/apimachinery/pkg/util/errors"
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
	if isNil(err) {
		return Recoverable(nil)
	}
	s := classify(err)
	s.cause = err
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
	return slices.DeleteFunc(slices.Clone(causes), isNil)
}

package update

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// apiError returns err itself if it came from the API server, and otherwise nil.
// apimachinery's helpers would search the causes too, but they stop at the
// first API error, miss those in an Aggregate, and panic on a nil one.
func apiError(err error) error {
	if _, ok := err.(apierrors.APIStatus); ok {
		return printable(err)
	}
	return nil
}

// retryAfter returns the longest Retry-After among the causes of err.
func retryAfter(err error) time.Duration {
	var longest time.Duration
	if seconds, ok := apierrors.SuggestsClientDelay(apiError(err)); ok {
		longest = max(0, time.Duration(seconds)*time.Second)
	}
	for _, cause := range causesOf(err) {
		longest = max(longest, retryAfter(cause))
	}
	return longest
}

// severity says how much a failure deserves a report. That of a join, or of a
// tree of errors, is the highest among its members.
type severity uint8

const (
	severityHarmless severity = iota // never reported: a cancellation, a closed write gate, or a Quiet Incomplete or Fatal
	severityRoutine                  // reported after quietLimit: a Quiet Recoverable, or a terminating namespace
	severityConflict                 // also reported after quietConflicts in a row
	severitySerious                  // reported at once
)

// severity takes the errors for which canceled is true as harmless.
func (s Status) severity(canceled func(error) bool) severity {
	highest := severityHarmless
	s.eachStep(func(step Status) {
		switch {
		case step.kind == KindRecoverable && step.quiet:
			highest = max(highest, min(severityRoutine, severityOfError(step.cause, canceled)))
		case step.kind == KindRecoverable:
			highest = max(highest, severityOfError(step.cause, canceled))
		case step.cause != nil && !step.quiet:
			highest = severitySerious
		}
	})
	return highest
}

func severityOfError(err error, canceled func(error) bool) severity {
	if e, ok := err.(*statusError); ok && e.status.kind != KindRecoverable { //nolint:errorlint // each level is visited
		return severitySerious
	}
	if causes := causesOf(err); len(causes) > 0 {
		highest := severityHarmless
		for _, cause := range causes {
			highest = max(highest, severityOfError(cause, canceled))
		}
		return highest
	}
	switch fromServer := apiError(err); {
	case apierrors.HasStatusCause(fromServer, metav1.CauseTypeFieldManagerConflict):
		// An apply met another owner of its fields. A fresher cache will not mend that.
		return severitySerious
	case apierrors.IsConflict(fromServer):
		return severityConflict
	case apierrors.HasStatusCause(fromServer, corev1.NamespaceTerminatingCause):
		return severityRoutine
	case canceled(err), isWriteGateClosed(err):
		return severityHarmless
	}
	return severitySerious
}

// isCanceled is errors.Is for context.Canceled, without the unwrapping: err has
// no cause, or one that is a nil pointer, on which errors.Is could panic.
func isCanceled(err error) bool {
	matcher, ok := err.(interface{ Is(error) bool })
	return err == context.Canceled || ok && matcher.Is(context.Canceled) //nolint:errorlint // see above
}

// isWriteGateClosed recognises leaderelection.ErrWriteGateClosed, with which
// client-go refuses the writes of a process that no longer leads. It goes by the
// text, because releases before v0.38 lack the variable.
func isWriteGateClosed(err error) bool {
	return fmt.Sprint(err) == "write gate is closed: not leading"
}

// interrupted reports whether err only says that ctx was cancelled.
func interrupted(ctx context.Context, err error) bool {
	if ctx.Err() == nil {
		return false
	}
	// net/http returns the context's cause, such as a signal, in place of Canceled.
	return isCanceled(err) || errors.Is(ctx.Err(), context.Canceled) && errors.Is(context.Cause(ctx), err)
}

package update

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// apiError returns err itself if it came from the API server, and otherwise nil.
// apimachinery's helpers would search the causes too, but they stop at the
// first API error, miss those in an Aggregate, and panic on a nil one.
func apiError(err error) error {
	if _, ok := err.(apierrors.APIStatus); ok {
		return err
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

// severity says how much a failure deserves a report. That of a tree of errors
// is the highest among its causes.
type severity uint8

const (
	expected severity = iota // the namespace or the controller is going away
	conflict                 // routine, unless it keeps happening
	serious
)

func severityOf(ctx context.Context, err error) severity {
	if e, ok := err.(*statusError); ok && e.status.kind != KindRecoverable { //nolint:errorlint // each level is visited
		return serious
	}
	if causes := causesOf(err); len(causes) > 0 {
		highest := expected
		for _, cause := range causes {
			highest = max(highest, severityOf(ctx, cause))
		}
		return highest
	}
	switch {
	case apierrors.IsConflict(apiError(err)):
		return conflict
	case apierrors.HasStatusCause(apiError(err), corev1.NamespaceTerminatingCause), interrupted(ctx, err):
		return expected
	}
	return serious
}

// interrupted reports whether err only says that ctx was cancelled.
func interrupted(ctx context.Context, err error) bool {
	if ctx.Err() == nil {
		return false
	}
	// net/http returns the context's cause, such as a signal, in place of Canceled.
	return errors.Is(err, context.Canceled) ||
		errors.Is(ctx.Err(), context.Canceled) && errors.Is(context.Cause(ctx), err)
}

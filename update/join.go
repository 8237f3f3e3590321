package update

import (
	"cmp"
	"strings"
	"time"
)

const messageSeparator = "; "

// Join combines the results of a sync's steps. The kind is the first of
// Recoverable, Incomplete, Fatal, Success and Noop that occurs, so a step that
// can be retried always is.
//
// The message lists every failure, and [errors.Is] finds each cause. The reason
// and the object are those of the first status of the winning kind that has
// one; failing that, the object is that of any status. Every request to run
// again is kept, and the earliest wins. With no arguments Join returns a Noop.
func Join(statuses ...Status) Status {
	var joined Status
	for _, s := range statuses {
		if s.kind.traits().rank > joined.kind.traits().rank {
			joined.kind = s.kind
		}
	}

	var causes []error
	for _, s := range statuses {
		joined.wake = joined.wake.merge(s.wake)
		if s.cause != nil {
			causes = append(causes, s.Err())
		}
		if s.kind != joined.kind {
			continue
		}
		joined.reason = cmp.Or(joined.reason, s.reason)
		joined.message = joinText(joined.message, s.message)
		if joined.object == nil {
			joined.object = s.object
		}
	}
	for _, s := range statuses {
		if joined.object == nil {
			joined.object = s.object
		}
	}
	if len(causes) > 0 {
		joined.cause = &joinedError{causes}
	}
	return joined
}

func (w wakeUps) merge(other wakeUps) wakeUps {
	return wakeUps{
		backoff: w.backoff || other.backoff,
		poll:    w.poll || other.poll,
		after:   earliest(w.after, other.after),
	}
}

// earliest returns the shorter of two delays, where zero means never.
func earliest(a, b time.Duration) time.Duration {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

func joinText(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + messageSeparator + b
}

// joinedError differs from errors.Join in staying on one line, as suits an Event.
type joinedError struct {
	causes []error // each from Status.Err
}

func (e *joinedError) Unwrap() []error { return e.causes }

func (e *joinedError) Error() string {
	var text strings.Builder
	e.writeTo(&text)
	return text.String()
}

// writeTo descends into nested joins, so that joining in a loop does not build
// the text again at every level.
func (e *joinedError) writeTo(text *strings.Builder) {
	for i, cause := range e.causes {
		if i > 0 {
			text.WriteString(messageSeparator)
		}
		if nested, ok := cause.(*statusError).status.cause.(*joinedError); ok { //nolint:errorlint // a wrapper has text of its own
			nested.writeTo(text)
		} else {
			text.WriteString(cause.Error())
		}
	}
}

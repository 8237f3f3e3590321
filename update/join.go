package update

import (
	"cmp"
	"slices"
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
//
// The result is quiet only if each failure in it is. A [Policy] records every
// Success in it, with one Event for each reason, also beside a failure.
func Join(statuses ...Status) Status {
	var joined Status
	for _, s := range statuses {
		if s.kind.traits().rank > joined.kind.traits().rank {
			joined.kind = s.kind
		}
	}

	for _, s := range statuses {
		joined.wake = joined.wake.merge(s.wake)
		joined.took += s.took
		if s.kind != joined.kind {
			continue
		}
		joined.reason = cmp.Or(joined.reason, s.reason)
		if joined.object == nil {
			joined.object = s.object
		}
	}

	var steps []Status
	for _, s := range statuses {
		if joined.object == nil {
			joined.object = s.object
		}
		// A Noop adds only its message, and that only to other Noops.
		if s.kind != KindNoop || joined.kind == KindNoop && (s.message != "" || s.join != nil) {
			steps = append(steps, s)
		}
	}

	if len(steps) == 1 {
		only := steps[0]
		only.wake, only.took, only.reason, only.object = joined.wake, joined.took, joined.reason, joined.object
		return only
	}
	if len(steps) > 1 {
		joined.join = &join{steps}
		if joined.kind != KindSuccess && joined.kind != KindNoop {
			joined.cause = joined.join
		}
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

// join holds the steps of a joined Status. A step may be a join itself: nothing
// is flattened, and no text is built, until it is read. That keeps joining in a
// loop linear.
//
// It is also the error of a failed join. Unlike errors.Join it stays on one
// line, as suits an Event.
type join struct{ steps []Status }

func (j *join) Unwrap() []error {
	var causes []error
	for _, step := range j.steps {
		if step.cause != nil {
			causes = append(causes, step.Err())
		}
	}
	return causes
}

func (j *join) Error() string { return strings.Join(j.appendErrors(nil), messageSeparator) }

func (j *join) appendErrors(texts []string) []string {
	for _, step := range j.steps {
		if nested, ok := step.cause.(*join); ok { //nolint:errorlint // a wrapper has text of its own
			texts = nested.appendErrors(texts)
		} else if step.cause != nil {
			texts = append(texts, step.cause.Error())
		}
	}
	return texts
}

// eachStep calls visit with s if it is not a join, and otherwise with each step
// at any depth, after passing on what Quiet and WithReason did to the joins above.
func (s Status) eachStep(visit func(Status)) {
	if s.join == nil {
		visit(s)
		return
	}
	for _, step := range s.join.steps {
		if s.quiet {
			step = step.Quiet()
		}
		if s.oneReason {
			step = step.WithReason(s.reason)
		}
		step.eachStep(visit)
	}
}

// successes returns one Success for each reason that those in s have, in the
// order in which the reasons first occur.
func (s Status) successes() []Status {
	var reasons []string
	messages := map[string][]string{}
	s.eachStep(func(step Status) {
		if step.kind != KindSuccess {
			return
		}
		reason := step.Reason()
		if messages[reason] == nil {
			reasons = append(reasons, reason)
		}
		messages[reason] = append(messages[reason], step.message)
	})

	successes := make([]Status, len(reasons))
	for i, reason := range reasons {
		successes[i] = Success(joinMessages(messages[reason])).WithReason(reason).For(s.object)
	}
	return successes
}

// joinMessages leaves out the empty ones.
func joinMessages(messages []string) string {
	return strings.Join(slices.DeleteFunc(messages, func(m string) bool { return m == "" }), messageSeparator)
}

package update

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The API server's limits for a metav1.Condition.
const (
	maxConditionReason  = 1024
	maxConditionMessage = 32 * 1024
)

// The conditions that kstatus reads.
const (
	conditionReady       = "Ready"
	conditionReconciling = "Reconciling"
	conditionStalled     = "Stalled"
)

const (
	// messageSteadyFor is how long a Recoverable's message outlasts a change of its numbers.
	messageSteadyFor = 5 * time.Minute

	// timeNoteLayout formats a time in UTC, always to the layout's own length. The
	// note is part of the message because a condition has no other field for it:
	// alerts read lastTransitionTime as the start of the failure.
	timeNoteLayout = " (as of 2006-01-02T15:04:05Z)"
)

// SetConditions writes s into an object's status in the form that kstatus, and
// so Helm and Flux, read. It reports whether anything changed; write the status
// only then. Pass the fields of your own copy of the object, and the generation
// that was synced. observed is status.observedGeneration, and may be nil.
//
//	Kind                     Ready  Reconciling  Stalled  kstatus
//	Success, Noop            True   removed      removed  Current
//	Incomplete, Recoverable  False  True         removed  InProgress
//	Fatal                    False  removed      True     Failed
//
// Reasons and messages are those of [Status.Condition]. Other conditions are
// left alone. Two rules keep retries from rewriting the status:
//
//   - If Ready exists, nothing changes for a Status whose every failure is a
//     Recoverable that says nothing of the object: a Conflict over a stale version,
//     a write to a terminating namespace, a cancellation or a write that client-go's
//     WriteGate refused. [Status.Quiet] makes no difference, since SetConditions
//     cannot tell how long a failure has lasted.
//   - With the same reason and generation, a Recoverable keeps the old message for
//     five minutes if the new one differs only in words that hold digits, such as
//     ports, request ids and times. For that, its message in Reconciling ends with
//     the time at which it was written, as in " (as of 2026-01-02T15:04:05Z)".
//
// The message of an Incomplete or a Fatal is always the latest, so keep request
// ids and times out of it. lastTransitionTime moves only with a condition's status.
//
// kstatus reads only the top-level observedGeneration, so with a nil observed it
// takes an edit that has not been synced for Current. But on a CRD with no status
// subresource, pass nil and 0: each write raises the generation there, so a
// recorded one would always be old, and the controller would loop.
func (s Status) SetConditions(conditions *[]metav1.Condition, observed *int64, generation int64) bool {
	if meta.FindStatusCondition(*conditions, conditionReady) != nil && s.isTransient() {
		return false
	}

	ready := s.Condition(conditionReady, generation)
	var timeNote string
	if s.kind == KindRecoverable {
		ready.Message, timeNote = steadyMessage(meta.FindStatusCondition(*conditions, conditionReconciling), ready)
	}

	changed := meta.SetStatusCondition(conditions, ready)
	setOrRemove := func(conditionType string, holds bool) {
		if !holds {
			changed = meta.RemoveStatusCondition(conditions, conditionType) || changed
			return
		}
		c := ready
		c.Type, c.Status, c.Message = conditionType, metav1.ConditionTrue, ready.Message+timeNote
		changed = meta.SetStatusCondition(conditions, c) || changed
	}
	setOrRemove(conditionReconciling, s.kind == KindIncomplete || s.kind == KindRecoverable)
	setOrRemove(conditionStalled, s.kind == KindFatal)

	if observed != nil && *observed != generation {
		*observed, changed = generation, true
	}
	return changed
}

// isTransient reports whether s failed only in ways that say nothing of the object.
func (s Status) isTransient() bool {
	transient := s.kind == KindRecoverable
	s.eachStep(func(step Status) {
		if step.cause != nil && (step.kind != KindRecoverable || severityOfError(step.cause, isCanceled) == severitySerious) {
			transient = false
		}
	})
	return transient
}

// steadyMessage chooses between the message of a Recoverable's condition and that
// of the stored Reconciling condition, which may be nil. It returns the message,
// and the note of when that was written.
func steadyMessage(stored *metav1.Condition, latest metav1.Condition) (message, timeNote string) {
	now := latest.LastTransitionTime.UTC()
	timeNote = now.Format(timeNoteLayout)
	message = fit(latest.Message, maxConditionMessage-len(timeNote))
	if stored == nil || stored.Reason != latest.Reason || stored.ObservedGeneration != latest.ObservedGeneration {
		return message, timeNote
	}

	old, writtenAt := cutTimeNote(stored.Message)
	// A time far ahead came from a clock that was wrong, and must not keep the message.
	recent := now.Sub(writtenAt).Abs() < messageSteadyFor
	if old == message || recent && equalButForNumbers(old, message) {
		return old, stored.Message[len(old):]
	}
	return message, timeNote
}

// cutTimeNote returns all of message, and the zero time, if it ends in no such note.
func cutTimeNote(message string) (text string, writtenAt time.Time) {
	end := max(0, len(message)-len(timeNoteLayout))
	writtenAt, err := time.Parse(timeNoteLayout, message[end:])
	if err != nil {
		return message, time.Time{}
	}
	return message[:end], writtenAt
}

// equalButForNumbers compares word by word, and takes any two words that hold a
// digit for equal.
func equalButForNumbers(a, b string) bool {
	return slices.EqualFunc(strings.Fields(a), strings.Fields(b), func(x, y string) bool {
		return x == y || strings.ContainsFunc(x, unicode.IsDigit) && strings.ContainsFunc(y, unicode.IsDigit)
	})
}

// Condition describes s as a condition of the given type, for
// meta.SetStatusCondition. Pass the generation of the object that was synced.
//
// Success and Noop both give True with the reason "Synced" and no message, so
// the sync after a change does not write the status again. A failure gives
// False, with its reason and message made fit for the API server: "no such
// secret" becomes the reason "noSuchSecret", and a long message is cut.
func (s Status) Condition(conditionType string, generation int64) metav1.Condition {
	c := metav1.Condition{
		Type:               conditionType,
		Status:             metav1.ConditionTrue,
		Reason:             "Synced",
		ObservedGeneration: max(generation, 0),
		LastTransitionTime: metav1.Now(),
	}
	if s.cause != nil {
		c.Status = metav1.ConditionFalse
		c.Reason = cmp.Or(conditionReason(s.reason), s.kind.traits().reason)
		c.Message = fit(s.Message(), maxConditionMessage)
	}
	return c
}

// conditionReason keeps the part of reason that a condition allows: ASCII
// letters, then also digits and "_,:", with neither "," nor ":" last.
func conditionReason(reason string) string {
	var b strings.Builder
	startsWord := false
	for _, r := range reason {
		allowed := r <= unicode.MaxASCII &&
			(unicode.IsLetter(r) || b.Len() > 0 && (unicode.IsDigit(r) || strings.ContainsRune("_,:", r)))
		if !allowed {
			startsWord = b.Len() > 0
			continue
		}
		if startsWord {
			r, startsWord = unicode.ToUpper(r), false
		}
		b.WriteRune(r)
	}
	return strings.TrimRight(fit(b.String(), maxConditionReason), ",:")
}

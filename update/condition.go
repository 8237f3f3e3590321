package update

import (
	"cmp"
	"strings"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The API server's limits for a metav1.Condition.
const (
	maxConditionReason  = 1024
	maxConditionMessage = 32 * 1024
)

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

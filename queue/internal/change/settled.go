package change

import (
	"iter"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlsync/ctrlsync/internal/compare"
	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
)

// Settled reports whether the status of obj says that no work is left. The rules
// are in the documentation of queue.Settled.
func Settled(obj metav1.Object) bool {
	if nilcheck.IsNil(obj) || obj.GetDeletionTimestamp() != nil {
		return false
	}
	generation := obj.GetGeneration()
	return generation > 0 && generation == observedGenerationOf(obj).value && !conditionsShowWork(obj)
}

func conditionsShowWork(obj metav1.Object) bool {
	var progressing, reportsHealth, reportsSuccess, unknownIsNotTrue bool
	for condition := range itemsOf(field(statusOf(obj), "conditions")) {
		isTrue := stringOf(field(condition, "status")) == string(metav1.ConditionTrue)
		switch stringOf(field(condition, "type")) {
		case "Ready", "Available":
			reportsHealth = true
			fallthrough
		case "Synced", "Accepted", "Programmed":
			if !isTrue {
				return true
			}
			reportsSuccess = true
		case "Reconciling", "Stalled", "Degraded":
			if isTrue {
				return true
			}
		case "Progressing":
			progressing = isTrue && !strings.HasSuffix(stringOf(field(condition, "reason")), "Available")
		default:
			unknownIsNotTrue = unknownIsNotTrue || !isTrue
		}
	}
	return progressing && !reportsHealth || unknownIsNotTrue && !reportsSuccess
}

// EditedSinceObserved reports whether obj was synced once and edited afterwards.
func EditedSinceObserved(obj metav1.Object) bool {
	observed := observedGenerationOf(obj).value
	return observed > 0 && obj.GetGeneration() > observed
}

// ReportsObservedGeneration reports whether obj has a generation, and a place in
// its status to say which was last synced.
func ReportsObservedGeneration(obj metav1.Object) bool {
	return obj.GetGeneration() != 0 && observedGenerationOf(obj).hasField
}

// observedGeneration is what a status says of the generation that was last synced.
type observedGeneration struct {
	value    int64 // value is zero if there is none.
	hasField bool  // hasField says that the object has a place for one.
}

func observedGenerationOf(obj metav1.Object) observedGeneration {
	status := statusOf(obj)
	own := field(status, "observedGeneration")
	observed := observedGeneration{value: intOf(own), hasField: own.IsValid()}
	conditions := field(status, "conditions")
	if observed.value != 0 || conditions.Kind() != reflect.Slice {
		return observed
	}

	blank := indirect(reflect.Zero(conditions.Type().Elem()))
	observed.hasField = observed.hasField || field(blank, "observedGeneration").IsValid()
	for condition := range itemsOf(conditions) {
		if n := intOf(field(condition, "observedGeneration")); n > 0 && (observed.value == 0 || n < observed.value) {
			observed = observedGeneration{value: n, hasField: true}
		}
	}
	return observed
}

func statusOf(obj metav1.Object) reflect.Value { return field(contentOf(obj), "status") }

// MayHideStatus reports whether obj could have a status that its cache leaves out. Nearly
// every kind with a busy status has a generation.
func MayHideStatus(obj metav1.Object) bool {
	status := statusOf(obj)
	return obj.GetGeneration() != 0 && (!status.IsValid() || compare.EqualValues(status, reflect.Zero(status.Type())))
}

// itemsOf yields nothing unless v is a slice.
func itemsOf(v reflect.Value) iter.Seq[reflect.Value] {
	return func(yield func(reflect.Value) bool) {
		for i := 0; v.Kind() == reflect.Slice && i < v.Len(); i++ {
			if !yield(indirect(v.Index(i))) {
				return
			}
		}
	}
}

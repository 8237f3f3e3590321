package queue

import (
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// progress is what an object's status says about its last sync.
type progress struct {
	observed int64 // the generation; zero: none
	reported bool  // the object has a place for that generation
	unready  bool
}

func (r *fieldReader) progressOf(obj metav1.Object) progress {
	status := r.field(contentOf(obj), "status")
	observed := r.field(status, "observedGeneration")
	p := progress{observed: intOf(observed), reported: observed.IsValid()}

	conditions := r.field(status, "conditions")
	if conditions.Kind() != reflect.Slice {
		return p
	}
	blank := indirect(reflect.Zero(conditions.Type().Elem()))
	p.reported = p.reported || r.field(blank, "observedGeneration").IsValid()

	var lowest int64
	for i := range conditions.Len() {
		condition := indirect(conditions.Index(i))
		if stringOf(r.field(condition, "type")) == "Ready" &&
			stringOf(r.field(condition, "status")) == string(metav1.ConditionFalse) {
			p.unready = true
		}
		if n := intOf(r.field(condition, "observedGeneration")); n > 0 && (lowest == 0 || n < lowest) {
			lowest, p.reported = n, true
		}
	}
	if p.observed == 0 {
		p.observed = lowest
	}
	return p
}

// isReplay reports whether an update comes from a resync or a relist. Fake
// clientsets leave every resourceVersion empty, so two empty ones prove nothing.
func isReplay(old, updated metav1.Object) bool {
	if version := updated.GetResourceVersion(); version != "" {
		return version == old.GetResourceVersion()
	}
	return reflect.TypeOf(updated).Kind() == reflect.Pointer && old == updated
}

// cannotWait reports the updates that no option may delay or drop: the object
// was replaced during a gap in the watch, is being deleted, or lost its status,
// as after a restore from backup.
func (r *fieldReader) cannotWait(old, updated metav1.Object) bool {
	return old.GetUID() != updated.GetUID() ||
		old.GetDeletionTimestamp() == nil && updated.GetDeletionTimestamp() != nil ||
		r.progressOf(updated).observed < r.progressOf(old).observed
}

// changedOutsideStatus compares two versions of one generation.
func (r *fieldReader) changedOutsideStatus(old, updated metav1.Object) bool {
	return metadataChanged(old, updated) || updated.GetGeneration() == 0 && r.bodyChanged(old, updated)
}

func metadataChanged(old, updated metav1.Object) bool {
	sameOwner := func(a, b metav1.OwnerReference) bool { return reflect.DeepEqual(a, b) }
	return !maps.Equal(old.GetLabels(), updated.GetLabels()) ||
		!maps.Equal(old.GetAnnotations(), updated.GetAnnotations()) ||
		!slices.Equal(old.GetFinalizers(), updated.GetFinalizers()) ||
		!slices.EqualFunc(old.GetOwnerReferences(), updated.GetOwnerReferences(), sameOwner) ||
		!ptr.Equal(old.GetDeletionGracePeriodSeconds(), updated.GetDeletionGracePeriodSeconds())
}

func (r *fieldReader) bodyChanged(old, updated metav1.Object) bool {
	switch updated.(type) {
	case *metav1.PartialObjectMetadata, *metav1.ObjectMeta:
		return true // the body is not here to compare
	}
	before, after := contentOf(old), contentOf(updated)
	if before.Type() != after.Type() {
		return true
	}
	differs := func(name string) bool {
		switch name {
		case "apiVersion", "kind", "metadata", "status":
			return false
		}
		return !reflect.DeepEqual(r.value(before, name), r.value(after, name))
	}
	return slices.ContainsFunc(r.names(before), differs) ||
		after.Kind() == reflect.Map && slices.ContainsFunc(r.names(after), differs)
}

// value differs from field in telling an unset pointer from a pointer to zero.
func (r *fieldReader) value(content reflect.Value, name string) any {
	var v reflect.Value
	if content.Kind() == reflect.Map {
		v = content.MapIndex(reflect.ValueOf(name))
	} else {
		v, _ = content.FieldByIndexErr(r.fieldsOf(content.Type())[name])
	}
	if !v.IsValid() {
		return nil
	}
	return v.Interface()
}

func (r *fieldReader) names(content reflect.Value) []string {
	if content.Kind() == reflect.Struct {
		return slices.Collect(maps.Keys(r.fieldsOf(content.Type())))
	}
	var names []string
	for key := range content.Seq() {
		names = append(names, key.String())
	}
	return names
}

package change

import (
	"iter"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlsync/ctrlsync/internal/compare"
)

// Level says how much two values differ. That of a whole is the highest among its parts.
type Level uint8

const (
	// Same is no difference that JSON would show.
	Same Level = iota
	// Cosmetic is a difference only in times that were set, or in the messages of conditions.
	Cosmetic
	// Material is any other difference.
	Material
)

// Diff is how two versions of an object differ. Their kind, resourceVersion,
// generation and managedFields do not count.
type Diff struct {
	OutsideStatus bool
	Status        Level
	// Paths names the fields that differ, in order, as "spec.containers[].image".
	Paths []string
}

// Between compares two versions of an object. It does not go by the generation,
// because some changes leave that alone: binding a Pod is one.
func Between(old, updated metav1.Object) Diff {
	var d differ
	outside := d.compare(reflect.ValueOf(metadataOf(old)), reflect.ValueOf(metadataOf(updated)), "metadata", false)
	switch before, after := contentOf(old), contentOf(updated); {
	case hasOnlyMetadata(updated):
		// The body is not here to compare, so only a generation can speak for it.
		if updated.GetGeneration() == 0 {
			outside = Material
		}
	case before.Type() != after.Type():
		outside = Material
	default:
		for name, pair := range pairedFields(before, after) {
			if name != "apiVersion" && name != "kind" && name != "metadata" && name != "status" {
				outside = max(outside, d.compare(pair.before, pair.after, name, false))
			}
		}
	}
	status := d.compare(statusOf(old), statusOf(updated), "status", false)
	slices.Sort(d.paths)
	return Diff{OutsideStatus: outside != Same, Status: status, Paths: slices.Compact(d.paths)}
}

func hasOnlyMetadata(obj metav1.Object) bool {
	switch obj.(type) {
	case *metav1.PartialObjectMetadata, *metav1.ObjectMeta:
		return true
	}
	return false
}

// metadataOf returns the part of the metadata that users and controllers change.
func metadataOf(obj metav1.Object) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Labels: obj.GetLabels(), Annotations: obj.GetAnnotations(), Finalizers: obj.GetFinalizers(),
		OwnerReferences: obj.GetOwnerReferences(), DeletionGracePeriodSeconds: obj.GetDeletionGracePeriodSeconds(),
	}
}

// differ walks two values, and collects the paths at which they differ.
type differ struct{ paths []string }

// compare is told whether the values are a list of conditions, or one item of it.
func (d *differ) compare(a, b reflect.Value, path string, inConditions bool) Level {
	switch {
	case compare.EqualValues(a, b):
		return Same
	case !a.IsValid() || !b.IsValid() || a.Type() != b.Type():
		return d.note(path, Material)
	}
	switch a.Kind() { //nolint:exhaustive // the other kinds have no parts
	case reflect.Pointer, reflect.Interface:
		return d.compare(a.Elem(), b.Elem(), path, inConditions)
	case reflect.String:
		return d.note(path, compareText(a.String(), b.String()))
	case reflect.Slice, reflect.Array:
		return d.compareItems(a, b, path, inConditions)
	case reflect.Struct:
		if layoutOf(a.Type()).opaque {
			return d.note(path, compareOpaque(a, b))
		}
		return d.compareFields(a, b, path, inConditions)
	case reflect.Map:
		return d.compareFields(a, b, path, inConditions)
	}
	return d.note(path, Material)
}

func (d *differ) note(path string, level Level) Level {
	if level != Same {
		d.paths = append(d.paths, path)
	}
	return level
}

func (d *differ) compareItems(a, b reflect.Value, path string, inConditions bool) Level {
	if a.Len() != b.Len() || a.Len() > 0 && a.Type().Elem().Kind() == reflect.Uint8 {
		return d.note(path, Material)
	}
	highest := Same
	for i := range a.Len() {
		highest = max(highest, d.compare(a.Index(i), b.Index(i), path+"[]", inConditions))
	}
	return highest
}

func (d *differ) compareFields(a, b reflect.Value, path string, isCondition bool) Level {
	highest := Same
	for name, pair := range pairedFields(a, b) {
		level := d.compare(pair.before, pair.after, path+"."+name, name == "conditions")
		if isCondition && name == "message" {
			level = min(level, Cosmetic)
		}
		highest = max(highest, level)
	}
	return highest
}

// compareText knows that an unstructured object holds its times as text.
func compareText(a, b string) Level {
	before, errBefore := time.Parse(time.RFC3339, a)
	after, errAfter := time.Parse(time.RFC3339, b)
	if errBefore != nil || errAfter != nil {
		return Material
	}
	return max(Cosmetic, compareTimes(before, after))
}

// compareTimes counts a time that appears or goes as material, since that is
// how a status says that something has started or ended.
func compareTimes(a, b time.Time) Level {
	switch {
	case a.Equal(b):
		return Same
	case a.IsZero() || b.IsZero():
		return Material
	}
	return Cosmetic
}

// compareOpaque compares two unequal structs that write their own JSON. It copies
// only times: to copy a Quantity would race with a worker that prints it.
func compareOpaque(a, b reflect.Value) Level {
	switch a.Type() {
	case reflect.TypeFor[metav1.Time](), reflect.TypeFor[metav1.MicroTime]():
		return compareOpaque(a.Field(0), b.Field(0))
	case reflect.TypeFor[time.Time]():
		if a.CanInterface() {
			return compareTimes(a.Interface().(time.Time), b.Interface().(time.Time))
		}
	}
	return Material
}

// fieldPair is one field in two versions. A side that lacks it is the zero Value.
type fieldPair struct{ before, after reflect.Value }

// pairedFields yields the fields of two structs, or the entries of two maps, of
// one type, by their JSON names.
func pairedFields(a, b reflect.Value) iter.Seq2[string, fieldPair] {
	return func(yield func(string, fieldPair) bool) {
		if a.Kind() == reflect.Struct {
			for name, index := range layoutOf(a.Type()).byName {
				// The error only says that an inlined pointer is nil.
				before, _ := a.FieldByIndexErr(index)
				after, _ := b.FieldByIndexErr(index)
				if !yield(name, fieldPair{before, after}) {
					return
				}
			}
			return
		}
		for key, before := range a.Seq2() {
			if !yield(stringOf(key), fieldPair{before, b.MapIndex(key)}) {
				return
			}
		}
		for key, after := range b.Seq2() {
			if !a.MapIndex(key).IsValid() && !yield(stringOf(key), fieldPair{after: after}) {
				return
			}
		}
	}
}

package queue

import (
	"bytes"
	"iter"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// difference says how much two values differ. That of a whole is the highest
// among its parts.
type difference uint8

const (
	same     difference = iota
	cosmetic            // Only times that were set, or the messages of conditions, differ.
	material
)

func materialUnless(equal bool) difference {
	if equal {
		return same
	}
	return material
}

// compare walks two versions of a typed or unstructured value, and writes to
// neither. inConditions says that they are a list of conditions, or one item of it.
func compare(a, b reflect.Value, inConditions bool) difference {
	if !a.IsValid() || !b.IsValid() {
		return materialUnless(a.IsValid() == b.IsValid())
	}
	if a.Type() != b.Type() {
		return material
	}
	switch a.Kind() { //nolint:exhaustive // the other kinds that JSON can hold are comparable
	case reflect.Pointer, reflect.Interface:
		return compare(a.Elem(), b.Elem(), inConditions)
	case reflect.String:
		return compareText(a.String(), b.String())
	case reflect.Slice, reflect.Array:
		return compareItems(a, b, inConditions)
	case reflect.Struct:
		if layoutOf(a.Type()).opaque {
			return compareOpaque(a, b)
		}
		return compareFields(a, b, inConditions)
	case reflect.Map:
		return compareFields(a, b, inConditions)
	default:
		return materialUnless(a.Comparable() && a.Equal(b))
	}
}

func compareItems(a, b reflect.Value, inConditions bool) difference {
	switch {
	case a.Len() != b.Len():
		return material
	case a.Kind() == reflect.Slice && a.Type().Elem().Kind() == reflect.Uint8:
		return materialUnless(bytes.Equal(a.Bytes(), b.Bytes()))
	}
	highest := same
	for i := 0; i < a.Len() && highest < material; i++ {
		highest = max(highest, compare(a.Index(i), b.Index(i), inConditions))
	}
	return highest
}

func compareFields(a, b reflect.Value, isCondition bool) difference {
	highest := same
	for name, pair := range pairedFields(a, b) {
		d := compare(pair.before, pair.after, name == "conditions")
		if isCondition && name == "message" {
			d = min(d, cosmetic)
		}
		if highest = max(highest, d); highest == material {
			break
		}
	}
	return highest
}

// compareText knows that an unstructured object holds its times as text.
func compareText(a, b string) difference {
	if a == b {
		return same
	}
	before, errBefore := time.Parse(time.RFC3339, a)
	after, errAfter := time.Parse(time.RFC3339, b)
	if errBefore != nil || errAfter != nil {
		return material
	}
	return max(cosmetic, compareTimes(before, after))
}

// compareTimes counts a time that appears or goes as material, since that is
// how a status says that something has started or ended.
func compareTimes(a, b time.Time) difference {
	switch {
	case a.Equal(b):
		return same
	case a.IsZero() || b.IsZero():
		return material
	}
	return cosmetic
}

// compareOpaque compares structs that write their own JSON.
func compareOpaque(a, b reflect.Value) difference {
	if !a.CanInterface() {
		return material
	}
	switch before := a.Interface().(type) {
	case time.Time:
		return compareTimes(before, b.Interface().(time.Time))
	case metav1.Time:
		return compareTimes(before.Time, b.Interface().(metav1.Time).Time)
	case metav1.MicroTime:
		return compareTimes(before.Time, b.Interface().(metav1.MicroTime).Time)
	case resource.Quantity:
		// A Quantity caches its text when it is printed, which is no change.
		return materialUnless(before.Cmp(b.Interface().(resource.Quantity)) == 0)
	default:
		return materialUnless(reflect.DeepEqual(before, b.Interface()))
	}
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

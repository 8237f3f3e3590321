// Package compare compares API objects that other goroutines are reading.
package compare

import (
	"bytes"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
)

// maxDepth is the deepest nesting that the JSON decoder accepts. Anything deeper
// is taken for a cycle, which only a transform can have made.
const maxDepth = 10_000

var (
	quantityType = reflect.TypeFor[resource.Quantity]()
	// quantityText is a string up to apimachinery v0.37, and a struct from v0.38.
	quantityText, _ = quantityType.FieldByName("s")
)

// Equal is [reflect.DeepEqual], except that it does not read the text that a
// Quantity keeps of itself. Quantity.String writes that text, so reading it
// would race with a worker that prints a cached object. Cyclic values are equal
// only where they are the same memory.
func Equal(a, b any) bool { return EqualValues(reflect.ValueOf(a), reflect.ValueOf(b)) }

// EqualValues is [Equal] for parts of objects. To make an interface of such a part
// would copy it, and so read the text of any Quantity in it.
func EqualValues(a, b reflect.Value) bool { return equalDynamic(a, b, 0) }

// equalDynamic compares what two interfaces hold.
func equalDynamic(a, b reflect.Value, depth int) bool {
	if !a.IsValid() || !b.IsValid() {
		return a.IsValid() == b.IsValid()
	}
	return a.Type() == b.Type() && equal(a, b, depth)
}

// equal compares two values of one type.
func equal(a, b reflect.Value, depth int) bool {
	switch a.Kind() { //nolint:exhaustive // the other kinds have no parts
	case reflect.Struct:
		isQuantity := a.Type() == quantityType
		for i := range a.NumField() {
			isText := isQuantity && slices.Contains(quantityText.Index, i)
			if !isText && !equal(a.Field(i), b.Field(i), depth) {
				return false
			}
		}
		return true
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		if a.Kind() != reflect.Pointer && a.Len() != b.Len() {
			return false
		}
		return a.Pointer() == b.Pointer() || depth < maxDepth && equalContents(a, b, depth+1)
	case reflect.Array:
		return equalContents(a, b, depth)
	case reflect.Interface:
		return equalDynamic(a.Elem(), b.Elem(), depth)
	case reflect.Func:
		return a.IsNil() && b.IsNil()
	case reflect.String:
		return a.String() == b.String()
	}
	return a.Equal(b)
}

// equalContents compares two pointers, or two collections of one length.
func equalContents(a, b reflect.Value, depth int) bool {
	switch kind := a.Kind(); {
	case kind == reflect.Pointer:
		return equal(a.Elem(), b.Elem(), depth)
	case kind == reflect.Map:
		for entries := a.MapRange(); entries.Next(); {
			if other := b.MapIndex(entries.Key()); !other.IsValid() || !equal(entries.Value(), other, depth) {
				return false
			}
		}
	case kind == reflect.Slice && a.Type().Elem().Kind() == reflect.Uint8:
		return bytes.Equal(a.Bytes(), b.Bytes())
	default:
		for i := range a.Len() {
			if !equal(a.Index(i), b.Index(i), depth) {
				return false
			}
		}
	}
	return true
}

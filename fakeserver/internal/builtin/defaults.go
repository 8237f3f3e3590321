// Package builtin has what Kubernetes does to objects of its own kinds, on their
// Go types: it sets their defaults, fills in what the server assigns, validates
// them, and reports workloads ready. The values are those of Kubernetes 1.34.
package builtin

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// SetDefaults sets the defaults of an object and of every struct inside it.
func SetDefaults(object runtime.Object) { walk(reflect.ValueOf(object)) }

// walk sets a struct's defaults before those of its fields, which may be new.
func walk(v reflect.Value) {
	switch v.Kind() { //nolint:exhaustive // no other kind holds a struct with defaults
	case reflect.Pointer:
		walk(v.Elem())
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Struct {
			for i := range v.Len() {
				walk(v.Index(i))
			}
		}
	case reflect.Map:
		roundQuantities(v.Interface())
	case reflect.Struct:
		part := v.Addr().Interface()
		if _, ok := part.(*metav1.ObjectMeta); ok {
			return
		}
		defaultPodPart(part)
		defaultVolume(part)
		defaultWorkload(part)
		defaultCore(part)
		defaultOther(part)
		for i := range v.NumField() {
			if field := v.Field(i); field.CanSet() {
				walk(field)
			}
		}
	}
}

// fill sets a field that has its zero value.
func fill[T comparable](field *T, value T) {
	var zero T
	if *field == zero {
		*field = value
	}
}

// fillPointer sets a field that is nil, and returns what it then points to.
func fillPointer[T any](field **T, value T) *T {
	if *field == nil {
		*field = &value
	}
	return *field
}

// fillMap adds the entries that a map lacks.
func fillMap[M ~map[K]V, K comparable, V any](field *M, entries M) {
	for key, value := range entries {
		if *field == nil {
			*field = M{}
		}
		if _, ok := (*field)[key]; !ok {
			(*field)[key] = value
		}
	}
}

// Package nilcheck finds the nil that hides inside an interface.
package nilcheck

import "reflect"

// IsNil reports whether value is nil, or an interface that holds a nil pointer.
func IsNil[T any](value T) bool {
	v := reflect.ValueOf(value)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

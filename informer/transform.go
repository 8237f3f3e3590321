package informer

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/cache"
)

// Chain returns a transform that applies each of transforms in order, and
// stops at the first error. Nil entries are skipped.
func Chain(transforms ...cache.TransformFunc) cache.TransformFunc {
	transforms = slices.DeleteFunc(slices.Clone(transforms), func(t cache.TransformFunc) bool { return t == nil })
	return func(obj any) (any, error) {
		for _, transform := range transforms {
			var err error
			if obj, err = transform(obj); err != nil {
				return nil, err
			}
		}
		return obj, nil
	}
}

// StripManagedFields is a [cache.TransformFunc] that drops
// metadata.managedFields, which few controllers read. It writes only to an
// object that has them, and passes anything else through.
//
// An Update with a stripped object leaves the server's managedFields as they
// are. The Extract functions of the apply configurations do need them.
func StripManagedFields(obj any) (any, error) {
	switch obj := obj.(type) {
	case *unstructured.Unstructured:
		// Its GetManagedFields would convert every entry first.
		if _, found, _ := unstructured.NestedFieldNoCopy(obj.Object, "metadata", "managedFields"); found {
			obj.SetManagedFields(nil)
		}
	case metav1.Object:
		if obj.GetManagedFields() != nil {
			obj.SetManagedFields(nil)
		}
	}
	return obj, nil
}

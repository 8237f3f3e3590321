package informer

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer/internal/compact"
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

// Compact returns a transform after which nothing may write to the object: it
// must come last in a [Chain], and code that changes a cached object without a
// DeepCopy will then corrupt other objects too, not only that one.
//
// The transform returns a deeply equal copy of its argument, in which strings,
// slices, maps and pointers are shared with equal ones in earlier objects. The
// Pods of one workload then hold one copy of their containers between them. It
// never writes to its argument or to anything that it has shared.
//
// A Quantity writes to itself when it is printed. So no pointer or slice is
// shared through which a reader could reach one in place, or any other struct
// with unexported fields but a time.Time.
//
// Each call to Compact makes a table of about 1 MiB, which keeps at most about
// 16 MiB of values alive. One transform can serve any number of informers.
//
// Outside a [Factory], client-go may run a chain twice on one object. The
// transforms before this one must then not write the second time, as
// [StripManagedFields] does not.
func Compact() cache.TransformFunc {
	compactor := compact.New()
	return func(obj any) (any, error) { return compactor.Copy(obj), nil }
}

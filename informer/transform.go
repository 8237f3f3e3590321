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
	transforms = withoutNil(transforms)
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

// chainCompactingLast is [Chain] for transforms that come from different settings,
// so that none can know whether it is the last. If one ends in [Compact], the
// next gets a copy that it may write to, and the end result is compacted.
func chainCompactingLast(transforms ...cache.TransformFunc) cache.TransformFunc {
	transforms = withoutNil(transforms)
	if len(transforms) < 2 {
		return Chain(transforms...)
	}
	return func(obj any) (any, error) {
		var due *compact.Compactor
		for i, transform := range transforms {
			result, by, err := compact.Observe(transform, obj)
			switch obj = result; {
			case err != nil:
				return nil, err
			case by != nil && i == len(transforms)-1:
				return obj, nil
			case by != nil:
				obj, due = compact.Unshare(obj), by
			}
		}
		if due != nil {
			obj = due.Copy(obj)
		}
		return obj, nil
	}
}

func withoutNil(transforms []cache.TransformFunc) []cache.TransformFunc {
	return slices.DeleteFunc(slices.Clone(transforms), func(t cache.TransformFunc) bool { return t == nil })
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
// 16 MiB of values alive, and none of more than 256 KiB. One transform can serve
// any number of informers.
//
// In a [Factory] it may also end a kind's own transform, or a generated factory's.
// The transforms that follow then get a private copy, which is compacted again.
// That doubles the cost, so prefer the end of [Options.Transform].
//
// Outside a [Factory], client-go may run a chain twice on one object. The
// transforms before this one must then not write the second time, as
// [StripManagedFields] does not.
func Compact() cache.TransformFunc {
	compactor := compact.New()
	return func(obj any) (any, error) { return compactor.Copy(obj), nil }
}

package typemeta

import (
	"errors"
	"fmt"
	"reflect"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// Filler finds the kinds of objects. It is safe for concurrent use.
//
// A Go type that the scheme has under one kind gets that kind, whatever the
// object held. A type with several must already hold one of them; internal
// versions do not count. Unstructured and metadata-only objects keep their
// kind, and must have one. Anything else, nil included, is an error.
type Filler struct {
	scheme *runtime.Scheme
	types  sync.Map // a *goType for each reflect.Type that has been met
	logged sync.Map // the types that Transform has complained of
}

// New returns a Filler for the types in scheme. A type may be registered
// later, as long as all its kinds are before the Filler first sees it.
func New(scheme *runtime.Scheme) *Filler { return &Filler{scheme: scheme} }

// GVK returns the kind of obj. It never writes to obj.
func (f *Filler) GVK(obj runtime.Object) (schema.GroupVersionKind, error) {
	_, missing, err := f.inspect(obj)
	switch {
	case err != nil:
		return schema.GroupVersionKind{}, err
	case missing != nil:
		return missing.gvk, nil
	}
	return obj.GetObjectKind().GroupVersionKind(), nil
}

// Fill sets the kind of obj in place, and for a list that of each item too. It
// fills what it can, and writes nothing to an object that is already right.
// Objects from a lister or a handler are shared: use [Filled] for those.
func (f *Filler) Fill(obj runtime.Object) error {
	return f.eachWrong(obj, func(obj runtime.Object, k *kind) { k.writeTo(obj.GetObjectKind()) })
}

// Filled returns obj itself if its kind is right, and otherwise a deep copy
// with the kind set. It never writes to obj. On error it returns the zero T.
func Filled[T runtime.Object](f *Filler, obj T) (T, error) {
	var zero T
	right := true
	if err := f.eachWrong(obj, func(runtime.Object, *kind) { right = false }); err != nil {
		return zero, err
	}
	if right {
		return obj, nil
	}
	filled, ok := obj.DeepCopyObject().(T)
	if !ok {
		return zero, fmt.Errorf("typemeta: copy %T: its DeepCopyObject returns another type", obj)
	}
	if err := f.Fill(filled); err != nil {
		return zero, err
	}
	return filled, nil
}

// Transform is a [cache.TransformFunc] that fills each object before it enters
// the cache. An error would stall the informer, so it returns none: it passes
// on what it cannot fill, and logs that once for each type.
func (f *Filler) Transform(obj any) (any, error) {
	var err error
	switch obj := obj.(type) {
	case cache.DeletedFinalStateUnknown:
		// Its object was in the cache, so it is filled already, and shared.
	case runtime.Object:
		err = f.Fill(obj)
	default:
		err = fmt.Errorf("typemeta: find kind of %T: it is not a runtime.Object", obj)
	}
	if err != nil {
		if _, logged := f.logged.LoadOrStore(reflect.TypeOf(obj), struct{}{}); !logged {
			klog.Background().Error(err, "Objects of this type are cached without their kind")
		}
	}
	return obj, nil
}

// inspect returns the type of obj, and the kind that it lacks, if any.
func (f *Filler) inspect(obj runtime.Object) (t *goType, missing *kind, err error) {
	if t, err = f.typeOf(obj); err == nil {
		missing, err = t.wanted(obj.GetObjectKind())
	}
	if err != nil {
		err = fmt.Errorf("typemeta: find kind of %T: %w", obj, err)
	}
	return t, missing, err
}

// eachWrong calls found for obj, and for each item in it, that lacks its kind.
func (f *Filler) eachWrong(obj runtime.Object, found func(runtime.Object, *kind)) error {
	t, missing, err := f.inspect(obj)
	if missing != nil {
		found(obj, missing)
	}
	if t != nil && t.isList {
		return errors.Join(err, f.eachWrongItem(obj, found))
	}
	return err
}

func (f *Filler) eachWrongItem(list runtime.Object, found func(runtime.Object, *kind)) error {
	var first error
	index := -1
	err := meta.EachListItem(list, func(item runtime.Object) error {
		index++
		if _, encoded := item.(*runtime.Unknown); encoded || item == nil {
			return nil // raw bytes hold their own kind
		}
		if err := f.eachWrong(item, found); err != nil && first == nil {
			first = fmt.Errorf("%w (item %d of %T)", err, index, list)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("typemeta: read items of %T: %w", list, err)
	}
	return first
}

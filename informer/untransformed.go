package informer

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/ctrlsync/ctrlsync/internal/compare"
)

type object interface {
	runtime.Object
	metav1.Object
}

// origin is the way in which an object arrived.
type origin int

const (
	fromEvent  origin = iota
	fromList          // a transform's error fails the whole list
	fromStream        // one of the initial events of a WatchList
)

// untransformed marks an object that has not been transformed yet.
//
// Under WatchList, client-go hands a transform its own output a second time.
// By then Compact has shared that object's memory, and an earlier transform in
// the chain would write to it. So the source wraps each object, and transforms
// only what it unwraps.
type untransformed struct {
	object
	origin origin
}

// DeepCopyObject keeps the mark.
func (u *untransformed) DeepCopyObject() runtime.Object {
	return &untransformed{u.object.DeepCopyObject().(object), u.origin}
}

// transformedEarly carries a transform's result while the rest of its list is
// read. The result may be of any type, so the metadata that client-go's keys and
// shard selectors need is kept beside it. A whole ObjectMeta for each object would
// add to the very peak that pages are meant to lower.
type transformedEarly struct {
	namespace, name string
	uid             types.UID
	result          any
	err             error
}

// GetObjectMeta is how meta.Accessor reads the metadata.
func (e *transformedEarly) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: e.namespace, Name: e.name, UID: e.uid}
}

func (*transformedEarly) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject shares the result, which may have no way to be copied.
func (e *transformedEarly) DeepCopyObject() runtime.Object { return ptr.To(*e) }

func (s *source) transformEarly(obj object) *transformedEarly {
	early := &transformedEarly{namespace: obj.GetNamespace(), name: obj.GetName(), uid: obj.GetUID()}
	early.result, early.err = s.transform(obj, fromList)
	return early
}

// unwrap is the one transform that client-go's informer knows of.
func (s *source) unwrap(obj any) (result any, err error) {
	from := fromList
	switch wrapped := obj.(type) {
	case *untransformed:
		from = wrapped.origin
		result, err = s.transform(wrapped.object, from)
	case *transformedEarly:
		result, err = wrapped.result, wrapped.err
	default:
		return obj, nil
	}
	if err != nil && from == fromList {
		s.note(context.Background(), func(state *sourceState) { state.transformErr = err })
	}
	return result, err
}

// transform returns what the cache is to hold for obj. In a relist that is the
// cached object if nothing changed, so that the heap never holds two of each.
func (s *source) transform(obj object, from origin) (any, error) {
	if s.id.form.isMetadata() {
		obj.GetObjectKind().SetGroupVersionKind(s.id.gvk)
	}
	result, err := s.chain(obj)
	if err != nil {
		return nil, fmt.Errorf("cannot transform %s: %w", cache.MetaObjectToName(obj), err)
	}
	if from != fromEvent {
		// Equal versions would prove nothing: a CRD's new default changes an object
		// without one, and a transform may depend on more than its argument.
		if cached, found, _ := s.store.GetByKey(cache.MetaObjectToName(obj).String()); found && compare.Equal(cached, result) {
			return cached, nil
		}
	}
	return result, nil
}

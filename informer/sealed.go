package informer

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

type object interface {
	runtime.Object
	metav1.Object
}

// sealed marks an object that has not been transformed yet.
//
// Under WatchList, client-go hands a transform its own output a second time.
// By then Compact has shared that object's memory, and an earlier transform in
// the chain would write to it. So the source seals each object, and the
// informer transforms only what it unseals.
type sealed struct {
	object
	listed bool // it came in a list, not an event
}

// DeepCopyObject keeps the seal.
func (s *sealed) DeepCopyObject() runtime.Object { return seal(s.object.DeepCopyObject(), s.listed) }

// seal leaves a value without metadata alone, for the reflector to reject.
func seal(obj runtime.Object, listed bool) runtime.Object {
	if obj, ok := obj.(object); ok {
		return &sealed{obj, listed}
	}
	return obj
}

func sealList(list runtime.Object) (runtime.Object, error) {
	page, err := meta.ListAccessor(list)
	if err != nil {
		return nil, fmt.Errorf("read %T: %w", list, err)
	}
	// Items are copied out so that one cached object does not pin the whole list.
	items, err := meta.ExtractListWithAlloc(list)
	if err != nil {
		return nil, fmt.Errorf("read %T: %w", list, err)
	}
	for i, item := range items {
		items[i] = seal(item, true)
	}
	return &metainternalversion.List{
		ListMeta: metav1.ListMeta{ResourceVersion: page.GetResourceVersion(), Continue: page.GetContinue()},
		Items:    items,
	}, nil
}

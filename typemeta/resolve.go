package typemeta

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1beta1 "k8s.io/apimachinery/pkg/apis/meta/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
)

// kind keeps both spellings, so that all the objects in a cache share one
// apiVersion string. SetGroupVersionKind would allocate one for each.
type kind struct {
	gvk      schema.GroupVersionKind
	typeMeta metav1.TypeMeta
}

func newKind(gvk schema.GroupVersionKind) kind {
	k := kind{gvk: gvk}
	k.typeMeta.SetGroupVersionKind(gvk)
	return k
}

func (k *kind) isHeldBy(holder schema.ObjectKind) bool {
	if typeMeta, ok := holder.(*metav1.TypeMeta); ok {
		return *typeMeta == k.typeMeta
	}
	return holder.GroupVersionKind() == k.gvk
}

func (k *kind) writeTo(holder schema.ObjectKind) {
	if typeMeta, ok := holder.(*metav1.TypeMeta); ok {
		*typeMeta = k.typeMeta
		return
	}
	holder.SetGroupVersionKind(k.gvk)
}

// goType is what is known about all objects of one Go type.
type goType struct {
	kinds  []kind // empty for a type that can hold any kind
	isList bool
}

// wanted returns the kind to give the holder, or nil if it is right already.
func (t *goType) wanted(holder schema.ObjectKind) (*kind, error) {
	for i := range t.kinds {
		if t.kinds[i].isHeldBy(holder) {
			return nil, nil
		}
	}
	switch len(t.kinds) {
	case 0:
		if gvk := holder.GroupVersionKind(); gvk.Kind == "" || gvk.Version == "" {
			return nil, errors.New("its type can hold any kind, and its apiVersion or kind is not set")
		}
		return nil, nil
	case 1:
		return &t.kinds[0], nil
	}
	names := make([]string, len(t.kinds))
	for i, k := range t.kinds {
		names[i] = k.typeMeta.APIVersion + " " + k.typeMeta.Kind
	}
	slices.Sort(names)
	return nil, fmt.Errorf("its type is registered as %s; set one of them on the object", strings.Join(names, " and "))
}

func (f *Filler) typeOf(obj runtime.Object) (*goType, error) {
	if nilcheck.IsNil(obj) {
		return nil, errors.New("the object is nil")
	}
	if t, ok := f.types.Load(reflect.TypeOf(obj)); ok {
		return t.(*goType), nil
	}
	return f.learn(obj)
}

// learn remembers no failure, so that a type can still be registered later.
func (f *Filler) learn(obj runtime.Object) (*goType, error) {
	kinds, err := f.kindsOf(obj)
	if err != nil {
		return nil, err
	}
	// What has a name is no list, even with a field called Items.
	_, named := obj.(metav1.Object)
	t := &goType{kinds: kinds, isList: !named && meta.IsListType(obj)}
	f.types.Store(reflect.TypeOf(obj), t)
	return t, nil
}

func (f *Filler) kindsOf(obj runtime.Object) ([]kind, error) {
	switch obj.(type) {
	case runtime.Unstructured, *runtime.Unknown,
		*metav1.PartialObjectMetadata, *metav1.PartialObjectMetadataList, *metav1beta1.PartialObjectMetadataList:
		return nil, nil
	}
	if f.scheme == nil {
		return nil, errors.New("the Filler has no scheme; pass one to New")
	}
	gvks, _, err := f.scheme.ObjectKinds(obj)
	if err != nil {
		return nil, err
	}
	var kinds []kind
	for _, gvk := range gvks {
		if gvk.Version != runtime.APIVersionInternal {
			kinds = append(kinds, newKind(gvk))
		}
	}
	if len(kinds) == 0 {
		return nil, errors.New("its type is registered only in an internal version")
	}
	return kinds, nil
}

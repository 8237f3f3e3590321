package fakeserver

import (
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clienttesting "k8s.io/client-go/testing"
)

// tracker is a clientset's ObjectTracker, with the two things that its
// interface does not offer and that reflection must find: the plain tracker
// inside a field-managed one, and the kinds of its scheme.
type tracker struct {
	// plain stores objects exactly as given.
	plain clienttesting.ObjectTracker
	// fieldManaged is the struct that NewClientset wraps around plain. For other
	// fakes it is the zero Value.
	fieldManaged reflect.Value
}

const embeddedTracker = "ObjectTracker"

func inspect(objects clienttesting.ObjectTracker) tracker {
	outer := reflect.ValueOf(objects)
	if inner := fieldOf(outer, embeddedTracker); inner.IsValid() && fieldOf(outer, "typeConverter").IsValid() {
		return tracker{plain: inner.Interface().(clienttesting.ObjectTracker), fieldManaged: outer.Elem()}
	}
	return tracker{plain: objects}
}

// fieldOf returns a field of the struct that v leads to, or the zero Value.
func fieldOf(v reflect.Value, name string) reflect.Value {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if v.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	return v.FieldByName(name)
}

// kinds returns the kinds that the tracker can list, under the resources where
// its Add files them. A list needs the kind, and no request but a list names it.
func (t tracker) kinds() map[schema.GroupVersionResource]schema.GroupVersionKind {
	known := fieldOf(fieldOf(reflect.ValueOf(t.plain), "scheme"), "gvkToType")
	if known.Kind() != reflect.Map {
		return nil
	}
	kinds := map[schema.GroupVersionResource]schema.GroupVersionKind{}
	for _, key := range known.MapKeys() {
		if item, isList := strings.CutSuffix(fieldOf(key, "Kind").String(), "List"); isList && item != "" {
			kind := schema.GroupVersionKind{Group: fieldOf(key, "Group").String(), Version: fieldOf(key, "Version").String(), Kind: item}
			gvr, _ := meta.UnsafeGuessKindToResource(kind)
			kinds[gvr] = kind
		}
	}
	return kinds
}

func (t tracker) list(gvr schema.GroupVersionResource, kind schema.GroupVersionKind) ([]runtime.Object, error) {
	list, err := t.plain.List(gvr, kind, "")
	if err != nil {
		return nil, err
	}
	return meta.ExtractList(list)
}

// newList returns an empty list for a kind. No object is of the empty resource.
func (t tracker) newList(kind schema.GroupVersionKind) (runtime.Object, error) {
	return t.plain.List(schema.GroupVersionResource{}, kind, "")
}

// typeOf returns the Go type that the clientset has for a kind. Only the
// dynamic fake serves kinds that its scheme lacks.
func (t tracker) typeOf(kind schema.GroupVersionKind) reflect.Type {
	if list, err := t.newList(kind); err == nil {
		if items := fieldOf(reflect.ValueOf(list), "Items"); items.Kind() == reflect.Slice {
			if item := items.Type().Elem(); reflect.PointerTo(item).Implements(reflect.TypeFor[runtime.Object]()) {
				return item
			}
		}
	}
	return reflect.TypeFor[unstructured.Unstructured]()
}

package change

import (
	"cmp"
	"encoding/json"
	"reflect"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// The functions here read fields by JSON name from typed and unstructured
// objects alike. Converting each object to unstructured would cost far more.

// layouts caches the *layout of each reflect.Type.
var layouts sync.Map

// layout describes a struct type as JSON sees it.
type layout struct {
	byName map[string][]int // byName gives each field's index, through inlined structs.
	opaque bool             // opaque says that byName leaves out some of what the type stores.
}

// contentOf returns the struct or map that holds the fields of obj.
func contentOf(obj metav1.Object) reflect.Value {
	if u, ok := obj.(runtime.Unstructured); ok {
		return reflect.ValueOf(u.UnstructuredContent())
	}
	return indirect(reflect.ValueOf(obj))
}

// field returns the zero Value if v has no such field. An unset pointer reads
// as the zero of its type, so that the fields below it can still be found.
func field(v reflect.Value, name string) reflect.Value {
	if v.Kind() == reflect.Map && v.Type().Key() == reflect.TypeFor[string]() {
		return indirect(v.MapIndex(reflect.ValueOf(name)))
	}
	if v.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	index, ok := layoutOf(v.Type()).byName[name]
	if !ok {
		return reflect.Value{}
	}
	for _, i := range index {
		v = indirect(v.Field(i))
	}
	return v
}

func layoutOf(t reflect.Type) *layout {
	known, ok := layouts.Load(t)
	if !ok {
		known, _ = layouts.LoadOrStore(t, newLayout(t))
	}
	return known.(*layout)
}

// newLayout names an untagged field by its Go name, with a lower-case initial.
func newLayout(t reflect.Type) *layout {
	l := &layout{byName: map[string][]int{}}
	for i := range t.NumField() {
		f := t.Field(i)
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		inner := indirect(reflect.Zero(f.Type))
		switch {
		case f.Type == reflect.TypeFor[metav1.ObjectMeta]():
			l.byName[cmp.Or(name, "metadata")] = f.Index
		case f.Anonymous && name == "" && inner.Kind() == reflect.Struct:
			inlined := newLayout(inner.Type())
			l.opaque = l.opaque || inlined.opaque
			for name, index := range inlined.byName {
				if _, shadowed := l.byName[name]; !shadowed {
					l.byName[name] = append([]int{i}, index...)
				}
			}
		case f.IsExported() && name != "-":
			l.byName[cmp.Or(name, strings.ToLower(f.Name[:1])+f.Name[1:])] = f.Index
		default:
			// A type such as runtime.RawExtension hides its content from JSON's
			// rules and writes it by a method of its own.
			l.opaque = l.opaque || reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]())
		}
	}
	return l
}

func indirect(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		if v.Kind() == reflect.Pointer && v.IsNil() {
			v = reflect.Zero(v.Type().Elem())
		} else {
			v = v.Elem()
		}
	}
	return v
}

func stringOf(v reflect.Value) string {
	if v.Kind() != reflect.String {
		return ""
	}
	return v.String()
}

// intOf reads every form that JSON decoders give a number; anything else is zero.
func intOf(v reflect.Value) int64 {
	switch {
	case v.CanInt():
		return v.Int()
	case v.CanUint():
		return int64(v.Uint())
	case v.CanFloat():
		return int64(v.Float())
	}
	if text := stringOf(v); text != "" {
		if n, err := json.Number(text).Int64(); err == nil {
			return n
		}
	}
	return 0
}

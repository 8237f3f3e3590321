package seen

import (
	"cmp"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/queue/internal/change"
)

// Kind is what is known of the objects in a cache. The zero value knows nothing.
type Kind struct {
	Name   string
	goName string // A Go type need not have the name of its kind.
}

// NewKind is given "" for a name that is not known.
func NewKind(name string, goType reflect.Type) Kind {
	goName := change.KindOfType(goType)
	return Kind{Name: cmp.Or(name, goName), goName: goName}
}

// MayInclude is false only if obj is surely of another kind. Its form and its version
// may differ from the cache's.
func (k Kind) MayInclude(obj metav1.Object) bool {
	name, goName := change.KindOf(obj), change.KindOfType(reflect.TypeOf(obj))
	// The scale subresource answers with a Scale that has its object's name and version.
	return k.Name == "" || name == "" || name == k.Name || name == "Scale" || goName != "" && goName == k.goName
}

// KindOfInformer returns the kind that one of client-go's informers was made for, if
// that can be told. It serves while the cache is still empty. client-go has
// no getter for it, so it is read from a private field, through any wrappers.
func KindOfInformer(inf cache.SharedInformer) Kind {
	v := reflect.ValueOf(inf)
	for v.Kind() == reflect.Interface || v.Kind() == reflect.Pointer || v.Kind() == reflect.Struct {
		if v.Kind() != reflect.Struct {
			v = v.Elem()
		} else if example := v.FieldByName("objectType"); example.Kind() == reflect.Interface && !example.IsNil() {
			return NewKind("", example.Elem().Type())
		} else {
			v = v.FieldByName("SharedIndexInformer")
		}
	}
	return Kind{}
}

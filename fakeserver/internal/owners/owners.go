// Package owners works out which manager owns each field of an object, with the
// field manager that the API server uses.
//
// It must name no type of structured-merge-diff, whose import path differs among
// the releases of client-go. So it gives the field manager no fields to ignore,
// and callers must leave those unchanged in each write.
package owners

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/crd"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/kinds"
)

// Writer is a manager that writes to an object of a Complete kind, or to one of
// its subresources. Its methods take a nil old for a creation, and change none
// of their arguments.
type Writer struct {
	Kind        *kinds.Kind
	Subresource string
	Manager     string
}

// Update returns the managedFields of an object that replaces old.
func (w Writer) Update(old, updated map[string]any) ([]metav1.ManagedFieldsEntry, error) {
	manager, live, err := w.begin(old)
	if err != nil {
		return nil, err
	}
	// The field manager writes to the metadata of the object that it is given.
	content := maps.Clone(updated)
	content["metadata"] = maps.Clone(updated["metadata"].(map[string]any))
	result, err := manager.Update(live, &unstructured.Unstructured{Object: content}, w.Manager)
	if err != nil {
		// The object does not fit its schema, which is for validation to report.
		return live.GetManagedFields(), nil
	}
	return result.(metav1.Object).GetManagedFields(), nil
}

// Apply returns old with a configuration applied to it.
func (w Writer) Apply(old, config map[string]any, force bool) (map[string]any, error) {
	manager, live, err := w.begin(old)
	if err != nil {
		return nil, err
	}
	result, err := manager.Apply(live.DeepCopy(), &unstructured.Unstructured{Object: runtime.DeepCopyJSON(config)}, w.Manager, force)
	if err != nil {
		return nil, err
	}
	return result.(*unstructured.Unstructured).Object, nil
}

// OfScale returns what turns the managedFields of an object into those of its
// Scale, and back.
func OfScale(kind *kinds.Kind, entries []metav1.ManagedFieldsEntry) *managedfields.ScaleHandler {
	names, version, paths := crd.FieldsIn(kind.Scale.SpecReplicasPath), kind.Resource.GroupVersion().String(), managedfields.ResourcePathMappings{}
	replicas := slices.Grow(paths[version], len(names))[:len(names)] // This is make, for a type with no name here.
	for i := range names {
		replicas[i].FieldName = &names[i]
	}
	paths[version] = replicas
	for _, entry := range entries {
		paths[entry.APIVersion] = replicas
	}
	return managedfields.NewScaleHandler(entries, kind.Resource.GroupVersion(), paths)
}

func (w Writer) begin(old map[string]any) (*managedfields.FieldManager, *unstructured.Unstructured, error) {
	kind, objects := w.Kind.GroupVersionKind(), plainObjects{w.Kind}
	live := runtime.Object(&unstructured.Unstructured{Object: old})
	if old == nil {
		var err error
		if live, err = objects.New(kind); err != nil {
			return nil, nil, err
		}
	}
	newManager := managedfields.NewDefaultFieldManager
	if w.Kind.Custom {
		newManager = managedfields.NewDefaultCRDFieldManager
	}
	manager, err := newManager(w.types(), objects, objects, objects, kind, kind.GroupVersion(), w.Subresource, nil)
	return manager, live.(*unstructured.Unstructured), err
}

var builtInTypes = sync.OnceValue(func() managedfields.TypeConverter { return applyconfigurations.NewTypeConverter(scheme.Scheme) })

func (w Writer) types() managedfields.TypeConverter {
	switch {
	case w.Kind.Schema != nil:
		return w.Kind.Schema.Types()
	case w.Kind.Unstructured(), w.Subresource == "scale": // client-go has no schema for those.
		return managedfields.NewDeducedTypeConverter()
	}
	return builtInTypes()
}

// plainObjects is the scheme that a field manager needs. It converts nothing, so
// a field that was written in another version is taken to have the same path.
type plainObjects struct{ kind *kinds.Kind }

// New returns an object with the fields that its Go type never omits.
func (p plainObjects) New(schema.GroupVersionKind) (runtime.Object, error) {
	empty := runtime.Object(&unstructured.Unstructured{Object: map[string]any{}})
	if !p.kind.Unstructured() {
		empty = reflect.New(p.kind.GoType).Interface().(runtime.Object)
	}
	content, err := p.kind.Encode(empty)
	return &unstructured.Unstructured{Object: content}, err
}

func (plainObjects) Default(runtime.Object) {}

func (plainObjects) ConvertToVersion(in runtime.Object, _ runtime.GroupVersioner) (runtime.Object, error) {
	return in, nil
}

func (plainObjects) Convert(_, _, _ any) error { return errors.ErrUnsupported }

func (plainObjects) ConvertFieldLabel(schema.GroupVersionKind, string, string) (string, string, error) {
	return "", "", errors.ErrUnsupported
}

package fakeserver

import (
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clienttesting "k8s.io/client-go/testing"
)

// ownersAfter returns the managedFields of an update, as the field manager of a
// NewClientset works them out. Only that one knows the clientset's types.
func (f *fakeResource) ownersAfter(req *request, old, updated *object) ([]metav1.ManagedFieldsEntry, error) {
	result, err := f.runFieldManager(req, old, func(managed clienttesting.ObjectTracker) error {
		body := forFieldManager(req, updated)
		if old == nil {
			return managed.Create(f.gvr, body, updated.GetNamespace(), metav1.CreateOptions{FieldManager: req.Manager})
		}
		return managed.Update(f.gvr, body, updated.GetNamespace(), metav1.UpdateOptions{FieldManager: req.Manager})
	})
	if err != nil {
		return nil, err
	}
	return result.(metav1.Object).GetManagedFields(), nil
}

func (f *fakeResource) apply(req *request, old *object, config *draft) (*draft, error) {
	result, err := f.runFieldManager(req, old, func(managed clienttesting.ObjectTracker) error {
		return managed.Apply(f.gvr, &config.Unstructured, config.GetNamespace(), metav1.PatchOptions{FieldManager: req.Manager, Force: &req.Force})
	})
	if err != nil {
		return nil, err
	}
	return draftOf(config.kind, result)
}

// runFieldManager returns what write would store. It gives write a copy of the
// field-managed tracker that has only old inside, so nothing is stored yet.
func (f *fakeResource) runFieldManager(req *request, old *object, write func(clienttesting.ObjectTracker) error) (runtime.Object, error) {
	scratch := &scratchTracker{}
	if old != nil {
		scratch.object = forFieldManager(req, old)
	}
	managed := reflect.New(f.tracker.fieldManaged.Type())
	managed.Elem().Set(f.tracker.fieldManaged)
	managed.Elem().FieldByName(embeddedTracker).Set(reflect.ValueOf(scratch))
	if err := write(managed.Interface().(clienttesting.ObjectTracker)); err != nil {
		return nil, err
	}
	swapSubresource(scratch.object.(metav1.Object), req.Subresource)
	return scratch.object, nil
}

func forFieldManager(req *request, o *object) runtime.Object {
	typed := o.reply()
	typed.GetObjectKind().SetGroupVersionKind(o.kind.GroupVersionKind())
	swapSubresource(typed.(metav1.Object), req.Subresource)
	return typed
}

// swapSubresource exchanges the entries of a subresource with those of the main
// resource. The fake's field manager knows only the latter, and would otherwise
// take an applied status for the manager's whole configuration and drop its spec.
func swapSubresource(obj metav1.Object, subresource string) {
	entries := slices.Clone(obj.GetManagedFields())
	for i := range entries {
		switch entries[i].Subresource {
		case "":
			entries[i].Subresource = subresource
		case subresource:
			entries[i].Subresource = ""
		}
	}
	obj.SetManagedFields(entries)
}

// scratchTracker holds one object, and has the methods that a field-managed
// tracker calls for a write.
type scratchTracker struct {
	clienttesting.ObjectTracker
	object runtime.Object
}

func (s *scratchTracker) Get(gvr schema.GroupVersionResource, _, name string, _ ...metav1.GetOptions) (runtime.Object, error) {
	if s.object == nil {
		return nil, apierrors.NewNotFound(gvr.GroupResource(), name)
	}
	return s.object.DeepCopyObject(), nil
}

func (s *scratchTracker) Create(_ schema.GroupVersionResource, obj runtime.Object, _ string, _ ...metav1.CreateOptions) error {
	s.object = obj
	return nil
}

func (s *scratchTracker) Update(_ schema.GroupVersionResource, obj runtime.Object, _ string, _ ...metav1.UpdateOptions) error {
	s.object = obj
	return nil
}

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

// finishWithOwners finishes a draft, and on a NewClientset works out its
// managedFields. That costs a hundred times as much as the rest of a write, so
// it begins with an object's first apply or first write that names a manager.
// Apply then gives the earlier fields to the manager "before-first-apply", and
// conflicts with it as it would with their real writers.
func (r *resource) finishWithOwners(old *object, d *draft, req request) (*object, error) {
	owned := old != nil && len(old.GetManagedFields()) > 0
	if req.applied || !r.tracker.fieldManaged.IsValid() || req.manager == "" && !owned {
		return d.finish()
	}
	updated, err := d.finish()
	if err != nil {
		return nil, err
	}
	d, err = r.runFieldManager(old, d.goType, req, func(managed clienttesting.ObjectTracker) error {
		body := r.forFieldManager(updated, req)
		if old == nil {
			return managed.Create(r.gvr, body, updated.GetNamespace(), metav1.CreateOptions{FieldManager: req.manager})
		}
		return managed.Update(r.gvr, body, updated.GetNamespace(), metav1.UpdateOptions{FieldManager: req.manager})
	})
	if err != nil {
		return nil, err
	}
	return d.finish()
}

func (r *resource) applyWithOwners(old *object, config *draft, req request, force bool) (*draft, error) {
	return r.runFieldManager(old, config.goType, req, func(managed clienttesting.ObjectTracker) error {
		return managed.Apply(r.gvr, &config.Unstructured, config.GetNamespace(), metav1.PatchOptions{FieldManager: req.manager, Force: &force})
	})
}

// runFieldManager returns what write would store. It gives write a copy of the
// field-managed tracker that has only old inside, so nothing is stored yet.
func (r *resource) runFieldManager(old *object, goType reflect.Type, req request, write func(clienttesting.ObjectTracker) error) (*draft, error) {
	scratch := &scratchTracker{}
	if old != nil {
		scratch.object = r.forFieldManager(old, req)
	}
	managed := reflect.New(r.tracker.fieldManaged.Type())
	managed.Elem().Set(r.tracker.fieldManaged)
	managed.Elem().FieldByName(embeddedTracker).Set(reflect.ValueOf(scratch))
	if err := write(managed.Interface().(clienttesting.ObjectTracker)); err != nil {
		return nil, err
	}
	swapSubresource(scratch.object.(metav1.Object), req.subresource)
	d, err := draftOf(scratch.object)
	if err != nil {
		return nil, err
	}
	d.goType = goType
	return d, nil
}

func (r *resource) forFieldManager(o *object, req request) runtime.Object {
	typed := o.reply()
	typed.GetObjectKind().SetGroupVersionKind(r.gvr.GroupVersion().WithKind(reflect.TypeOf(typed).Elem().Name()))
	swapSubresource(typed.(metav1.Object), req.subresource)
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

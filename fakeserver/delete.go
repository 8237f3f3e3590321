package fakeserver

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"
)

// delete removes an object at once, or marks it if it has finalizers.
func (r *resource) delete(name objectName, options metav1.DeleteOptions) error {
	old, err := r.get(name)
	if err != nil {
		return err
	}
	if err := r.checkPreconditions(old, options.Preconditions); err != nil || len(options.DryRun) > 0 {
		return err
	}
	if len(old.GetFinalizers()) == 0 {
		r.remove(old)
		return nil
	}
	if old.GetDeletionTimestamp() != nil {
		return nil
	}
	d := old.draft()
	d.SetDeletionTimestamp(ptr.To(metav1.Now()))
	d.SetDeletionGracePeriodSeconds(ptr.To[int64](0))
	if generation := d.GetGeneration(); generation > 0 {
		d.SetGeneration(generation + 1)
	}
	marked, err := d.finish()
	if err == nil {
		r.store(old, marked)
	}
	return err
}

func (r *resource) deleteCollection(action clienttesting.DeleteCollectionActionImpl) error {
	for _, stored := range r.selected(selector{action.Namespace, action.ListRestrictions.Labels, action.ListRestrictions.Fields}) {
		if err := r.delete(stored.name(), action.DeleteOptions); err != nil {
			return err
		}
	}
	return nil
}

func (r *resource) checkPreconditions(stored *object, want *metav1.Preconditions) error {
	var cause error
	switch {
	case want == nil:
		return nil
	case want.UID != nil && *want.UID != stored.GetUID():
		cause = fmt.Errorf("the precondition is UID %s, and the object has %s", *want.UID, stored.GetUID())
	case want.ResourceVersion != nil && *want.ResourceVersion != stored.GetResourceVersion():
		cause = fmt.Errorf("the precondition is resourceVersion %s, and the object has %s", *want.ResourceVersion, stored.GetResourceVersion())
	default:
		return nil
	}
	return apierrors.NewConflict(r.gvr.GroupResource(), stored.GetName(), cause)
}

// finalized reports whether an update removes the last finalizer of an object
// that is being deleted. A fixture that never had one, such as a Pod in its grace
// period, stays until it is deleted again.
func finalized(old, updated *object) bool {
	return updated.GetDeletionTimestamp() != nil && len(old.GetFinalizers()) > 0 && len(updated.GetFinalizers()) == 0
}

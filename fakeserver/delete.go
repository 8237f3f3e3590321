package fakeserver

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/builtin"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/kinds"
)

// definitionFinalizer keeps a CRD until its objects are gone.
const definitionFinalizer = "customresourcecleanup.apiextensions.k8s.io"

// delete returns the object if it remains, or if its kind answers with it.
func (r *resource) delete(req *request) (*object, error) {
	old, err := r.get(req)
	if err != nil {
		return nil, err
	}
	return r.deleteObject(req, old)
}

func (r *resource) deleteCollection(req *request) (err error) {
	req.deleted.ResourceVersion = formatVersion(r.server.version)
	req.deleted.items, err = req.selectFrom(r.objects)
	for _, stored := range req.deleted.items {
		if _, err := r.deleteObject(req, stored); err != nil {
			return err
		}
	}
	return err
}

// deleteObject removes an object at once, or marks it if something holds it.
func (r *resource) deleteObject(req *request, old *object) (*object, error) {
	if err := r.checkPreconditions(old, req.DeleteOptions.Preconditions); err != nil {
		return nil, err
	}
	if old.kind.Complete && old.kind.Is("namespaces") && slices.Contains(lastingNamespaces, old.GetName()) {
		return nil, apierrors.NewForbidden(r.name, old.GetName(), errors.New("this namespace may not be deleted"))
	}
	result, err := markedForDeletion(old, req.DeleteOptions)
	if err != nil {
		return nil, err
	}
	// Watchers see a Pod or a Namespace marked even if it then goes at once.
	showsMark := old.kind.Is("namespaces") || old.kind.Complete && old.kind.Is("pods")
	held := result.isHeld()
	if !held && !showsMark || old.sameContent(result) {
		result = old
	} else if !req.DryRun {
		r.store(req, result)
		req.marksAndRemoves = !held && old.kind.Complete
	}
	if held {
		return result, nil
	}
	if !req.DryRun {
		r.remove(req, old.name())
		result = result.atVersion(r.server.version)
	}
	if !old.kind.ReturnsDeleted {
		req.deletedUID = old.GetUID()
		return nil, nil
	}
	return result, nil
}

func markedForDeletion(old *object, options metav1.DeleteOptions) (*object, error) {
	d := old.draft()
	grace := gracePeriod(old, options)
	if !old.isDeleting() || old.kind.Complete && grace < ptr.Deref(old.GetDeletionGracePeriodSeconds(), 0) {
		d.SetDeletionTimestamp(&metav1.Time{Time: time.Now().Add(time.Duration(grace) * time.Second)})
		d.SetDeletionGracePeriodSeconds(&grace)
	}
	if generation := d.GetGeneration(); generation > 0 && !old.isDeleting() {
		d.SetGeneration(generation + 1)
	}
	if old.kind.Complete {
		d.SetFinalizers(finalizersFor(old, options))
	}
	if old.kind.Is("namespaces") {
		d.SetDeletionGracePeriodSeconds(nil)
		if err := unstructured.SetNestedField(d.Object, string(corev1.NamespaceTerminating), "status", "phase"); err != nil {
			return nil, err
		}
	}
	return d.finish()
}

// gracePeriod is zero for all but a Pod that a kubelet would have to stop.
func gracePeriod(o *object, options metav1.DeleteOptions) int64 {
	pod, ok := o.typed.(*corev1.Pod)
	if !ok || !o.kind.Complete || pod.Spec.NodeName == "" || builtin.HasEnded(pod) {
		return 0
	}
	if seconds := *cmp.Or(options.GracePeriodSeconds, pod.DeletionGracePeriodSeconds, pod.Spec.TerminationGracePeriodSeconds); seconds >= 0 {
		return seconds
	}
	return 1
}

// finalizersFor adds the finalizers that tell the collector what to do.
func finalizersFor(o *object, options metav1.DeleteOptions) []string {
	finalizers := o.GetFinalizers()
	if o.kind.Is("events") {
		return finalizers
	}
	if o.kind.Resource == kinds.Definitions && !o.isDeleting() {
		finalizers = append(finalizers, definitionFinalizer)
	}
	policy := propagation(o, options)
	for name, wanted := range map[string]bool{
		metav1.FinalizerOrphanDependents: policy == metav1.DeletePropagationOrphan,
		metav1.FinalizerDeleteDependents: policy == metav1.DeletePropagationForeground,
	} {
		if !wanted {
			finalizers = without(finalizers, name)
		} else if !slices.Contains(finalizers, name) {
			finalizers = append(finalizers, name)
		}
	}
	return finalizers
}

func propagation(o *object, options metav1.DeleteOptions) metav1.DeletionPropagation {
	orphan := options.OrphanDependents //nolint:staticcheck // old clients still send it
	switch {
	case options.PropagationPolicy != nil:
		return *options.PropagationPolicy
	case orphan == nil && o.hasFinalizer(metav1.FinalizerDeleteDependents):
		return metav1.DeletePropagationForeground
	case ptr.Deref(orphan, o.hasFinalizer(metav1.FinalizerOrphanDependents) || o.kind.OrphansByDefault):
		return metav1.DeletePropagationOrphan
	}
	return metav1.DeletePropagationBackground
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}

// preconditions leaves out the values that are empty.
func preconditions(uid types.UID, resourceVersion string) *metav1.Preconditions {
	var p metav1.Preconditions
	if uid != "" {
		p.UID = &uid
	}
	if resourceVersion != "" {
		p.ResourceVersion = &resourceVersion
	}
	return &p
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
	return apierrors.NewConflict(r.name, stored.GetName(), cause)
}

// isDeleting is false for a nil object.
func (o *object) isDeleting() bool { return o.metadata()["deletionTimestamp"] != nil }

func (o *object) hasFinalizer(name string) bool { return slices.Contains(o.GetFinalizers(), name) }

// isHeld reports whether something keeps a deleted object from going. Behind a
// fake clientset only finalizers do, since nothing there empties a Namespace or
// stops a Pod.
func (o *object) isHeld() bool {
	if len(o.GetFinalizers()) > 0 || !o.kind.Complete {
		return len(o.GetFinalizers()) > 0
	}
	namespace, ok := o.typed.(*corev1.Namespace)
	return ok && len(namespace.Spec.Finalizers) > 0 || o.inGracePeriod()
}

func (o *object) inGracePeriod() bool { return ptr.Deref(o.GetDeletionGracePeriodSeconds(), 0) > 0 }

// finalized reports whether an update lets go of an object that is being deleted.
// A fixture that was never held, such as a Pod in its grace period, stays until
// it is deleted again.
func finalized(old, updated *object) bool {
	return updated.isDeleting() && old.isHeld() && !updated.isHeld()
}

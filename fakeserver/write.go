package fakeserver

import (
	"cmp"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clienttesting "k8s.io/client-go/testing"
)

// request is what the verbs that create and change an object have in common.
type request struct {
	subresource string
	dryRun      bool
	manager     string
	// applied is true if apply has already worked out who owns each field.
	applied bool
}

var metadataPath = field.NewPath("metadata")

func (r *resource) write(action clienttesting.Action) (runtime.Object, error) {
	var result *object
	var err error
	switch action := action.(type) {
	case clienttesting.CreateActionImpl:
		if action.Subresource != "" {
			return r.createSubresource(action)
		}
		result, err = r.createFrom(action)
	case clienttesting.UpdateActionImpl:
		result, err = r.updateFrom(action)
	case clienttesting.PatchActionImpl:
		result, err = r.patch(action)
	case clienttesting.DeleteActionImpl:
		err = r.delete(nameIn(action, action.Name), action.DeleteOptions)
	case clienttesting.DeleteCollectionActionImpl:
		err = r.deleteCollection(action)
	default:
		err = apierrors.NewMethodNotSupported(r.gvr.GroupResource(), action.GetVerb())
	}
	return result.reply(), err
}

// draftIn returns the body of a request to a namespace.
func (r *resource) draftIn(namespace string, body runtime.Object) (*draft, error) {
	d, err := draftOf(body)
	if err != nil {
		return nil, err
	}
	if given := d.GetNamespace(); given != "" && given != namespace {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the namespace of the object, %q, is not that of the request, %q", given, namespace))
	}
	d.SetNamespace(namespace)
	return d, nil
}

func (r *resource) createFrom(action clienttesting.CreateActionImpl) (*object, error) {
	d, err := r.draftIn(action.Namespace, action.Object)
	if err != nil {
		return nil, err
	}
	return r.create(d, request{dryRun: len(action.CreateOptions.DryRun) > 0, manager: action.CreateOptions.FieldManager})
}

func (r *resource) create(d *draft, req request) (*object, error) {
	if d.GetName() == "" && d.GetGenerateName() != "" {
		r.generateName(d)
	}
	switch {
	case d.GetName() == "":
		return nil, r.invalid(d, field.Required(metadataPath.Child("name"), "name or generateName is required"))
	case d.GetResourceVersion() != "" && !req.dryRun:
		return nil, apierrors.NewInternalError(errors.New("resourceVersion should not be set on objects to be created"))
	}
	if _, err := r.get(objectName{Namespace: d.GetNamespace(), Name: d.GetName()}); err == nil {
		return nil, apierrors.NewAlreadyExists(r.gvr.GroupResource(), d.GetName())
	}
	kind := r.rulesFor(d)
	d.SetUID(uuid.NewUUID())
	d.SetCreationTimestamp(metav1.Now())
	d.SetDeletionTimestamp(nil)
	d.SetDeletionGracePeriodSeconds(nil)
	if kind.hasGeneration() {
		d.SetGeneration(1)
	}
	if kind.hasStatus && !kind.isBuiltIn("nodes") { // a kubelet registers with its status
		d.takeStatus(nil)
	}
	created, err := r.finishWithOwners(nil, d, req)
	if err == nil && !req.dryRun {
		r.store(nil, created)
	}
	return created, err
}

func (r *resource) generateName(d *draft) {
	const longestName, suffixLength = 63, 5
	prefix := d.GetGenerateName()
	prefix = prefix[:min(len(prefix), longestName-suffixLength)]
	for d.GetName() == "" || r.objects[objectName{Namespace: d.GetNamespace(), Name: d.GetName()}] != nil {
		d.SetName(prefix + rand.String(suffixLength))
	}
}

func (r *resource) updateFrom(action clienttesting.UpdateActionImpl) (*object, error) {
	d, err := r.draftIn(action.Namespace, action.Object)
	if err != nil {
		return nil, err
	}
	old, err := r.get(objectName{Namespace: d.GetNamespace(), Name: d.GetName()})
	if err != nil {
		return nil, err
	}
	if uid := d.GetUID(); uid != "" {
		if err := r.checkPreconditions(old, &metav1.Preconditions{UID: &uid}); err != nil {
			return nil, err
		}
	}
	if d.GetResourceVersion() == "" && r.rulesFor(d).needsVersion() {
		return nil, r.invalid(d, field.Required(metadataPath.Child("resourceVersion"), "must be specified for an update"))
	}
	options := action.UpdateOptions
	return r.update(old, d, request{subresource: action.Subresource, dryRun: len(options.DryRun) > 0, manager: options.FieldManager})
}

// update replaces old with d, as far as the request may.
func (r *resource) update(old *object, d *draft, req request) (*object, error) {
	if cmp.Or(d.GetResourceVersion(), old.GetResourceVersion()) != old.GetResourceVersion() {
		return nil, apierrors.NewConflict(r.gvr.GroupResource(), d.GetName(),
			errors.New("the object has been modified; please apply your changes to the latest version and try again"))
	}
	kind, statusOnly := r.rulesFor(d), req.subresource == "status" || req.subresource == "approval"
	if statusOnly {
		d = withStatusOnly(kind, old, d)
	} else if kind.hasStatus {
		d.takeStatus(old.Object)
	}
	if err := r.keepServerFields(old, d); err != nil {
		return nil, err
	}
	updated, err := r.finishWithOwners(old, d, req)
	if err != nil {
		return nil, err
	}
	if !statusOnly && req.subresource != "binding" && kind.raisesGeneration(old, updated) {
		updated.edit(func(m metav1.Object) { m.SetGeneration(old.GetGeneration() + 1) })
	}
	switch {
	case old.sameContent(updated):
		return old, nil
	case req.dryRun:
	case finalized(old, updated):
		// As on the API server, the reply keeps the old resourceVersion, and
		// watchers never see the object without its finalizer.
		r.remove(old)
	default:
		r.store(old, updated)
	}
	return updated, nil
}

// withStatusOnly returns old with the status of d. Built-in kinds let some of
// the metadata through as well.
func withStatusOnly(kind rules, old *object, d *draft) *draft {
	result := old.draft()
	result.takeStatus(d.Object)
	result.SetManagedFields(d.GetManagedFields())
	if !kind.custom {
		result.SetAnnotations(d.GetAnnotations())
		result.SetFinalizers(d.GetFinalizers())
		if !kind.isBuiltIn("deployments") {
			result.SetLabels(d.GetLabels())
		}
	}
	return result
}

// keepServerFields restores the metadata that a client cannot change.
func (r *resource) keepServerFields(old *object, d *draft) error {
	problems := validation.ValidateImmutableField(cmp.Or(d.GetUID(), old.GetUID()), old.GetUID(), metadataPath.Child("uid"))
	if old.GetDeletionTimestamp() != nil {
		problems = append(problems, validation.ValidateNoNewFinalizers(d.GetFinalizers(), old.GetFinalizers(), metadataPath.Child("finalizers"))...)
	} else {
		problems = append(problems, validation.ValidateImmutableField(d.GetDeletionTimestamp(), old.GetDeletionTimestamp(), metadataPath.Child("deletionTimestamp"))...)
	}
	if len(problems) > 0 {
		return r.invalid(d, problems...)
	}
	d.SetUID(old.GetUID())
	d.SetResourceVersion(old.GetResourceVersion())
	d.SetGeneration(old.GetGeneration())
	d.SetCreationTimestamp(old.GetCreationTimestamp())
	d.SetDeletionTimestamp(old.GetDeletionTimestamp())
	d.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
	return nil
}

func (r *resource) invalid(d *draft, problems ...*field.Error) error {
	return apierrors.NewInvalid(schema.GroupKind{Group: r.gvr.Group, Kind: cmp.Or(d.GetKind(), d.goType.Name())}, d.GetName(), problems)
}

package fakeserver

import (
	"cmp"
	"errors"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// replace answers an update.
func (r *resource) replace(req *request) (*object, error) {
	d, err := req.draftOf(req.Body)
	if err != nil {
		return nil, err
	}
	old, err := r.get(req)
	if apierrors.IsNotFound(err) && d.kind.CreatesOnUpdate && req.Subresource == "" {
		return r.createInstead(req, d)
	} else if err != nil {
		return nil, err
	}
	if err := r.checkPreconditions(old, preconditions(d.GetUID(), "")); err != nil {
		return nil, err
	}
	return r.update(req, old, d)
}

// update replaces old with d, as far as the request may.
func (r *resource) update(req *request, old *object, d *draft) (*object, error) {
	d, err := r.admit(req, old, d)
	if err != nil {
		return nil, err
	}
	// A patch or an apply starts from old, and so has its version unless it names another.
	if version := d.GetResourceVersion(); version == "" && d.kind.NeedsVersion {
		return nil, d.invalid(field.Invalid(metadataPath.Child("resourceVersion"), 0, "must be specified for an update"))
	} else if version != "" && version != old.GetResourceVersion() {
		return nil, apierrors.NewConflict(req.Resource.GroupResource(), d.GetName(),
			errors.New("the object has been modified; please apply your changes to the latest version and try again"))
	}
	d = confine(req.Subresource, old, d)
	if err := keepServerFields(old, d); err != nil {
		return nil, err
	}
	updated, err := r.complete(req, old, d)
	if err != nil {
		return nil, err
	}
	if !isStatus(req.Subresource) && req.Subresource != "binding" && raisesGeneration(old, updated) {
		updated.edit(func(m metav1.Object) { m.SetGeneration(old.GetGeneration() + 1) })
	}
	switch {
	case old.sameContent(updated):
		return old, nil
	case req.DryRun:
	case finalized(old, updated):
		// As on the API server, the reply keeps the old resourceVersion, and
		// watchers never see the object without its finalizer.
		r.remove(req, old.name())
	default:
		r.store(req, updated)
	}
	return updated, nil
}

// confine returns d without the changes that a subresource, or the object
// itself, does not take.
func confine(subresource string, old *object, d *draft) *draft {
	switch {
	case isStatus(subresource):
		result := newDraft(d.kind, old.Object)
		result.Object["metadata"] = maps.Clone(metadataOf(d.Object))
		if d.kind.Custom && d.kind.Complete {
			result.claimed = d
		}
		for _, name := range d.kind.StatusIgnores {
			copyField(metadataOf(result.Object), old.metadata(), name)
		}
		copyField(result.Object, d.Object, "status")
		return result
	case d.kind.HasStatus && subresource != "binding":
		copyField(d.Object, old.Object, "status")
	}
	return d
}

func isStatus(subresource string) bool { return subresource == "status" || subresource == "approval" }

// keepServerFields restores the metadata that a client cannot change.
func keepServerFields(old *object, d *draft) error {
	problems := validation.ValidateImmutableField(cmp.Or(d.GetUID(), old.GetUID()), old.GetUID(), metadataPath.Child("uid"))
	if old.isDeleting() {
		problems = append(problems, validation.ValidateNoNewFinalizers(d.GetFinalizers(), old.GetFinalizers(), metadataPath.Child("finalizers"))...)
	} else {
		problems = append(problems, validation.ValidateImmutableField(d.GetDeletionTimestamp(), old.GetDeletionTimestamp(), metadataPath.Child("deletionTimestamp"))...)
	}
	if len(problems) > 0 {
		return d.invalid(problems...)
	}
	for _, name := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"} {
		copyField(metadataOf(d.Object), old.metadata(), name)
	}
	return nil
}

package fakeserver

import (
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/owners"
)

// setOwners gives updated the managedFields of a write that changes old into
// claimed. An apply and a scale have theirs already, and a binding records none.
//
// That costs more than all the rest of a write. So for a fake clientset, and for
// Events and Leases, it begins only with an object's first apply, or with the
// first write to a fake that names a manager. Apply then gives the earlier fields
// to "before-first-apply", and conflicts with it as with their real writers.
func (r *resource) setOwners(req *request, old, claimed, updated *object) (err error) {
	var entries []metav1.ManagedFieldsEntry
	switch begun := old != nil && old.metadata()["managedFields"] != nil; {
	case req.PatchType == types.ApplyPatchType, req.Subresource == "scale", req.Subresource == "binding":
		return nil
	case r.fake == nil && (begun || !isHousekeeping(r.name)):
		writer := owners.Writer{Kind: updated.kind, Subresource: req.Subresource, Manager: req.Manager}
		entries, err = writer.Update(old.content(), withUnwritableOf(old.content(), claimed.Object, writer))
	case r.fake.knowsOwners() && (begun || req.Manager != ""):
		entries, err = r.fake.ownersAfter(req, old, updated)
	default:
		return nil
	}
	updated.edit(func(m metav1.Object) { m.SetManagedFields(entries) })
	return err
}

// applyTo returns old, which may be nil, with a configuration applied to it.
func (r *resource) applyTo(req *request, old *object, config *draft) (_ *draft, err error) {
	switch {
	case r.fake == nil:
		writer := owners.Writer{Kind: config.kind, Subresource: req.Subresource, Manager: req.Manager}
		config.Object, err = writer.Apply(old.content(), withUnwritableOf(nil, config.Object, writer), req.Force)
	case r.fake.knowsOwners():
		return r.fake.apply(req, old, config)
	case old != nil:
		return mergeInto(old, config)
	}
	return config, err
}

// withUnwritableOf returns a copy of content that has the values of source, which
// may be nil, in the fields that w cannot change and so must not come to own.
func withUnwritableOf(source, content map[string]any, w owners.Writer) map[string]any {
	content = maps.Clone(content)
	if !isStatus(w.Subresource) {
		if w.Kind.HasStatus {
			copyField(content, source, "status")
		}
		return content
	}
	copyField(content, source, "spec")
	if !w.Kind.Custom { // The API server lets a manager own those all the same.
		content["metadata"] = maps.Clone(metadataOf(content))
		for _, name := range w.Kind.StatusIgnores {
			copyField(metadataOf(content), metadataOf(source), name)
		}
	}
	return content
}

// mergeInto stands in for apply where nothing knows who owns a field. It cannot
// remove a field that the configuration has dropped.
func mergeInto(old *object, config *draft) (*draft, error) {
	patch, err := json.Marshal(config.Object)
	if err != nil {
		return nil, err
	}
	return patched(old, types.StrategicMergePatchType, patch)
}

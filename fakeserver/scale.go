package fakeserver

import (
	"cmp"
	"fmt"
	"reflect"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/apirequest"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/crd"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/kinds"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/owners"
)

var scaleKind = &kinds.Kind{
	Resource: autoscalingv1.SchemeGroupVersion.WithResource("scale"), Names: crd.Names{Kind: "Scale"},
	GoType: reflect.TypeFor[autoscalingv1.Scale](), Complete: true,
}

// scaleOf returns the scale subresource of an object.
func scaleOf(o *object) (*object, error) {
	if _, found, _ := unstructured.NestedInt64(o.Object, crd.FieldsIn(o.kind.Scale.SpecReplicasPath)...); !found {
		return nil, apierrors.NewInternalError(fmt.Errorf("the spec replicas field %q does not exist", o.kind.Scale.SpecReplicasPath))
	}
	return scaleOrZero(o)
}

func scaleOrZero(o *object) (*object, error) {
	paths := o.kind.Scale
	wanted, _, _ := unstructured.NestedInt64(o.Object, crd.FieldsIn(paths.SpecReplicasPath)...)
	present, _, _ := unstructured.NestedInt64(o.Object, crd.FieldsIn(paths.StatusReplicasPath)...)
	selector, err := selectorOf(o)
	if err != nil {
		return nil, err
	}
	return newDraft(scaleKind, map[string]any{
		"metadata": withFields(o.metadata(), "name", "namespace", "uid", "resourceVersion", "creationTimestamp"),
		"spec":     map[string]any{"replicas": wanted},
		"status":   map[string]any{"replicas": present, "selector": selector},
	}).finish()
}

// selectorOf returns the selector of an object's Pods as text. A custom resource
// has it so, a ReplicationController as a map, and the others as a LabelSelector.
func selectorOf(o *object) (string, error) {
	path := crd.FieldsIn(o.kind.Scale.LabelSelectorPath)
	if o.kind.Custom {
		text, _, _ := unstructured.NestedString(o.Object, path...)
		return text, nil
	}
	if o.kind.Is("replicationcontrollers") {
		set, _, err := unstructured.NestedStringMap(o.Object, path...)
		return labels.Set(set).String(), err
	}
	content, _, _ := unstructured.NestedMap(o.Object, path...)
	var selector metav1.LabelSelector
	if err := decode(content, &selector); err != nil {
		return "", err
	}
	parsed, err := metav1.LabelSelectorAsSelector(&selector)
	if err != nil {
		return "", err
	}
	return parsed.String(), nil
}

// writeScale makes a write of the Scale into one of the object's replicas.
func (r *resource) writeScale(req *request) (*object, error) {
	old, err := r.get(req)
	if err != nil {
		return nil, err
	}
	scaleOwners := owners.OfScale(old.kind, old.GetManagedFields())
	scale, err := requestedScale(req, old, scaleOwners)
	if err != nil {
		return nil, err
	}
	if problems := validation.ValidateNonnegativeField(int64(scale.Spec.Replicas), field.NewPath("spec", "replicas")); len(problems) > 0 && !old.kind.Custom {
		return nil, apierrors.NewInvalid(scaleKind.GroupVersionKind().GroupKind(), old.GetName(), problems)
	}
	if err := r.checkPreconditions(old, preconditions(scale.UID, "")); err != nil {
		return nil, err
	}
	entries, err := scaleOwners.ToParent(scale.ManagedFields)
	if err != nil {
		return nil, err
	}
	d := old.draft()
	d.SetManagedFields(entries)
	d.SetResourceVersion(cmp.Or(scale.ResourceVersion, old.GetResourceVersion()))
	if err := unstructured.SetNestedField(d.Object, int64(scale.Spec.Replicas), crd.FieldsIn(old.kind.Scale.SpecReplicasPath)...); err != nil {
		return nil, err
	}
	updated, err := r.update(req, old, d)
	if err != nil {
		return nil, err
	}
	return scaleOf(updated)
}

// requestedScale returns the Scale that a write asks for, with its field owners.
func requestedScale(req *request, old *object, scaleOwners *managedfields.ScaleHandler) (*autoscalingv1.Scale, error) {
	current, err := scaleOrZero(old)
	if err != nil {
		return nil, err
	}
	entries, err := scaleOwners.ToSubresource()
	if err != nil {
		return nil, err
	}
	current.edit(func(m metav1.Object) { m.SetManagedFields(entries) })
	writer := owners.Writer{Kind: scaleKind, Subresource: req.Subresource, Manager: req.Manager}

	d := newDraft(scaleKind, req.Body)
	applies := req.PatchType == types.ApplyPatchType
	if applies {
		var config *unstructured.Unstructured
		if config, err = appliedConfig(req); err == nil {
			d.Object, err = writer.Apply(current.Object, config.Object, req.Force)
		}
	} else if req.Verb == apirequest.Patch {
		if err = checkPatchType(req); err == nil {
			d, err = patched(current, req.PatchType, req.Patch)
		}
	}
	if err != nil {
		return nil, err
	}
	requested, err := d.finish()
	if err != nil {
		return nil, err
	}
	scale := requested.typed.(*autoscalingv1.Scale)
	if !applies {
		scale.ManagedFields, err = writer.Update(current.Object, requested.Object)
	}
	return scale, err
}

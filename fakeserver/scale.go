package fakeserver

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/apirequest"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/crd"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/kinds"
)

var scaleKind = &kinds.Kind{
	Resource: autoscalingv1.SchemeGroupVersion.WithResource("scale"), Names: crd.Names{Kind: "Scale"},
	GoType: reflect.TypeFor[autoscalingv1.Scale](), Complete: true,
}

func fieldsIn(path string) []string { return strings.Split(strings.TrimPrefix(path, "."), ".") }

// scaleOf returns the scale subresource of an object.
func scaleOf(o *object) (*object, error) {
	if _, found, _ := unstructured.NestedInt64(o.Object, fieldsIn(o.kind.Scale.SpecReplicasPath)...); !found {
		return nil, apierrors.NewInternalError(fmt.Errorf("the spec replicas field %q does not exist", o.kind.Scale.SpecReplicasPath))
	}
	return scaleOrZero(o)
}

func scaleOrZero(o *object) (*object, error) {
	paths := o.kind.Scale
	wanted, _, _ := unstructured.NestedInt64(o.Object, fieldsIn(paths.SpecReplicasPath)...)
	present, _, _ := unstructured.NestedInt64(o.Object, fieldsIn(paths.StatusReplicasPath)...)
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
	path := fieldsIn(o.kind.Scale.LabelSelectorPath)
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
	scale, err := requestedScale(req, old)
	if err != nil {
		return nil, err
	}
	if problems := validation.ValidateNonnegativeField(int64(scale.Spec.Replicas), field.NewPath("spec", "replicas")); len(problems) > 0 {
		return nil, apierrors.NewInvalid(scaleKind.GroupVersionKind().GroupKind(), old.GetName(), problems)
	}
	if err := r.checkPreconditions(old, preconditions(scale.UID, "")); err != nil {
		return nil, err
	}
	d, applies := old.draft(), req.PatchType == types.ApplyPatchType
	if applies {
		d.Object = withFields(d.Object, "apiVersion", "kind")
		d.SetName(old.GetName())
	}
	d.SetResourceVersion(cmp.Or(scale.ResourceVersion, old.GetResourceVersion()))
	if err := unstructured.SetNestedField(d.Object, int64(scale.Spec.Replicas), fieldsIn(old.kind.Scale.SpecReplicasPath)...); err != nil {
		return nil, err
	}
	if applies {
		if d, err = r.applyTo(req, old, d); err != nil {
			return nil, err
		}
	}
	updated, err := r.update(req, old, d)
	if err != nil {
		return nil, err
	}
	return scaleOf(updated)
}

func requestedScale(req *request, old *object) (*autoscalingv1.Scale, error) {
	content := req.Body
	if req.PatchType == types.ApplyPatchType {
		config, err := appliedConfig(req)
		if err != nil {
			return nil, err
		}
		if _, found, _ := unstructured.NestedFieldNoCopy(config.Object, "spec", "replicas"); !found {
			return nil, apirequest.NotImplemented("an apply of a Scale that has no spec.replicas")
		}
		content = config.Object
	} else if req.Verb == apirequest.Patch {
		current, err := scaleOrZero(old)
		if err = cmp.Or(checkPatchType(req), err); err != nil {
			return nil, err
		}
		d, err := patched(current, req.PatchType, req.Patch)
		if err != nil {
			return nil, err
		}
		content = d.Object
	}
	scale := &autoscalingv1.Scale{}
	return scale, decode(content, scale)
}

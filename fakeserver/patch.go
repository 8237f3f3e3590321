package fakeserver

import (
	"fmt"
	"net/http"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/apirequest"
)

func (r *resource) patch(req *request) (*object, error) {
	old, err := r.get(req)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	if req.PatchType == types.ApplyPatchType && (old != nil || req.Subresource == "") {
		return r.apply(req, old)
	}
	r.fake.guessKind(req, old, nil)
	if err := checkPatchType(req); err != nil {
		return nil, err
	}
	if err != nil {
		return nil, err
	}
	d, err := patched(old, req.PatchType, req.Patch)
	if err != nil {
		return nil, err
	}
	if _, err = d.kind.Decode(d.Object); err == nil && req.Strict {
		err = d.kind.CheckFields(d.Object)
	}
	if err != nil {
		return nil, d.invalid(field.Invalid(field.NewPath("patch"), field.OmitValueType{}, err.Error()))
	}
	if d, err = req.draftOf(d.Object); err != nil {
		return nil, err
	}
	return r.update(req, old, d)
}

func checkPatchType(req *request) error {
	if req.PatchType == types.StrategicMergePatchType && req.kind.Custom {
		return apirequest.Error(http.StatusUnsupportedMediaType, "a custom resource takes no strategic merge patch")
	}
	return nil
}

// patched returns the result of any patch but an apply.
func patched(old *object, patchType types.PatchType, patch []byte) (*draft, error) {
	content, err := json.Marshal(old.Object)
	if err != nil {
		return nil, err
	}
	if patchType == types.StrategicMergePatchType && old.kind.Unstructured() {
		patchType = types.MergePatchType // Only a Go type can say how to merge a list.
	}
	switch patchType { //nolint:exhaustive // the others are refused
	case types.JSONPatchType:
		var operations jsonpatch.Patch
		if operations, err = jsonpatch.DecodePatch(patch); err == nil {
			if content, err = operations.Apply(content); err != nil {
				return nil, apirequest.Error(http.StatusUnprocessableEntity, err.Error())
			}
		}
	case types.MergePatchType:
		content, err = jsonpatch.MergePatch(content, patch)
	case types.StrategicMergePatchType:
		content, err = strategicpatch.StrategicMergePatch(content, patch, old.typed)
	default:
		return nil, apirequest.Error(http.StatusUnsupportedMediaType, fmt.Sprintf("fakeserver: not implemented: the patch type %q", patchType))
	}
	d := &draft{kind: old.kind}
	if err == nil {
		err = json.Unmarshal(content, &d.Object)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("read the patch: %v", err))
	}
	return d, nil
}

// apply creates the object if old is nil.
func (r *resource) apply(req *request, old *object) (*object, error) {
	config, err := appliedConfig(req)
	if err != nil {
		return nil, err
	}
	r.fake.guessKind(req, old, config)
	d, err := req.draftOf(config.Object)
	if err != nil {
		return nil, err
	}
	// A manager must not come to own the half that the request cannot change.
	if isStatus(req.Subresource) {
		d.Object = withFields(d.Object, "apiVersion", "kind", "metadata", "status")
	} else if d.kind.HasStatus && (old != nil || !d.kind.CreatesWithStatus) {
		delete(d.Object, "status")
	}
	if d, err = r.applyTo(req, old, d); err != nil {
		return nil, err
	}
	// A webhook that changes the object would rid it of its nulls.
	if d.kind.Schema != nil && r.server.cluster.options.Admit == nil {
		if problems := d.kind.Schema.ValidateNulls(d.Object); len(problems) > 0 {
			return nil, d.invalid(problems...)
		}
	}
	if old == nil {
		return r.createInstead(req, d)
	}
	return r.update(req, old, d)
}

func appliedConfig(req *request) (*unstructured.Unstructured, error) {
	config := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(req.Patch, &config.Object); err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("read the applied configuration: %v", err))
	}
	if config.GetAPIVersion() == "" || config.GetKind() == "" {
		return nil, apierrors.NewBadRequest("an applied configuration needs an apiVersion and a kind")
	}
	if config.GetName() == "" {
		config.SetName(req.Name.Name)
	}
	return config, nil
}

func withFields(content map[string]any, names ...string) map[string]any {
	kept := map[string]any{}
	for _, name := range names {
		copyField(kept, content, name)
	}
	return kept
}

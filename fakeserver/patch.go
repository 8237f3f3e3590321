package fakeserver

import (
	"fmt"
	"net/http"
	"reflect"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/yaml"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"
)

func (r *resource) patch(action clienttesting.PatchActionImpl) (*object, error) {
	options := action.PatchOptions
	req := request{subresource: action.Subresource, dryRun: len(options.DryRun) > 0, manager: options.FieldManager}
	old, err := r.get(nameIn(action, action.Name))
	if action.PatchType == types.ApplyPatchType && (err == nil || apierrors.IsNotFound(err) && req.subresource == "") {
		return r.apply(old, action, req)
	}
	if action.PatchType == types.StrategicMergePatchType && rulesFor(r.gvr.GroupResource(), r.typeOf(old, r.kind)).custom {
		return nil, patchError(http.StatusUnsupportedMediaType, "a custom resource takes no strategic merge patch")
	}
	if err != nil {
		return nil, err
	}
	d := old.draft()
	if err := d.patch(old, action.PatchType, action.Patch); err != nil {
		return nil, err
	}
	if d.GetName() != old.GetName() || d.GetNamespace() != old.GetNamespace() {
		return nil, apierrors.NewBadRequest("a patch cannot change the name or namespace")
	}
	return r.update(old, d, req)
}

// typeOf returns the Go type of old, or of kind if old is nil.
func (r *resource) typeOf(old *object, kind schema.GroupVersionKind) reflect.Type {
	if old == nil {
		return r.tracker.typeOf(kind)
	}
	return reflect.TypeOf(old.typed).Elem()
}

// patch makes d the result of patching old.
func (d *draft) patch(old *object, patchType types.PatchType, patch []byte) error {
	content, err := json.Marshal(old.Object)
	if err != nil {
		return err
	}
	switch patchType { //nolint:exhaustive // the others are refused
	case types.JSONPatchType:
		var operations jsonpatch.Patch
		if operations, err = jsonpatch.DecodePatch(patch); err == nil {
			if content, err = operations.Apply(content); err != nil {
				return patchError(http.StatusUnprocessableEntity, err.Error())
			}
		}
	case types.MergePatchType:
		content, err = jsonpatch.MergePatch(content, patch)
	case types.StrategicMergePatchType:
		content, err = strategicpatch.StrategicMergePatch(content, patch, old.typed)
	default:
		return patchError(http.StatusUnsupportedMediaType, fmt.Sprintf("patch type %q is not served", patchType))
	}
	if err == nil {
		d.Object = nil
		err = json.Unmarshal(content, &d.Object)
	}
	if err != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("read the patch: %v", err))
	}
	return nil
}

func patchError(code int, message string) error {
	err := apierrors.NewGenericServerResponse(code, "patch", schema.GroupResource{}, "", "", 0, false)
	err.ErrStatus.Message = message
	return err
}

// apply creates the object if old is nil.
func (r *resource) apply(old *object, action clienttesting.PatchActionImpl, req request) (*object, error) {
	config := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(action.Patch, &config.Object); err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("read the applied configuration: %v", err))
	}
	if config.GetAPIVersion() == "" || config.GetKind() == "" {
		return nil, apierrors.NewBadRequest("an applied configuration needs an apiVersion and a kind")
	}
	config.SetName(action.Name)
	d, err := r.draftIn(action.Namespace, config)
	if err != nil {
		return nil, err
	}
	d.goType = r.typeOf(old, config.GroupVersionKind())
	if old == nil && d.GetUID() != "" {
		return nil, apierrors.NewConflict(r.gvr.GroupResource(), action.Name, fmt.Errorf("no object has the applied UID %s", d.GetUID()))
	}
	// A manager must not come to own the half that the request cannot change.
	if req.subresource == "status" {
		d.Object = withFields(d.Object, "apiVersion", "kind", "metadata", "status")
	} else if r.rulesFor(d).hasStatus {
		d.takeStatus(nil)
	}

	switch {
	case r.tracker.fieldManaged.IsValid():
		req.applied = true
		d, err = r.applyWithOwners(old, d, req, ptr.Deref(action.PatchOptions.Force, false))
	case old != nil:
		err = d.mergeInto(old)
	}
	if err != nil {
		return nil, err
	}
	if old == nil {
		d.SetResourceVersion("")
		return r.create(d, req)
	}
	return r.update(old, d, req)
}

// mergeInto stands in for apply where nothing knows who owns a field. It cannot
// remove a field that the configuration has dropped.
func (d *draft) mergeInto(old *object) error {
	config, err := json.Marshal(d.Object)
	if err != nil {
		return err
	}
	if _, noPatchTags := old.typed.(*unstructured.Unstructured); noPatchTags {
		return d.patch(old, types.MergePatchType, config)
	}
	return d.patch(old, types.StrategicMergePatchType, config)
}

func withFields(content map[string]any, names ...string) map[string]any {
	kept := map[string]any{}
	for _, name := range names {
		if value, ok := content[name]; ok {
			kept[name] = value
		}
	}
	return kept
}

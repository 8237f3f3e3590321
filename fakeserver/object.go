package fakeserver

import (
	"fmt"
	"maps"
	"reflect"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/apirequest"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/crd"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/kinds"
)

type objectName = cache.ObjectName

// object is one state of an API object, in two forms. The rules that all kinds
// share work on the unstructured one, and those of a single kind on typed.
// Neither changes once the object is stored.
type object struct {
	unstructured.Unstructured
	typed runtime.Object
	kind  *kinds.Kind
	// definition is set on a CRD whose spec is new.
	definition *crd.Definition
}

// draft is an object that a write is still shaping.
type draft struct {
	unstructured.Unstructured
	kind *kinds.Kind
	// claimed is set in a write to the status of a custom resource, to all that it
	// sent. Its manager comes to own the metadata in that, although none is stored.
	claimed *draft
}

// newDraft shares all of content but its top level and its metadata. Those are
// the parts that a write changes in place.
func newDraft(kind *kinds.Kind, content map[string]any) *draft {
	content = maps.Clone(content)
	if metadata, ok := content["metadata"].(map[string]any); ok {
		content["metadata"] = maps.Clone(metadata)
	}
	return &draft{Unstructured: unstructured.Unstructured{Object: content}, kind: kind}
}

func draftOf(kind *kinds.Kind, obj runtime.Object) (*draft, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("fakeserver: encode %T: %v", obj, err))
	}
	return newDraft(kind, content), nil
}

// draft returns a copy that may be changed at any depth.
func (o *object) draft() *draft { return &draft{Unstructured: *o.DeepCopy(), kind: o.kind} }

// finish returns the object as a client would read it back.
func (d *draft) finish() (*object, error) {
	typed, err := d.kind.Decode(d.Object)
	if err != nil {
		return nil, err
	}
	o := &object{typed: typed, kind: d.kind}
	o.Object, err = d.kind.Encode(typed)
	if _, written := d.Object["status"]; d.kind.Custom && !d.kind.Complete && !written {
		// The Go type always has a status, but the real server has no Go type.
		delete(o.Object, "status")
	}
	return o, err
}

// as returns the object in another version of its kind, or under a newer schema.
// A fake clientset has one version of each resource.
func (o *object) as(kind *kinds.Kind) (*object, error) {
	if o == nil || o.kind == kind || !o.kind.Complete {
		return o, nil
	}
	content, err := kind.Convert(o.kind, o.Object)
	if err != nil {
		return nil, apirequest.NotImplemented("%v", err)
	}
	return newDraft(kind, content).finish()
}

// atVersion returns a copy with another resourceVersion.
func (o *object) atVersion(version uint64) *object {
	copied := &object{Unstructured: newDraft(o.kind, o.Object).Unstructured, typed: o.reply(), kind: o.kind}
	copied.edit(func(m metav1.Object) { m.SetResourceVersion(formatVersion(version)) })
	return copied
}

// copyField gives a map the value that another has for a key, or none if that has none.
func copyField(to, from map[string]any, key string) {
	if value, ok := from[key]; ok {
		to[key] = value
	} else {
		delete(to, key)
	}
}

func (o *object) name() objectName { return cache.MetaObjectToName(o) }

// The methods from here to reply return nil for a nil object.

func (o *object) content() map[string]any {
	if o == nil {
		return nil
	}
	return o.Object
}

func (o *object) metadata() map[string]any { return metadataOf(o.content()) }

func (o *object) asUnstructured() *unstructured.Unstructured {
	if o == nil {
		return nil
	}
	return &o.Unstructured
}

func (o *object) asTyped() runtime.Object {
	if o == nil {
		return nil
	}
	return o.typed
}

// reply returns a copy for a client.
func (o *object) reply() runtime.Object {
	if o == nil {
		return nil
	}
	return o.typed.DeepCopyObject()
}

func metadataOf(content map[string]any) map[string]any {
	metadata, _ := content["metadata"].(map[string]any)
	return metadata
}

// edit changes the metadata of both forms of an object that is not yet stored.
func (o *object) edit(change func(metav1.Object)) {
	change(o)
	change(o.typed.(metav1.Object))
}

// raisesGeneration reports whether a write of the object itself, and not of its
// status, makes a new generation.
func raisesGeneration(old, updated *object) bool {
	rule := updated.kind.Generation
	if !rule.FollowsSpec {
		return false
	}
	spec := func(o *object) map[string]any {
		content := maps.Clone(o.Object)
		content["metadata"] = o.metadata()[rule.AlsoFollows]
		if o.kind.HasStatus {
			delete(content, "status")
		}
		return content
	}
	return !reflect.DeepEqual(spec(old), spec(updated))
}

// sameContent reports whether all is equal but the times in managedFields, and
// the order that follows from them.
func (o *object) sameContent(other *object) bool {
	rest := func(o *object) map[string]any {
		d := newDraft(o.kind, o.Object)
		d.SetManagedFields(nil)
		return d.Object
	}
	owners := func(o *object) map[string]string {
		owners := map[string]string{}
		for _, entry := range o.GetManagedFields() {
			owners[fmt.Sprintln(entry.Manager, entry.Operation, entry.Subresource)] = entry.FieldsV1.String()
		}
		return owners
	}
	return reflect.DeepEqual(rest(o), rest(other)) && maps.Equal(owners(o), owners(other))
}

func formatVersion(version uint64) string { return strconv.FormatUint(version, 10) }

func parseVersion(text string) (uint64, error) {
	if text == "" {
		return 0, nil
	}
	version, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, apierrors.NewBadRequest(fmt.Sprintf("fakeserver: resourceVersion %q is not a number", text))
	}
	return version, nil
}

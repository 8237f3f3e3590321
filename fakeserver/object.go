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
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
)

type objectName = cache.ObjectName

func nameIn(action clienttesting.Action, name string) objectName {
	return cache.NewObjectName(action.GetNamespace(), name)
}

// object is one state of an API object, in two forms. The rules of the server
// work on the unstructured one, so they are the same for every kind. Clients
// get copies of typed. Neither changes once the object is stored.
type object struct {
	unstructured.Unstructured
	typed runtime.Object
}

// draft is an object that a write is still shaping.
type draft struct {
	unstructured.Unstructured
	goType reflect.Type
}

// draftOf returns a draft that shares nothing with obj.
func draftOf(obj runtime.Object) (*draft, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("fakeserver: encode %T: %v", obj, err))
	}
	if _, shared := obj.(runtime.Unstructured); shared {
		content = runtime.DeepCopyJSON(content)
	}
	return &draft{unstructured.Unstructured{Object: content}, reflect.TypeOf(obj).Elem()}, nil
}

func (o *object) draft() *draft {
	return &draft{*o.DeepCopy(), reflect.TypeOf(o.typed).Elem()}
}

// finish returns the object as a client would read it back: without fields
// that its Go type lacks, with times in whole seconds, and with a kind only if
// it is unstructured. The draft must not be used afterwards.
func (d *draft) finish() (*object, error) {
	typed := reflect.New(d.goType).Interface().(runtime.Object)
	if u, ok := typed.(runtime.Unstructured); ok {
		d.dropEmptyMetadata()
		u.SetUnstructuredContent(d.Object)
		return &object{d.Unstructured, typed}, nil
	}
	delete(d.Object, "apiVersion")
	delete(d.Object, "kind")
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(d.Object, typed); err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("fakeserver: decode %T: %v", typed, err))
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	return &object{unstructured.Unstructured{Object: content}, typed}, err
}

// dropEmptyMetadata does what omitempty does for a Go type.
func (d *draft) dropEmptyMetadata() {
	metadata, _ := d.Object["metadata"].(map[string]any)
	maps.DeleteFunc(metadata, func(_ string, value any) bool {
		v := reflect.ValueOf(value)
		return value == nil || (v.Kind() == reflect.Map || v.Kind() == reflect.Slice) && v.Len() == 0
	})
}

// takeStatus gives d the status of from, or none if from has none.
func (d *draft) takeStatus(from map[string]any) {
	delete(d.Object, "status")
	if status, ok := from["status"]; ok {
		d.Object["status"] = runtime.DeepCopyJSONValue(status)
	}
}

func (o *object) name() objectName { return cache.MetaObjectToName(o) }

// reply returns a copy for a client, or nil for a nil object.
func (o *object) reply() runtime.Object {
	if o == nil {
		return nil
	}
	return o.typed.DeepCopyObject()
}

// edit changes the metadata of both forms of an object that is not yet stored.
func (o *object) edit(change func(metav1.Object)) {
	change(o)
	change(o.typed.(metav1.Object))
}

// sameSpec reports whether all but the metadata and the status is equal.
func (o *object) sameSpec(other *object) bool {
	spec := func(o *object) map[string]any {
		content := maps.Clone(o.Object)
		delete(content, "metadata")
		delete(content, "status")
		return content
	}
	return reflect.DeepEqual(spec(o), spec(other))
}

// sameContent reports whether all is equal but the times in managedFields, and
// the order that follows from them.
func (o *object) sameContent(other *object) bool {
	content := func(o *object) (map[string]any, map[string]string) {
		metadata, _ := o.Object["metadata"].(map[string]any)
		rest, metadata := maps.Clone(o.Object), maps.Clone(metadata)
		delete(metadata, "managedFields")
		rest["metadata"] = metadata
		owners := map[string]string{}
		for _, entry := range o.GetManagedFields() {
			owners[fmt.Sprintln(entry.Manager, entry.Operation, entry.Subresource)] = entry.FieldsV1.String()
		}
		return rest, owners
	}
	rest, owners := content(o)
	otherRest, otherOwners := content(other)
	return reflect.DeepEqual(rest, otherRest) && maps.Equal(owners, otherOwners)
}

func formatVersion(version uint64) string { return strconv.FormatUint(version, 10) }

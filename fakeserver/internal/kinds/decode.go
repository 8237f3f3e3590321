package kinds

import (
	"fmt"
	"reflect"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/builtin"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/crd"
)

// Decode returns content as a client would read it back: without the fields that
// the kind lacks, with whole numbers as integers, and with times in whole
// seconds. A Complete kind also gets its defaults. The result shares nothing
// with content, and has an apiVersion and kind only if it is unstructured.
func (k *Kind) Decode(content map[string]any) (runtime.Object, error) {
	if k.Unstructured() {
		object, _, err := k.decodeUnstructured(content)
		return object, k.undecodable(err)
	}
	typed := reflect.New(k.GoType).Interface().(runtime.Object)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, typed); err != nil {
		return nil, k.undecodable(err)
	}
	typed.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	if k.Complete {
		builtin.SetDefaults(typed)
	}
	return typed, nil
}

// Encode returns the content of an object that came from Decode.
func (k *Kind) Encode(typed runtime.Object) (map[string]any, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err == nil && k.Complete {
		content["apiVersion"], content["kind"] = k.GroupVersionKind().ToAPIVersionAndKind()
	}
	return content, err
}

// CheckFields returns an error that names the fields which Decode would drop.
func (k *Kind) CheckFields(content map[string]any) error {
	if !k.Unstructured() {
		return k.undecodable(runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(content, reflect.New(k.GoType).Interface(), true))
	}
	_, unknown, err := k.decodeUnstructured(content)
	if len(unknown) > 0 {
		err = fmt.Errorf(`strict decoding error: unknown field "%s"`, strings.Join(unknown, `", unknown field "`))
	}
	return k.undecodable(err)
}

func (k *Kind) decodeUnstructured(content map[string]any) (_ *unstructured.Unstructured, unknown []string, _ error) {
	text, err := json.Marshal(content)
	if err != nil {
		return nil, nil, err
	}
	object := &unstructured.Unstructured{}
	if err := json.Unmarshal(text, &object.Object); err != nil {
		return nil, nil, err
	}
	var typed metav1.PartialObjectMetadata
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed); err != nil {
		return nil, nil, err
	}
	if object.Object["metadata"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&typed.ObjectMeta); err != nil {
		return nil, nil, err
	}
	if k.Complete {
		object.SetGroupVersionKind(k.GroupVersionKind())
	}
	if k.Schema != nil {
		unknown = k.Schema.Prune(object.Object)
		k.Schema.Default(object.Object)
	} else if k.Is(Definitions.Resource) {
		crd.SetDefaults(object.Object)
	}
	return object, unknown, nil
}

func (k *Kind) undecodable(err error) error {
	if err == nil {
		return nil
	}
	return apierrors.NewBadRequest(fmt.Sprintf("the object cannot be handled as one of %s: %v", k.Resource.GroupResource(), err))
}

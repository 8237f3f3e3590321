package schemadefaults

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
)

const crdKind = "CustomResourceDefinition"

// StripObject removes the selected defaults from crd, in place, and returns a
// Finding for each one, removed or not. After an error crd is unchanged.
//
// crd is a CustomResourceDefinition of apiextensions.k8s.io/v1 or v1beta1, typed
// or unstructured. Paths whose prefix names another CRD are skipped, so that one
// Options serves a loop over several.
func StripObject(crd runtime.Object, opts Options) ([]Finding, error) {
	findings, err := stripObject(crd, opts)
	if err != nil {
		return nil, fmt.Errorf("schemadefaults: strip %T: %w", crd, err)
	}
	return findings, nil
}

func stripObject(crd runtime.Object, opts Options) ([]Finding, error) {
	pointer := reflect.ValueOf(crd)
	if nilcheck.IsNil(crd) || pointer.Kind() != reflect.Pointer {
		return nil, errors.New("want a pointer to a " + crdKind + ", and not a nil one")
	}
	content := pointer
	kind := pointer.Type().Elem().Name() // Typed clients leave TypeMeta empty.
	if claimed := crd.GetObjectKind().GroupVersionKind().Kind; claimed != "" {
		kind = claimed
	}
	if kind != crdKind {
		return nil, fmt.Errorf("its kind is %s, not %s", kind, crdKind)
	}
	untyped, isUntyped := crd.(runtime.Unstructured)
	if isUntyped {
		content = reflect.ValueOf(untyped.UnstructuredContent())
	}
	encoded, err := json.Marshal(content.Interface())
	if err != nil {
		return nil, err
	}
	run, err := newRun(opts)
	if err != nil {
		return nil, err
	}
	findings, removals, err := run.Object(encoded)
	if err != nil {
		return nil, err
	}
	for _, keys := range removals {
		if content, err = without(content, keys); err != nil {
			return nil, err
		}
	}
	if isUntyped {
		fields := untyped.UnstructuredContent()
		fields["spec"] = content.MapIndex(reflect.ValueOf("spec")).Interface()
		untyped.SetUnstructuredContent(fields)
	} else {
		pointer.Elem().Set(content.Elem())
	}
	return appendFindings(nil, findings), nil
}

// without returns v less the value that the JSON keys lead to. It copies what it
// passes through, because a schema built in Go often uses one map for several
// fields. Decoding stripped JSON would be simpler, but would touch other values.
func without(v reflect.Value, keys []string) (reflect.Value, error) {
	if len(keys) == 0 {
		return reflect.Value{}, nil
	}
	result := reflect.New(v.Type()).Elem()
	var child reflect.Value // This is the part of result to replace.
	rest := keys[1:]
	switch v.Kind() { //nolint:exhaustive // other kinds hold nothing
	case reflect.Interface:
		return without(v.Elem(), keys)
	case reflect.Map:
		key := reflect.ValueOf(keys[0]).Convert(v.Type().Key())
		value, err := without(v.MapIndex(key), rest)
		result.Set(reflect.MakeMapWithSize(v.Type(), v.Len()))
		for k, old := range v.Seq2() {
			result.SetMapIndex(k, old)
		}
		result.SetMapIndex(key, value)
		return result, err
	case reflect.Pointer:
		result.Set(reflect.New(v.Type().Elem()))
		child, rest = result.Elem(), keys
		child.Set(v.Elem())
	case reflect.Slice:
		if i, err := strconv.Atoi(keys[0]); err == nil && i < v.Len() {
			result.Set(reflect.AppendSlice(result, v))
			child = result.Index(i)
		}
	case reflect.Struct:
		result.Set(v)
		if child = fieldByJSONName(result, keys[0]); !child.IsValid() {
			// JSONSchemaPropsOrArray and JSONSchemaPropsOrBool encode as this field.
			child, rest = result.FieldByName("Schema"), keys
		}
	}
	if !child.CanSet() {
		return v, fmt.Errorf("cannot remove %s from a %s", strings.Join(keys, "."), v.Type())
	}
	value, err := without(child, rest)
	if value.IsValid() {
		child.Set(value)
	} else {
		child.SetZero()
	}
	return result, err
}

func fieldByJSONName(v reflect.Value, name string) reflect.Value {
	for _, field := range reflect.VisibleFields(v.Type()) {
		if tagged, _, _ := strings.Cut(field.Tag.Get("json"), ","); tagged == name {
			return v.FieldByIndex(field.Index)
		}
	}
	return reflect.Value{}
}

package crd

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// Schema is the schema of one version of a custom kind.
type Schema struct {
	root    node
	openAPI *spec.Schema
	types   managedfields.TypeConverter
}

func compile(kind schema.GroupVersionKind, root node) (s *Schema, err error) {
	s = &Schema{root: root}
	if s.openAPI, err = root.toOpenAPI(node.adaptForValidator); err != nil {
		return nil, err
	}
	s.types, err = root.typeConverter(kind)
	return s, err
}

// Types returns the converter that tells apply how to merge each field.
func (s *Schema) Types() managedfields.TypeConverter { return s.types }

// Prune removes the fields of an object that the schema does not know, and
// returns their paths.
func (s *Schema) Prune(content map[string]any) (unknown []string) {
	s.root.pruneObject(content, true, s.root.keepsUnknown(), nil, &unknown)
	slices.Sort(unknown)
	return unknown
}

// Default adds the schema's defaults to an object, and removes the nulls that
// the schema does not allow.
func (s *Schema) Default(content map[string]any) { s.root.setDefaults(content, true) }

// node is the schema of one value. A nil node describes nothing.
type node map[string]any

func (n node) child(key string) node {
	child, _ := n[key].(map[string]any)
	return child
}

func (n node) keepsUnknown() bool { return n["x-kubernetes-preserve-unknown-fields"] == true }

func (n node) isResource() bool { return n["x-kubernetes-embedded-resource"] == true }

// field returns the schema of a field of an object, and whether it may have it.
func (n node) field(name string) (_ node, known bool) {
	if property := n.child("properties").child(name); property != nil {
		return property, true
	}
	return n.child("additionalProperties"), n["additionalProperties"] != nil
}

// prune passes keepUnknown from a list to its items, but not from an object to
// the fields that have a schema.
func (n node) prune(value any, keepUnknown bool, path *field.Path, unknown *[]string) {
	keepUnknown = keepUnknown || n.keepsUnknown()
	switch value := value.(type) {
	case map[string]any:
		n.pruneObject(value, n.isResource(), keepUnknown, path, unknown)
	case []any:
		for i, item := range value {
			n.child("items").prune(item, keepUnknown, path.Index(i), unknown)
		}
	}
}

func (n node) pruneObject(object map[string]any, isResource, keepUnknown bool, path *field.Path, unknown *[]string) {
	for name, value := range object {
		if isResource && (name == "apiVersion" || name == "kind" || name == "metadata") {
			continue
		}
		if child, known := n.field(name); known {
			child.prune(value, false, path.Child(name), unknown)
		} else if !keepUnknown {
			delete(object, name)
			*unknown = append(*unknown, path.Child(name).String())
		}
	}
}

func (n node) setDefaults(value any, dropNulls bool) {
	if n == nil {
		return
	}
	switch value := value.(type) {
	case map[string]any:
		for name := range n.child("properties") {
			property, _ := n.field(name)
			if _, given := value[name]; !given && property["default"] != nil {
				value[name] = property.newDefault()
			}
		}
		for name := range value {
			child, _ := n.field(name)
			if child.refusesNull(value[name]) {
				if value[name] = child.newDefault(); value[name] == nil && dropNulls {
					delete(value, name)
				}
			}
			child.setDefaults(value[name], dropNulls)
		}
	case []any:
		items := n.child("items")
		for i := range value {
			if items.refusesNull(value[i]) {
				value[i] = items.newDefault()
			}
			items.setDefaults(value[i], dropNulls)
		}
	}
}

func (n node) refusesNull(value any) bool { return value == nil && n != nil && n["nullable"] != true }

func (n node) newDefault() any { return runtime.DeepCopyJSONValue(n["default"]) }

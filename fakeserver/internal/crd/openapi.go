package crd

import (
	"encoding/json"
	"maps"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
)

// toOpenAPI returns the schema in kube-openapi's form, after adapt has changed a
// copy of each of its nodes.
func (n node) toOpenAPI(adapt func(node)) (*spec.Schema, error) {
	adapted := node(runtime.DeepCopyJSON(n))
	adapted.walk(func(n node) {
		delete(n, "description") // Descriptions are most of a CRD, and slow to decode.
		adapt(n)
	})
	text, err := json.Marshal(adapted)
	if err != nil {
		return nil, err
	}
	result := &spec.Schema{}
	return result, json.Unmarshal(text, result)
}

// walk visits the nodes below n, and then n.
func (n node) walk(visit func(node)) {
	if n == nil {
		return
	}
	for name := range n.child("properties") {
		n.child("properties").child(name).walk(visit)
	}
	n.child("additionalProperties").walk(visit)
	n.child("items").walk(visit)
	visit(n)
}

func (n node) adaptForValidator() {
	if n["x-kubernetes-int-or-string"] == true {
		n["type"] = []any{"integer", "string"}
	}
	// The API server ignores the formats of numbers, and those that it does not know.
	if format, _ := n["format"].(string); n["type"] != "string" || !strfmt.Default.ContainsName(format) {
		delete(n, "format")
	}
}

func (n node) typeConverter(kind schema.GroupVersionKind) (managedfields.TypeConverter, error) {
	root := maps.Clone(n)
	root["x-kubernetes-embedded-resource"] = true
	root["x-kubernetes-group-version-kind"] = []any{map[string]any{"group": kind.Group, "version": kind.Version, "kind": kind.Kind}}
	model, err := root.toOpenAPI(node.addResourceFields)
	if err != nil {
		return nil, err
	}
	return managedfields.NewTypeConverter(map[string]*spec.Schema{kind.Kind: model}, false)
}

// addResourceFields declares the fields that every object has, whatever its CRD
// says. Several managers may each own some of its finalizers and owners.
func (n node) addResourceFields() {
	if !n.isResource() {
		return
	}
	text := node{"type": "string"}
	texts := node{"type": "object", "additionalProperties": text}
	owner := node{"type": "object", "x-kubernetes-map-type": "atomic", "x-kubernetes-preserve-unknown-fields": true, "properties": node{"uid": text}}
	properties := node{}
	maps.Copy(properties, n.child("properties"))
	properties["apiVersion"], properties["kind"] = text, text
	properties["metadata"] = node{"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": node{
		"labels":          texts,
		"annotations":     texts,
		"finalizers":      node{"type": "array", "x-kubernetes-list-type": "set", "items": text},
		"ownerReferences": node{"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": []string{"uid"}, "items": owner},
	}}
	n["properties"] = properties
}

// Package kubetypes recognises the k8s.io/api types that a schema embeds, by
// the names of their fields.
package kubetypes

//go:generate go run ./gen

import (
	"slices"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
)

const podSpec = "k8s.io/api/core/v1.PodSpec"

type kubeType struct {
	// name is the import path, a dot and the name of the type.
	name string

	// identifying holds the dotted paths that a schema of this type must have. A
	// type without any is never detected.
	identifying []string

	fields []string

	// defaults holds, by field, the JSON of each default that k8s.io/api declares.
	defaults map[string]string
}

// Fields returns the JSON names of the fields of a type such as
// "k8s.io/api/core/v1.PodSpec", or nil if the type is not known.
func Fields(name string) []string {
	for i := range table {
		if table[i].name == name {
			return slices.Clone(table[i].fields)
		}
	}
	return nil
}

// Origin tells who is taken to have written a default.
type Origin uint8

const (
	// Kubernetes is the origin of a default that came with an embedded type.
	Kubernetes Origin = iota

	// OperatorValue is the origin of a default on a field of a recognised type, such
	// as a port, for which Kubernetes has another default or none.
	OperatorValue

	// UnknownField is the origin of a default in a field that the table lacks, in the
	// spec of a template. It may be the operator's, or from a newer Kubernetes.
	UnknownField
)

// Detect returns the origin of each default below root that is in a Kubernetes
// type. The default on the field that embeds the type is not, and neither are
// those on the fields that stand beside an inlined type's.
func Detect(root *crd.Schema) map[*crd.Schema]Origin {
	found := origins{}
	found.detect(root, false)
	return found
}

type origins map[*crd.Schema]Origin

func (o origins) setAll(subtree *crd.Schema, origin Origin) {
	subtree.WalkDefaults(func(s *crd.Schema) { o[s] = origin })
}

// detect looks for the outermost types in s.
//
// Operators write their own ports, probes and containers, with the same fields as
// the real ones, so on the fields of such a type the value decides. It does not
// in a pod spec, nor further down in any type. Those are rarely copied, and a
// default there that the table lacks most likely comes from a newer Kubernetes.
func (o origins) detect(s *crd.Schema, inPodSpec bool) {
	types := matchingTypes(s)
	for _, child := range s.Children {
		name, _ := child.Step.FieldName()
		owners := slices.DeleteFunc(slices.Clone(types), func(t *kubeType) bool { return !slices.Contains(t.fields, name) })
		switch {
		case len(owners) > 0:
			o.setAll(child, Kubernetes)
			if child.Default() != nil && !inPodSpec && !mayDeclare(owners, name, child.DefaultValue()) {
				o[child] = OperatorValue
			}
		case len(types) > 0 && isSpecOfTemplate(s):
			o.setAll(child, UnknownField)
			o.detect(child, inPodSpec || slices.ContainsFunc(types, isPodSpec))
		default:
			o.detect(child, inPodSpec)
		}
	}
	if name := s.Child(crd.Field("name")); name.DefaultValue() == "" && isReference(s) {
		o[name] = Kubernetes
	}
}

// isReference reports whether s, which has a name, is or inlines a
// LocalObjectReference. That type gives its name the default "", and is part of
// every key selector. It has too few fields for the table, so the signs are a
// selector's fields, or the mark that controller-gen copies from the type.
func isReference(s *crd.Schema) bool {
	if s.Node.Get("x-kubernetes-map-type").Scalar() == "atomic" {
		return true
	}
	if s.Parent == nil || s.Parent.Parent == nil || s.Step == crd.Field("metadata") {
		return false // The resource, its spec and its metadata refer to nothing.
	}
	selectorFields := []string{"key", "name", "optional"}
	present := 0
	for _, name := range selectorFields {
		if s.Child(crd.Field(name)) != nil {
			present++
		}
	}
	return present == len(s.Children) || present == len(selectorFields)
}

func isPodSpec(t *kubeType) bool { return t.name == podSpec }

// mayDeclare reports whether value counts as the default that one of types has
// for its field.
func mayDeclare(types []*kubeType, field string, value any) bool {
	return slices.ContainsFunc(types, func(t *kubeType) bool {
		return isPodSpec(t) || t.defaults[field] == manifest.Format(value)
	})
}

// isSpecOfTemplate reports whether s is placed as in a PodTemplateSpec. The spec
// of the resource itself is not.
func isSpecOfTemplate(s *crd.Schema) bool {
	template := s.Parent
	return s.Step == crd.Field("spec") && template.Parent != nil &&
		(len(template.Children) == 1 || template.Child(crd.Field("metadata")) != nil)
}

// matchingTypes returns all the types that s is or inlines.
func matchingTypes(s *crd.Schema) []*kubeType {
	if len(s.Children) < 3 {
		return nil // No type that can be detected has so few fields.
	}
	var types []*kubeType
	for i := range table {
		if table[i].matches(s) {
			types = append(types, &table[i])
		}
	}
	return types
}

// matches asks for only half of the fields, so that the schema may come from an
// older or newer Kubernetes than the table.
func (t *kubeType) matches(s *crd.Schema) bool {
	for _, path := range t.identifying {
		field := s
		for name := range strings.SplitSeq(path, ".") {
			if field = field.Child(crd.Field(name)); field == nil {
				return false
			}
		}
	}
	present := 0
	for _, name := range t.fields {
		if s.Child(crd.Field(name)) != nil {
			present++
		}
	}
	return len(t.identifying) > 0 && 2*present >= len(t.fields)
}

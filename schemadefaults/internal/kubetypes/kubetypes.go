// Package kubetypes recognises the k8s.io/api types that a schema embeds, by
// the names of their fields.
package kubetypes

//go:generate go run ./gen

import (
	"slices"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
)

type kubeType struct {
	name    string   // import path, dot, type name
	telling []string // dotted paths that a schema of this type must have
	fields  []string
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

// Detect calls found for each outermost field below s that belongs to a
// Kubernetes type. The field that embeds the type does not, and neither do the
// fields that stand beside those of the type.
func Detect(s *crd.Schema, found func(*crd.Schema)) {
	upstream := upstreamFields(s)
	isTemplate := isTemplate(s)
	for _, child := range s.Children {
		name, _ := child.Step.FieldName()
		if slices.Contains(upstream, name) || isTemplate && (name == "spec" || name == "metadata") {
			found(child)
		} else {
			Detect(child, found)
		}
	}
}

// upstreamFields returns the fields of all the types that s is or inlines.
func upstreamFields(s *crd.Schema) []string {
	if len(s.Children) < 3 {
		return nil
	}
	var fields []string
	for i := range table {
		if table[i].matches(s) {
			fields = append(fields, table[i].fields...)
		}
	}
	return fields
}

// matches asks for only half of the fields, so that the schema may come from an
// older or newer Kubernetes than the table.
func (t *kubeType) matches(s *crd.Schema) bool {
	for _, path := range t.telling {
		field := s
		for name := range strings.SplitSeq(path, ".") {
			if field = field.Child(crd.Field(name)); field == nil {
				return false
			}
		}
	}
	return len(t.telling) > 0 && 2*count(s, t.fields) >= len(t.fields)
}

// count returns how many of the children of s are among fields.
func count(s *crd.Schema, fields []string) int {
	n := 0
	for _, child := range s.Children {
		if name, _ := child.Step.FieldName(); slices.Contains(fields, name) {
			n++
		}
	}
	return n
}

// isTemplate reports whether s wraps a Kubernetes spec, as PodTemplateSpec and
// JobTemplateSpec do. Their own fields are too common to tell them by. In a
// template, a field that the table lacks comes from a newer Kubernetes, unless
// there are so many that the spec must be the operator's variant.
func isTemplate(s *crd.Schema) bool {
	spec := s.Child(crd.Field("spec"))
	if s.Parent == nil || spec == nil || len(s.Children) > 1 && s.Child(crd.Field("metadata")) == nil {
		return false
	}
	known := count(spec, upstreamFields(spec))
	return known > 0 && 4*(len(spec.Children)-known) <= known
}

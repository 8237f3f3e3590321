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
//
// In the spec of a template, such a field may be the operator's or may come from
// a Kubernetes that is newer than the table. Detect passes it to doubtful.
func Detect(s *crd.Schema, found, doubtful func(*crd.Schema)) {
	upstream := upstreamFields(s)
	for _, child := range s.Children {
		if name, _ := child.Step.FieldName(); slices.Contains(upstream, name) {
			found(child)
			continue
		}
		if upstream != nil && isSpecOfTemplate(s) {
			doubtful(child)
		}
		Detect(child, found, doubtful)
	}
}

// isSpecOfTemplate reports whether s is placed as in a PodTemplateSpec. The spec
// of the resource itself is not.
func isSpecOfTemplate(s *crd.Schema) bool {
	template := s.Parent
	return s.Step == crd.Field("spec") && template.Parent != nil &&
		(len(template.Children) == 1 || template.Child(crd.Field("metadata")) != nil)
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
	present := 0
	for _, name := range t.fields {
		if s.Child(crd.Field(name)) != nil {
			present++
		}
	}
	return len(t.telling) > 0 && 2*present >= len(t.fields)
}

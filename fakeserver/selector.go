package fakeserver

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

// selector is the part of a resource that a list or watch asks for.
type selector struct {
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

// matches is false for a nil object.
func (s selector) matches(o *object) bool {
	return o != nil && (s.namespace == "" || s.namespace == o.GetNamespace()) &&
		(s.labels.Empty() || s.labels.Matches(labels.Set(o.GetLabels()))) &&
		s.fields.Matches(fieldsByPath(o.Object))
}

// fieldsByPath reads the name in a field selector as a path into the object.
// That is what it means wherever the API server supports it, bar a few aliases.
type fieldsByPath map[string]any

func (f fieldsByPath) Has(path string) bool { return f.Get(path) != "" }

func (f fieldsByPath) Get(path string) string {
	if value, _, _ := unstructured.NestedFieldNoCopy(f, strings.Split(path, ".")...); value != nil {
		return fmt.Sprint(value)
	}
	return ""
}

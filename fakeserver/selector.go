package fakeserver

import (
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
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
		s.fields.Matches(selectableFields(o))
}

// selectableFields adds the booleans that the API server reads as "false" where
// the object omits them.
func selectableFields(o *object) fields.Fields {
	switch typed := o.typed.(type) {
	case *corev1.Node:
		return withBool{o.Object, "spec.unschedulable", typed.Spec.Unschedulable}
	case *corev1.Pod:
		return withBool{o.Object, "spec.hostNetwork", typed.Spec.HostNetwork}
	}
	return fieldsByPath(o.Object)
}

type withBool struct {
	others fieldsByPath
	path   string
	value  bool
}

func (f withBool) Has(path string) bool { return f.Get(path) != "" }

func (f withBool) Get(path string) string {
	if path == f.path {
		return strconv.FormatBool(f.value)
	}
	return f.others.Get(path)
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

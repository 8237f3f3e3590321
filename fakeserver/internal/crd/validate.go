package crd

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	openapierrors "k8s.io/kube-openapi/pkg/validation/errors"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
)

// Validate returns what is wrong with an object, apart from its CEL rules. In an
// update, old is the stored object. A problem that it had already is let through,
// so that a stricter schema does not lock the objects that exist.
func (s *Schema) Validate(old, content map[string]any) field.ErrorList {
	problems := s.problemsOf(content)
	if len(problems) == 0 || old == nil {
		return problems
	}
	earlier := s.problemsOf(old)
	return slices.DeleteFunc(problems, func(problem *field.Error) bool {
		return slices.ContainsFunc(earlier, func(other *field.Error) bool { return other.Error() == problem.Error() })
	})
}

// ValidateNulls returns all that is wrong with the result of an apply, if that has
// a null where the schema allows none. Any other write would just lose the null.
func (s *Schema) ValidateNulls(applied map[string]any) field.ErrorList {
	content := runtime.DeepCopyJSON(applied)
	content["metadata"] = map[string]any{}
	s.root.setDefaults(content, false)
	problems := s.problemsOf(content)
	if slices.ContainsFunc(problems, func(p *field.Error) bool { return p.Type == field.ErrorTypeTypeInvalid && p.BadValue == "null" }) {
		return problems
	}
	return nil
}

func (s *Schema) problemsOf(content map[string]any) (problems field.ErrorList) {
	for _, err := range validate.NewSchemaValidator(s.openAPI, nil, "", strfmt.Default).Validate(content).Errors {
		problems = append(problems, fieldError(err))
	}
	problems = append(problems, s.root.checkExtensions(content, nil)...)
	slices.SortStableFunc(problems, func(a, b *field.Error) int { return strings.Compare(a.Field, b.Field) })
	return problems
}

// fieldError gives a problem the type and the words that the API server does.
func fieldError(err error) *field.Error {
	var problem *openapierrors.Validation
	if !errors.As(err, &problem) {
		return field.Invalid(nil, "", err.Error())
	}
	path := field.NewPath(strings.TrimPrefix(problem.Name, "."))
	limit, _ := problem.Valid.(int64)
	switch problem.Code() {
	case openapierrors.RequiredFailCode:
		return field.Required(path, "")
	case openapierrors.InvalidTypeCode:
		return field.TypeInvalid(path, problem.Value, err.Error())
	case openapierrors.TooLongFailCode:
		return field.TooLong(path, "", int(limit))
	case openapierrors.MaxItemsFailCode, openapierrors.TooManyPropertiesCode:
		count, _ := problem.Value.(int64)
		return field.TooMany(path, int(count), int(limit))
	case openapierrors.EnumFailCode:
		var allowed []string
		for _, value := range problem.Values {
			allowed = append(allowed, fmt.Sprint(value))
		}
		return field.NotSupported(path, problem.Value, allowed)
	}
	return field.Invalid(path, problem.Value, err.Error())
}

// checkExtensions checks what Kubernetes adds to OpenAPI: a set or a list with
// keys has no duplicates, and an embedded object says what it is.
func (n node) checkExtensions(value any, path *field.Path) (problems field.ErrorList) {
	if n == nil {
		return nil
	}
	switch value := value.(type) {
	case map[string]any:
		for _, name := range []string{"apiVersion", "kind"} {
			if n.isResource() && value[name] == nil {
				problems = append(problems, field.Required(path.Child(name), ""))
			}
		}
		for name, inner := range value {
			child, _ := n.field(name)
			problems = append(problems, child.checkExtensions(inner, path.Child(name))...)
		}
	case []any:
		seen := map[string]bool{}
		for i, item := range value {
			if key, unique := n.keyOf(item); unique {
				text, _ := json.Marshal(key) // It came from JSON.
				if seen[string(text)] {
					problems = append(problems, field.Duplicate(path.Index(i), key))
				}
				seen[string(text)] = true
			}
			problems = append(problems, n.child("items").checkExtensions(item, path.Index(i))...)
		}
	}
	return problems
}

// keyOf returns what identifies an item of the list n, if its items must differ.
func (n node) keyOf(item any) (key any, unique bool) {
	if listType := n["x-kubernetes-list-type"]; listType != "map" {
		return item, listType == "set"
	}
	object, _ := item.(map[string]any)
	names, _ := n["x-kubernetes-list-map-keys"].([]any)
	fields := map[string]any{}
	for name, value := range object {
		if slices.Contains(names, any(name)) {
			fields[name] = value
		}
	}
	return fields, true
}

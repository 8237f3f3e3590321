// Package crd reads CustomResourceDefinitions, and applies their schemas to
// objects. It works on plain JSON values, because the Go types of a CRD are in a
// module that client-go does not require.
package crd

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// GroupVersionKind is the kind of a CRD itself.
var GroupVersionKind = schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}

// Definition is a checked CRD. It never changes, so servers may share it.
type Definition struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Group      string    `json:"group"`
		Names      Names     `json:"names"`
		Scope      string    `json:"scope"`
		Versions   []Version `json:"versions"`
		Conversion struct {
			Strategy string `json:"strategy"`
		} `json:"conversion"`
	} `json:"spec"`

	// spec is the whole of Spec, with its defaults.
	spec map[string]any
}

// Names are the names of a custom kind.
type Names struct {
	Kind       string   `json:"kind"`
	ListKind   string   `json:"listKind"`
	Plural     string   `json:"plural"`
	Singular   string   `json:"singular"`
	ShortNames []string `json:"shortNames"`
	Categories []string `json:"categories"`
}

// Version is one version of a custom kind.
type Version struct {
	Name         string `json:"name"`
	Served       bool   `json:"served"`
	Storage      bool   `json:"storage"`
	Subresources struct {
		Status *struct{} `json:"status"`
		Scale  *Scale    `json:"scale"`
	} `json:"subresources"`
	SelectableFields []struct {
		JSONPath string `json:"jsonPath"`
	} `json:"selectableFields"`
	Validation struct {
		OpenAPIV3Schema map[string]any `json:"openAPIV3Schema"`
	} `json:"schema"`

	schema *Schema
}

// Schema returns the version's schema.
func (v Version) Schema() *Schema { return v.schema }

// Scale has the paths, such as ".spec.replicas", behind a scale subresource.
type Scale struct {
	SpecReplicasPath   string `json:"specReplicasPath"`
	StatusReplicasPath string `json:"statusReplicasPath"`
	LabelSelectorPath  string `json:"labelSelectorPath"`
}

// FieldsIn splits one of the paths of a Scale.
func FieldsIn(path string) []string { return strings.Split(strings.TrimPrefix(path, "."), ".") }

// Validate checks that the replicas of an object fit into a Scale.
func (s *Scale) Validate(content map[string]any) (problems field.ErrorList) {
	for _, path := range []string{s.SpecReplicasPath, s.StatusReplicasPath} {
		if n, _, err := unstructured.NestedInt64(content, FieldsIn(path)...); err != nil || n < 0 || n > math.MaxInt32 {
			problems = append(problems, field.Invalid(field.NewPath(path), n, "should be a non-negative integer of 32 bits"))
		}
	}
	return problems
}

// Parse adds the defaults to a CRD, and checks what the server relies on. The
// Definition keeps the spec of content.
func Parse(content map[string]any) (*Definition, error) {
	object := unstructured.Unstructured{Object: content}
	invalid := func(problems ...*field.Error) error {
		return apierrors.NewInvalid(GroupVersionKind.GroupKind(), object.GetName(), problems)
	}
	if want := GroupVersionKind.GroupVersion().String(); object.GetAPIVersion() != want {
		return nil, invalid(field.NotSupported(field.NewPath("apiVersion"), object.GetAPIVersion(), []string{want}))
	}
	SetDefaults(content)
	d := &Definition{}
	text, err := json.Marshal(content)
	if err == nil {
		err = json.Unmarshal(text, d)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("decode the CustomResourceDefinition %q: %v", object.GetName(), err))
	}
	d.spec, _ = content["spec"].(map[string]any)
	if problems := append(d.checkNames(), d.compileVersions()...); len(problems) > 0 {
		return nil, invalid(problems...)
	}
	return d, nil
}

// SetDefaults adds the defaults of a CRD itself.
func SetDefaults(content map[string]any) {
	kind, _, _ := unstructured.NestedString(content, "spec", "names", "kind")
	for path, value := range map[string]string{"names.singular": strings.ToLower(kind), "names.listKind": kind + "List", "conversion.strategy": "None"} {
		fields := strings.Split("spec."+path, ".")
		given, _, _ := unstructured.NestedString(content, fields...)
		_ = unstructured.SetNestedField(content, cmp.Or(given, value), fields...) // Parse reports a spec of the wrong shape.
	}
}

func (d *Definition) checkNames() (problems field.ErrorList) {
	spec := field.NewPath("spec")
	if !strings.Contains(d.Spec.Group, ".") {
		problems = append(problems, field.Invalid(spec.Child("group"), d.Spec.Group, "should be a domain with at least one dot"))
	}
	if d.Spec.Names.Kind == "" {
		problems = append(problems, field.Required(spec.Child("names", "kind"), ""))
	}
	if d.Metadata.Name != d.Spec.Names.Plural+"."+d.Spec.Group {
		problems = append(problems, field.Invalid(field.NewPath("metadata", "name"), d.Metadata.Name, `must be spec.names.plural+"."+spec.group`))
	}
	if scopes := []string{"Cluster", "Namespaced"}; !slices.Contains(scopes, d.Spec.Scope) {
		problems = append(problems, field.NotSupported(spec.Child("scope"), d.Spec.Scope, scopes))
	}
	return problems
}

func (d *Definition) compileVersions() (problems field.ErrorList) {
	versions := field.NewPath("spec", "versions")
	if stored := d.storageVersions(); len(stored) != 1 {
		problems = append(problems, field.Invalid(versions, stored, "must have exactly one version marked as storage version"))
	}
	for i := range d.Spec.Versions {
		version, path := &d.Spec.Versions[i], versions.Index(i).Child("schema", "openAPIV3Schema")
		if version.Validation.OpenAPIV3Schema == nil {
			problems = append(problems, field.Required(path, "schemas are required"))
			continue
		}
		var err error
		kind := schema.GroupVersionKind{Group: d.Spec.Group, Version: version.Name, Kind: d.Spec.Names.Kind}
		if version.schema, err = compile(kind, version.Validation.OpenAPIV3Schema); err != nil {
			problems = append(problems, field.Invalid(path, field.OmitValueType{}, err.Error()))
		}
	}
	return problems
}

func (d *Definition) storageVersions() (names []string) {
	for _, version := range d.Spec.Versions {
		if version.Storage {
			names = append(names, version.Name)
		}
	}
	return names
}

// Object returns the CRD with no status, and with only the metadata that an
// author writes. Its spec is shared, and must not be changed.
func (d *Definition) Object() *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: map[string]any{"spec": d.spec}}
	object.SetGroupVersionKind(GroupVersionKind)
	object.SetName(d.Metadata.Name)
	object.SetLabels(d.Metadata.Labels)
	object.SetAnnotations(d.Metadata.Annotations)
	return object
}

// Establish gives the CRD in content the status of one that is being served.
func (d *Definition) Establish(content map[string]any) {
	condition := func(conditionType, reason, message string) any {
		return map[string]any{
			"type": conditionType, "status": "True", "reason": reason, "message": message,
			"lastTransitionTime": time.Now().UTC().Format(time.RFC3339),
		}
	}
	status := map[string]any{"conditions": []any{
		condition("NamesAccepted", "NoConflicts", "no conflicts found"),
		condition("Established", "InitialNamesAccepted", "the initial names have been accepted"),
	}}
	earlier, _ := content["status"].(map[string]any)
	maps.Copy(status, earlier)
	status["acceptedNames"] = d.spec["names"]
	stored, _ := status["storedVersions"].([]any)
	if current := any(d.storageVersions()[0]); !slices.Contains(stored, current) {
		status["storedVersions"] = append(slices.Clone(stored), current)
	}
	content["status"] = status
}

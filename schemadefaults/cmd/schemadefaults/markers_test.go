package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/strip"
)

// markedCRD is written by hand; internal/test/e2e/crdupgrade uses controller-gen's.
const markedCRD = `kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  names: {kind: Widget}
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            required: [flag]
            properties:
              flag: {default: true}
              own: {default: 1}
              dnsPolicy: {default: ClusterFirst}
              template: {properties: {a: {default: 1}}}
              groups: {items: {additionalProperties: {properties: {pod: {default: 1}, size: {default: 1}}}}}
  - name: v2
    schema:
      openAPIV3Schema:
        properties:
          spec: {properties: {template: {default: 1}}}
`

// inProjectWith makes a project whose WidgetSpec has the given fields, with
// quotes for backticks. The files in more are added, or replace the usual ones.
func inProjectWith(t *testing.T, fields string, more files) {
	t.Helper()
	project := files{
		"crd.yaml":      markedCRD,
		"go.mod":        "module example.com/op // the operator\n",
		"api/v1/doc.go": "// +groupName=example.com\npackage v1\n",
		"api/v1/types.go": `package v1
import (
	corev1 "k8s.io/api/core/v1"
	"example.com/op/api/shared-types"
	"example.org/first"
	"example.org/second"
)
type Widget struct { Spec *Spec 'json:"spec"' }
type Spec = WidgetSpec
type WidgetSpec struct {
` + fields + "\n}\n",
		"api/v1/types_test.go": "not Go",
		"api/testdata/a.go":    "not Go",
	}
	for name, text := range more {
		project[name] = text
	}
	for name, text := range project {
		project[name] = strings.ReplaceAll(text, "'", "`")
	}
	inFolderWith(t, project)
}

const (
	templateField = "\nTemplate corev1.PodTemplateSpec 'json:\"template,omitempty\"'\n"
	flagField     = "\nFlag bool 'json:\"flag\"'\n"
	ownFields     = flagField + templateField + "Own int 'json:\"own\"'\nGroups []int 'json:\"groups\"'\n"
)

func TestMarkersSelectFields(t *testing.T) {
	shared := func(groupFields string) files {
		return files{"api/shared-types/a.go": "package shared\ntype Groups []map[string]*Group\ntype Group struct {\n" + groupFields + "\n}\n"}
	}
	tests := []struct {
		name, fields string
		more         files
		removed      string
	}{
		{"the native spelling", "// +schemadefaults:skip" + templateField, nil, "template.a"},
		{"the kubebuilder spelling", "// +kubebuilder:default:skip=true" + templateField, nil, "template.a"},
		{"the spelling with a space", "// + kubebuilder:default:skip=true" + templateField, nil, "template.a"},
		{"above the doc comment", "//+schemadefaults:skip=true\n\n// Template is a pod.\n// +optional" + templateField, nil, "template.a"},
		{"beside the field", strings.TrimSpace(templateField) + " // +schemadefaults:skip\nOwn int 'json:\"own\"'", nil, "template.a"},
		{"with CRLF", "// +schemadefaults:skip\r" + templateField, nil, "template.a"},
		{"a misread marker goes from a required field", "// +kubebuilder:default:skip=true" + flagField, nil, "flag"},
		{"a real default of true does not", "// + kubebuilder:default:skip=true" + flagField, nil, ""},
		{"in a struct literal", "Template struct {\n// +schemadefaults:skip\nA int 'json:\"a\"'\n} 'json:\"template\"'", nil, "template.a"},
		{"through a list, a map and another package", "Groups shared.Groups 'json:\"groups\"'",
			shared("// +schemadefaults:skip\nPod int 'json:\"pod\"'\nSize int 'json:\"size\"'\nMore *Group 'json:\"more\"'"), "groups[]{}.pod"},
		{"an inlined type of the project", "// +schemadefaults:skip\nshared.Group 'json:\",inline\"'" + templateField,
			shared("Own int 'json:\"own\"'"), "own"},
		{"an inlined Kubernetes type", "// +schemadefaults:skip\ncorev1.PodSpec 'json:\",inline\"'" + ownFields, nil, "dnsPolicy"},
		{"an inlined type of a third party", "// +schemadefaults:skip\nfirst.Spec 'json:\",inline\"'" + ownFields, nil, "dnsPolicy"},
		{"an inlined Kubernetes type beside an unknown one", "// +schemadefaults:skip\ncorev1.PodSpec 'json:\",inline\"'\nfirst.Spec 'json:\",inline\"'", nil, "dnsPolicy"},
		{"a version that differs from the package's name", "// +schemadefaults:skip" + templateField,
			files{"api/v1/doc.go": "// +groupName=example.com\n// +versionName=v2\npackage v1\n"}, "template"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			inProjectWith(t, tt.fields, tt.more)

			got := execute("", "-json", "-markers", "api", "-markers", "./api/...", "crd.yaml")

			require.Zero(t, got.status, got.stderr)
			var findings []strip.Finding
			require.NoError(t, json.Unmarshal([]byte(got.stdout), &findings))
			require.Len(t, findings, 1)
			assert.Equal(t, tt.removed != "", findings[0].Removed)
			if findings[0].Removed {
				assert.Equal(t, "spec."+tt.removed, findings[0].Path)
			}
		})
	}
}

func TestAMarkerThatCannotWorkIsAnError(t *testing.T) {
	tests := []struct {
		name, fields string
		more         files
		want         string
	}{
		{"there is none", "// Mention +schemadefaults:skip." + templateField, nil, "api: no Go field here or below is marked"},
		{"it is misspelt", "// +schemadefaults:skp" + templateField, nil, "types.go:11:1: unknown marker +schemadefaults:skp"},
		{"it has another value", "// +kubebuilder:default:skip=false" + templateField, nil, "unknown marker"},
		{"it is on a type", "}\n// +schemadefaults:skip\ntype T struct {" + templateField, nil, "types.go:12:1: +schemadefaults:skip is not on a struct field"},
		{"the CRD is out of date", "// +schemadefaults:skip\nT int 'json:\"templates\"'", nil, `spec has no field "templates"; the nearest is spec.template`},
		{"it is for another group", "// +schemadefaults:skip" + templateField,
			files{"api/v1/doc.go": "// +groupName=example.org\npackage v1\n"}, "types.go:11:1: the marked field is in no CRD of the input"},
		{"two inlined types are unknown", "// +schemadefaults:skip\nfirst.A 'json:\",inline\"'\nsecond.B 'json:\",inline\"'", nil,
			"cannot tell the fields of example.org/first.A from those of example.org/second.B"},
		{"the source does not parse", "func", nil, "types.go:11:1"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			inProjectWith(t, tt.fields, tt.more)

			got := execute("", "-markers", "api", "crd.yaml")

			assert.Equal(t, exitError, got.status)
			assert.Contains(t, got.stderr, tt.want)
		})
	}
}

func TestOneRunNamesEveryUnusedMarker(t *testing.T) {
	inProjectWith(t, "// +schemadefaults:skip\nA int 'json:\"first\"'\n// +schemadefaults:skip\nB int 'json:\"second\"'", nil)

	got := execute("", "-markers", "api", "crd.yaml")

	assert.Equal(t, exitError, got.status)
	assert.Regexp(t, `^schemadefaults: api/v1/types.go:11:1: .* "first".*\nschemadefaults: api/v1/types.go:13:1: .* "second".*\n$`, got.stderr)
}

package schemadefaults_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/ctrlsync/ctrlsync/schemadefaults"
)

// The real typed CRD is in a module that this one does not require, so its tests
// are in internal/test/e2e/crdupgrade.

func decode(t *testing.T, manifest string) *unstructured.Unstructured {
	t.Helper()
	var crd unstructured.Unstructured
	require.NoError(t, yaml.Unmarshal([]byte(manifest), &crd))
	return &crd
}

const twoDefaults = "required: [b]\nproperties: {a: {items: {additionalProperties: {default: [1]}}}, b: {default: 2}}\n"

func TestStripObjectAgreesWithStrip(t *testing.T) {
	out, want := strip(t, widget(twoDefaults), paths("spec"))
	crd := decode(t, widget(twoDefaults))
	content := crd.Object

	findings, err := schemadefaults.StripObject(crd, paths("spec"))

	require.NoError(t, err)
	assert.ElementsMatch(t, want, findings)
	assert.Equal(t, decode(t, out), crd)
	assert.Equal(t, crd.Object, content, "the caller's map is stripped too")
}

func TestStripObjectLeavesOtherUsesOfASharedMap(t *testing.T) {
	crd := decode(t, widget("{}"))
	shared := object{"default": 1}
	field(rootSchemas([]object{crd.Object})["widgets.example.com/v1"], "spec")["properties"] = object{"a": shared, "b": shared}

	_, err := schemadefaults.StripObject(crd, paths("spec.a"))

	require.NoError(t, err)
	spec := field(rootSchemas([]object{crd.Object})["widgets.example.com/v1"], "spec")
	assert.Equal(t, object{"a": object{}, "b": object{"default": 1}}, spec["properties"])
}

func TestStripObjectSkipsPathsForAnotherCRD(t *testing.T) {
	opts := paths("gadgets.example.com:spec", "widgets.example.com:spec.b")
	opts.Keep = []string{"gadgets.example.com:spec.z"}

	findings, err := schemadefaults.StripObject(decode(t, widget(twoDefaults)), opts)

	require.NoError(t, err)
	assert.Equal(t, map[string]string{"spec.b": "it is required"}, fates(t, findings))
}

func TestStripObjectChangesNothingAfterAnError(t *testing.T) {
	crd := decode(t, widget(twoDefaults))

	_, err := schemadefaults.StripObject(crd, paths("spec.a", "spec.missing"))

	require.ErrorContains(t, err, `spec has no field "missing"`)
	assert.Equal(t, decode(t, widget(twoDefaults)), crd)
}

func TestStripObjectRefusesWhatIsNotACRD(t *testing.T) {
	tests := []struct {
		name string
		crd  runtime.Object
		want string
	}{
		{"nil", nil, "not a nil one"},
		{"a nil pointer", (*unstructured.Unstructured)(nil), "not a nil one"},
		{"another type", &corev1.Pod{}, "its kind is Pod"},
		{"another kind", decode(t, "kind: Secret"), "its kind is Secret"},
		{"metadata alone", &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{Kind: "CustomResourceDefinition"}}, "has no versions"},
		{"a broken schema", decode(t, widget("properties: 1")), "Unstructured: properties must be a map"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			_, err := schemadefaults.StripObject(tt.crd, schemadefaults.Options{})

			assert.ErrorContains(t, err, tt.want)
		})
	}
}

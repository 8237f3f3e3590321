package crdupgrade

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/retry"

	"github.com/ctrlsync/ctrlsync/schemadefaults"
	"github.com/ctrlsync/ctrlsync/schemadefaults/templatehash"
)

// setDefault sets the default of a field below schema. A nil value removes it.
func setDefault(schema *apiextensionsv1.JSONSchemaProps, value *apiextensionsv1.JSON, path ...string) {
	switch {
	case len(path) == 0:
		schema.Default = value
	case path[0] == "[]":
		setDefault(schema.Items.Schema, value, path[1:]...)
	default:
		property := schema.Properties[path[0]]
		setDefault(&property, value, path[1:]...)
		schema.Properties[path[0]] = property
	}
}

func rootSchema(c *crd) *apiextensionsv1.JSONSchemaProps {
	return c.Spec.Versions[0].Schema.OpenAPIV3Schema
}

func raw(text string) *apiextensionsv1.JSON { return &apiextensionsv1.JSON{Raw: []byte(text)} }

// valid returns controller-gen's CRD without the defaults that it misreads from
// markers, as if the types had no markers.
func valid(t *testing.T) *crd {
	t.Helper()
	c := decodeCRD(t, generate(t))
	setDefault(rootSchema(c), nil, "spec", "misread")
	setDefault(rootSchema(c), nil, "spec", "port")
	return c
}

func templateOf(t *testing.T, object *unstructured.Unstructured) corev1.PodTemplateSpec {
	t.Helper()
	fields, found, err := unstructured.NestedMap(object.Object, "spec", "template")
	require.NoError(t, err)
	require.True(t, found)
	var template corev1.PodTemplateSpec
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &template))
	return template
}

func TestUpgradingACRDWithANewDefaultInTheTemplate(t *testing.T) {
	// The object is stored under a first release. The old one adds a default for
	// rbd.pool, and the next one for imagePullPolicy too.
	const spec = `{misread: {key: a}, template: {spec: {
		containers: [{name: web, image: "web:1"}],
		volumes: [{name: data, rbd: {image: disk, monitors: [a]}}]}}}`
	tests := []struct {
		name                         string
		stripOld, stripNew, baseline bool
		sameHash                     bool
		pool                         string
	}{
		{name: "unstripped, the hash changes", pool: "rbd"},
		{name: "both stripped, it does not", stripOld: true, stripNew: true, sameHash: true},
		{name: "stripping released defaults changes it", stripNew: true},
		{name: "with a baseline, they stay and it does not", stripNew: true, baseline: true, sameHash: true, pool: "rbd"},
	}
	generated := valid(t)
	for i, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			old := generated.DeepCopy()
			old.Spec.Group = fmt.Sprintf("upgrade%d.example.com", i)
			old.Name = "gadgets." + old.Spec.Group
			first, next := old.DeepCopy(), old.DeepCopy()
			setDefault(rootSchema(first), nil, "spec", "template", "spec", "volumes", "[]", "rbd", "pool")
			setDefault(rootSchema(next), raw(`"IfNotPresent"`), "spec", "template", "spec", "containers", "[]", "imagePullPolicy")
			var opts schemadefaults.Options
			var err error
			if tt.stripOld {
				_, err = schemadefaults.StripObject(old, opts)
				require.NoError(t, err)
			}
			if tt.baseline {
				opts.Baseline, err = json.Marshal(old)
				require.NoError(t, err)
			}
			if tt.stripNew {
				_, err = schemadefaults.StripObject(next, opts)
				require.NoError(t, err)
			}
			read := install(t, first, spec)
			before := upgrade(t, old, "old", read)
			hash, err := templatehash.Of(templateOf(t, before))
			require.NoError(t, err)

			after := upgrade(t, next, "next", read)

			assert.Equal(t, before.GetResourceVersion(), after.GetResourceVersion(), "nobody wrote to the object")
			matches, err := templatehash.Matches(hash, templateOf(t, after))
			require.NoError(t, err)
			assert.Equal(t, tt.sameHash, matches)
			assert.Equal(t, tt.pool, templateOf(t, after).Spec.Volumes[0].RBD.RBDPool)
		})
	}
}

// upgrade replaces the installed CRD with next, and returns the object as that serves it.
func upgrade(t *testing.T, next *crd, release string, read func() (*unstructured.Unstructured, error)) (object *unstructured.Unstructured) {
	t.Helper()
	// A default outside the template shows when the upgrade has taken effect.
	setDefault(rootSchema(next), raw(fmt.Sprintf(`{"key":%q}`, release)), "spec", "unmarked")
	require.NoError(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		installed, err := crds.Get(t.Context(), next.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		installed.Spec = next.Spec
		_, err = crds.Update(t.Context(), installed, metav1.UpdateOptions{})
		return err
	}))
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		var err error
		object, err = read()
		require.NoError(collect, err)
		served, _, err := unstructured.NestedString(object.Object, "spec", "unmarked", "key")
		require.NoError(collect, err)
		assert.Equal(collect, release, served)
	}, patience, pollEvery)
	return object
}

// This module has a newer k8s.io/api than the one behind detection.
func TestDetectionMissesNothingInANewerPodTemplate(t *testing.T) {
	detected, selected := valid(t), valid(t)

	_, err := schemadefaults.StripObject(detected, schemadefaults.Options{})
	require.NoError(t, err)
	_, err = schemadefaults.StripObject(selected, schemadefaults.Options{Paths: []string{"spec.template"}})
	require.NoError(t, err)

	assert.Equal(t, rootSchema(selected).Properties["spec"].Properties["template"], rootSchema(detected).Properties["spec"].Properties["template"])
}

func TestAListKeyKeepsItsDefaultWhileAnotherNameLosesItsOwn(t *testing.T) {
	c := valid(t)
	c.Name, c.Spec.Group = "gadgets.keys.example.com", "keys.example.com"
	c.TypeMeta = metav1.TypeMeta{} // as from a typed client

	_, err := schemadefaults.StripObject(c, schemadefaults.Options{})

	require.NoError(t, err)
	pod := rootSchema(c).Properties["spec"].Properties["template"].Properties["spec"].Properties
	envSource := pod["containers"].Items.Schema.Properties["env"].Items.Schema.Properties["valueFrom"]
	assert.Nil(t, envSource.Properties["secretKeyRef"].Properties["name"].Default)
	assert.Equal(t, raw(`""`), pod["imagePullSecrets"].Items.Schema.Properties["name"].Default)
	require.NoError(t, tryCreate(t, c))

	setDefault(rootSchema(c), nil, "spec", "template", "spec", "imagePullSecrets", "[]", "name")
	assert.ErrorContains(t, tryCreate(t, c), "x-kubernetes-list-map-keys")
}

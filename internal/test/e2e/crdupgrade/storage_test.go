package crdupgrade

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlsync/ctrlsync/schemadefaults"
)

// versions is release with a schema of x for each of v1, v2 and so on, and with
// the status subresource. It leaves out a version whose schema is empty.
func versions(group string, storage int, xs ...string) []byte {
	var list string
	for i, x := range xs {
		if x != "" {
			list += fmt.Sprintf("{name: v%d, served: true, storage: %t, subresources: {status: {}}, schema: {openAPIV3Schema: %s}},", i+1, i+1 == storage,
				object("spec: "+object("x: "+x+", unmarked: "+object("key: {type: string}"))+", status: "+object("phase: {type: string}")))
		}
	}
	return fmt.Appendf(nil, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: samples.%s},
		spec: {group: %[1]s, scope: Namespaced, names: {kind: Sample, plural: samples}, versions: [%s]}}`, group, list)
}

// schemadefaults/internal/baseline/diff.go relies on this, which upstream does not
// document: The API server reads an object with the defaults of the version that it is
// stored in, and writes those values out when the storage version has moved.
func TestAMoveOfTheStorageVersionChangesAnObjectExactlyWhereCompareSays(t *testing.T) {
	none, one, three := object("a: {type: integer}"), object("a: {type: integer, default: 1}"), object("a: {type: integer, default: 3}")
	tests := []struct {
		name, v1, v2, stored string
		v2IsNew              bool
		changes              int
	}{
		{"a default that only the new version has", none, three, "{}", false, 1},
		{"also if that version is new", none, three, "{}", true, 1},
		{"in a field that only it has", object(""), three, "{}", true, 1},
		{"in a new optional field", object(""), object("b: " + three), "{b: {}}", true, 0},
		{"another default than the old version's", one, three, "{}", false, 0},
		{"no default where the old version has one", one, none, "{}", false, 0},
		{"a defaulted field that the new version prunes", one, object(""), "{}", false, 1},
		{"a null that the new version does not allow", object("a: {type: integer, default: 3, nullable: true}"), three, "{a: null}", false, 1},
	}
	for i, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			group := fmt.Sprintf("storage%d.example.com", i)
			released, next := versions(group, 1, tt.v1, tt.v2), versions(group, 2, tt.v1, tt.v2)
			if tt.v2IsNew {
				released = versions(group, 1, tt.v1)
			}
			changes, err := schemadefaults.Compare(released, next)
			require.NoError(t, err)
			require.Len(t, changes, tt.changes)
			read := install(t, decodeCRD(t, withoutDefaults(t, released)), "{x: "+tt.stored+"}")
			before := upgrade(t, decodeCRD(t, released), "released", read)
			unwritten := upgrade(t, decodeCRD(t, next), "next", read)
			require.Equal(t, fieldX(t, before), fieldX(t, unwritten), "the upgrade alone changes nothing")

			client := objects.Resource(schema.GroupVersionResource{Group: group, Version: "v2", Resource: "samples"}).Namespace("default")
			_, err = client.Patch(t.Context(), "sample", types.MergePatchType, []byte(`{"status": {"phase": "Ready"}}`), metav1.PatchOptions{}, "status")
			require.NoError(t, err)

			after, err := client.Get(t.Context(), "sample", metav1.GetOptions{})
			require.NoError(t, err)
			assertChangedAsListed(t, changes, before, after)
			assert.Equal(t, before.GetGeneration(), after.GetGeneration(), "only the status was written")
		})
	}
}

// assertChangedAsListed compares spec.x in two states of an object.
func assertChangedAsListed(t *testing.T, changes []schemadefaults.Change, before, after *unstructured.Unstructured) {
	t.Helper()
	var listed []string
	for _, change := range changes {
		listed = append(listed, change.Path)
	}
	// An item is no field, and appears only as part of its list's default, or in
	// place of a null.
	felt := slices.DeleteFunc(differences("spec.x", fieldX(t, before), fieldX(t, after)), func(path string) bool {
		return path[len(path)-1] == ']' && !slices.Contains(listed, path)
	})
	assert.ElementsMatch(t, listed, felt)
}

// This is why the command counts a missing version as a change.
func TestWithoutAReleasedVersionItsClientsLoseTheObject(t *testing.T) {
	t.Parallel()
	const group = "missing.example.com"
	x := object("")
	read := install(t, decodeCRD(t, versions(group, 1, x, x)), "{x: {}}")
	client := objects.Resource(schema.GroupVersionResource{Group: group, Version: "v2", Resource: "samples"}).Namespace("default")
	_, err := client.Get(t.Context(), "sample", metav1.GetOptions{})
	require.NoError(t, err)

	upgrade(t, decodeCRD(t, versions(group, 1, x)), "next", read)

	_, err = client.Get(t.Context(), "sample", metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err), "%v", err)
}

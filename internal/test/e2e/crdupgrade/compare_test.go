package crdupgrade

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ctrlsync/ctrlsync/schemadefaults"
)

// release returns a CRD whose spec has one field, x, with the given schema. The
// field unmarked is for upgrade, which tells by it that the new schema is served.
func release(group, x string) []byte {
	return fmt.Appendf(nil, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: samples.%s},
		spec: {group: %[1]s, scope: Namespaced, names: {kind: Sample, plural: samples}, versions: [
			{name: v1, served: true, storage: true, schema: {openAPIV3Schema: %s}}]}}`,
		group, object("spec: "+object("x: "+x+", unmarked: "+object("key: {type: string}"))))
}

func object(properties string, more ...string) string {
	return "{type: object, " + strings.Join(append(more, "properties: {"+properties+"}"), ", ") + "}"
}

func list(items string, more ...string) string {
	return "{type: array, " + strings.Join(append(more, "items: "+items), ", ") + "}"
}

func mapOf(values string) string { return "{type: object, additionalProperties: " + values + "}" }

// differences returns the paths, in the syntax of a Change, at which two values
// differ. Inside a value that only one side has, it names every field. Keys that
// start with "key" are those of a map.
func differences(path string, before, after any) []string {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	var paths []string
	children := map[string][2]any{}
	for side, value := range []any{before, after} {
		add := func(step string, child any) {
			pair := children[step]
			pair[side] = child
			children[step] = pair
		}
		switch value := value.(type) {
		case map[string]any:
			for key, child := range value {
				if strings.HasPrefix(key, "key") {
					add("{}", child)
				} else {
					add("."+key, child)
				}
			}
		case []any:
			for _, item := range value { // No test has more than one.
				add("[]", item)
			}
		}
	}
	for step, pair := range children {
		paths = append(paths, differences(path+step, pair[0], pair[1])...)
	}
	if len(paths) == 0 || before == nil || after == nil {
		paths = append(paths, path)
	}
	return paths
}

func TestAStoredObjectChangesExactlyWhereCompareSays(t *testing.T) {
	const plain, one, two = "{type: integer}", "{type: integer, default: 1}", "{type: integer, default: 2}"
	const preserve = "x-kubernetes-preserve-unknown-fields: true"
	inner := object("b: " + one)
	// Each object tries to hold every parent that either release knows, and sets no
	// field that has a default. So it feels every change that any object can.
	tests := []struct {
		name, released, next, stored string
		changes                      int
	}{
		{"nothing changes", inner, inner, "{}", 0},
		{"added, changed and dropped", object("a: " + plain + ", b: " + one + ", c: " + one), object("a: " + one + ", b: " + two + ", c: " + plain), "{}", 3},
		{"nullable is dropped beside a default", object("b: {type: integer, default: 1, nullable: true}"), inner, "{b: null}", 1},
		{"also for an item", list("{type: integer, default: 1, nullable: true}"), list(one), "[null]", 1},
		{"nullable is kept beside a default", object("b: {type: integer, default: 1, nullable: true}"), object("b: {type: integer, default: 1, nullable: true}"), "{b: null}", 0},
		{"a new field", object(""), inner, "{}", 1},
		{"a removed field", inner, object(""), "{}", 1},
		{"in the items of a list", list(inner), list(object("b: " + two)), "[{}]", 1},
		{"in the values of a map", mapOf(object("")), mapOf(inner), "{key1: {}}", 1},
		{"in a new optional field", object(""), object("a: " + inner), "{a: {}}", 0},
		{"in a new list", object(""), object("a: " + list(inner)), "{a: [{}]}", 0},
		{"in a new field with a default", object(""), object("a: " + object("b: "+one+", optional: "+inner, "default: {}")), "{a: {optional: {}}}", 2},
		{"in a field with a default, in a new optional one", object(""), object("a: " + object("c: "+object("b: "+one, "default: {}"))), "{a: {c: {}}}", 0},
		{"in a new list that is empty by default", object(""), object("a: " + list(inner, "default: []")), "{a: [{}]}", 1},
		{"in a new list that is not", object(""), object("a: " + list(inner, "default: [{}]")), "{}", 2},
		{"in a field that was stored without a schema", object("", preserve), object("a: " + inner), "{a: {}}", 1},
		{"in the items of such a list", list(object(""), preserve), list(object("a: " + inner)), "[{a: {}}]", 1},
		{"in a listed field of such a parent", object("a: "+object(""), preserve), object("a: " + object("c: "+inner)), "{a: {c: {}}}", 0},
		{"in a map that becomes an object", mapOf(object("")), object("a: " + inner), "{a: {}}", 1},
		{"in an object that becomes a map", object("key1: " + object("")), mapOf(inner), "{key1: {}}", 1},
	}
	for i, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			group := fmt.Sprintf("compare%d.example.com", i)
			released, next := release(group, tt.released), release(group, tt.next)
			changes, err := schemadefaults.Compare(released, next)
			require.NoError(t, err)
			require.Len(t, changes, tt.changes)
			// A write stores the defaults of its time. So the object is written under
			// an earlier release that has none.
			read := install(t, decodeCRD(t, withoutDefaults(t, released)), "{x: "+tt.stored+"}")
			before := upgrade(t, decodeCRD(t, released), "released", read)

			after := upgrade(t, decodeCRD(t, next), "next", read)

			assertChangedAsListed(t, changes, before, after)
			assert.Equal(t, before.GetResourceVersion(), after.GetResourceVersion(), "nobody wrote to the object")
		})
	}
}

func withoutDefaults(t *testing.T, manifest []byte) []byte {
	t.Helper()
	stripped, _, err := schemadefaults.Strip(manifest, schemadefaults.Options{Paths: []string{"."}})
	require.NoError(t, err)
	return stripped
}

func fieldX(t *testing.T, stored *unstructured.Unstructured) any {
	t.Helper()
	value, found, err := unstructured.NestedFieldNoCopy(stored.Object, "spec", "x")
	require.NoError(t, err)
	require.True(t, found)
	return value
}

func TestANewRuleOnAWholeValueChangesNoStoredObject(t *testing.T) {
	const group = "rule.example.com"
	// A default here stands for one that came with k8s.io/api.
	fields := "port: {type: integer}, service: {type: string, default: ''}"
	opts := schemadefaults.Options{Paths: []string{"spec.x"}}
	released, _, err := schemadefaults.Strip(release(group, object(fields)), opts)
	require.NoError(t, err)
	read := install(t, decodeCRD(t, released), "{x: {port: 80}}")
	opts.Baseline = released

	next, _, err := schemadefaults.Strip(release(group, object(fields, "x-kubernetes-validations: [{rule: self == oldSelf}]")), opts)

	require.NoError(t, err)
	stored := upgrade(t, decodeCRD(t, next), "next", read)
	assert.Equal(t, map[string]any{"port": int64(80)}, fieldX(t, stored))
	client := objects.Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: "samples"}).Namespace("default")
	update := func(port int64) error {
		require.NoError(t, unstructured.SetNestedMap(stored.Object, map[string]any{"port": port}, "spec", "x"))
		_, err := client.Update(t.Context(), stored, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	require.NoError(t, update(80), "the unchanged manifest is accepted")
	assert.ErrorContains(t, update(81), "self == oldSelf", "the rule is in force")
}

package schemadefaults_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ctrlsync/ctrlsync/schemadefaults"
)

// compare returns each change as "VERSION PATH OLD NEW".
func compare(t *testing.T, released, next string) []string {
	t.Helper()
	changes, err := schemadefaults.Compare([]byte(released), []byte(next))
	require.NoError(t, err)
	var lines []string
	for _, c := range changes {
		lines = append(lines, fmt.Sprint(c.Version, " ", c.Path, " ", c.Old, " ", c.New))
	}
	return lines
}

func TestCompareListsTheDefaultsThatStoredObjectsCanFeel(t *testing.T) {
	const nested = "{properties: {a: {properties: {b: {default: 1}}}}}"
	addedInA := []string{"v1 spec.a.b <nil> 1"}
	tests := []struct {
		name, released, next string
		want                 []string
	}{
		{"added, changed and dropped", "{properties: {c: {default: 1}, b: {default: x}, a: {}, d: {default: 1}}}",
			"{properties: {c: {}, b: {default: z}, a: {default: false}, d: {default: 1}}}",
			[]string{"v1 spec.a <nil> false", "v1 spec.b x z", "v1 spec.c 1 <nil>"}},
		{"the same value, spelt another way", "{default: {a: 1.0, b: [yes]}}", `{default: {"b": [true], "a": 1}}`, nil},
		{"a number that becomes a string", "{default: 80}", "{default: '80'}", []string{"v1 spec 80 80"}},
		{"null is no default", "{}", "{default: null}", nil},
		{"nullable is dropped beside a default", "{nullable: true, default: 1}", "{default: 1}", []string{"v1 spec <nil> 1"}},
		{"and the default is new", "{nullable: true}", "{nullable: false, default: 1}", []string{"v1 spec <nil> 1"}},
		{"nullable is dropped with no default", "{nullable: true}", "{}", nil},
		{"nullable is added", "{default: 1}", "{nullable: true, default: 1}", nil},
		{"a new field of a released parent", "{properties: {a: {}}}", nested, addedInA},
		{"a field that is removed, with its parent", nested, "{}", []string{"v1 spec.a.b 1 <nil>"}},
		{"items and values", "{items: {additionalProperties: {}}}", "{items: {additionalProperties: {properties: {b: {default: 1}}}}}", []string{"v1 spec[]{}.b <nil> 1"}},
		{"inside a new optional field", "{}", nested, nil},
		{"inside a new field that gets a default", "{}", "{properties: {a: {default: {}, properties: {b: {default: 1}, c: " + nested + "}}}}",
			[]string{"v1 spec.a <nil> map[]", "v1 spec.a.b <nil> 1"}},
		{"a default inside a new optional field fills nothing in", "{}", "{properties: {x: {properties: {a: {default: {}, properties: {b: {default: 1}}}}}}}", nil},
		{"inside a new field that an ancestor's default holds", "{default: {a: {}}}", "{default: {a: {}}, " + nested[1:], addedInA},
		{"inside a new list that is empty by default", "{}", "{properties: {a: {default: [], items: {properties: {b: {default: 1}}}}}}", []string{"v1 spec.a <nil> []"}},
		{"inside one that is not", "{}", "{properties: {a: {default: [{}], items: {properties: {b: {default: 1}}}}}}",
			[]string{"v1 spec.a <nil> [map[]]", "v1 spec.a[].b <nil> 1"}},
		{"inside what was stored without a schema", "{x-kubernetes-preserve-unknown-fields: true}", "{properties: {x: " + nested + "}}", []string{"v1 spec.x.a.b <nil> 1"}},
		{"inside the items of such a list", "{x-kubernetes-preserve-unknown-fields: true, items: {}}", "{items: " + nested + "}", []string{"v1 spec[].a.b <nil> 1"}},
		{"a listed field of such a parent was pruned", "{x-kubernetes-preserve-unknown-fields: true, properties: {x: {}}}", "{properties: {x: " + nested + "}}", nil},
		{"the metadata of an embedded resource", "{x-kubernetes-embedded-resource: true}", "{properties: {metadata: " + nested + "}}", []string{"v1 spec.metadata.a.b <nil> 1"}},
		{"a map that becomes an object", "{additionalProperties: {}}", nested, addedInA},
		{"an object that becomes a map", "{properties: {a: {}}}", "{additionalProperties: {properties: {b: {default: 1}}}}", []string{"v1 spec{}.b <nil> 1"}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			assert.Equal(t, tt.want, compare(t, widget(tt.released), widget(tt.next)))
		})
	}
}

func TestCompareMatchesCRDsAndVersionsByName(t *testing.T) {
	released, next := widget("{default: 1}\n"), widget("{default: 2}\n")
	changed := []string{"v1 spec 1 2"}
	shared := func(crd string) string {
		return strings.Replace(crd, "- name: v1\n    schema:", "- name: v1\n  - name: v0\n  validation:", 1)
	}
	schemaless, _, _ := strings.Cut(released, "    schema:")
	tests := []struct {
		name, released, next string
		want                 []string
	}{
		{"the syntax does not matter", toJSON(t, released, ""), next, changed},
		{"a new CRD has no stored objects", strings.Replace(released, "widgets", "gadgets", 1), next, nil},
		{"nor has a new version", strings.Replace(released, "name: v1", "name: v0", 1), next, nil},
		{"a common v1beta1 schema counts for each version", shared(released), shared(next), []string{"v0 spec 1 2", "v1 spec 1 2"}},
		{"copies of a CRD give a change once", released + "---\n" + released, next + "---\n" + next, changed},
		{"each of several releases counts", released + "---\n" + next, next, changed},
		{"a v1beta1 CRD without a schema stored anything", strings.Replace(schemaless, "/v1", "/v1beta1", 1), next, []string{"v1 spec <nil> 2"}},
		{"a patch without a schema says nothing", released + "---\n" + schemaless, schemaless + "---\n" + released, nil},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			assert.Equal(t, tt.want, compare(t, tt.released, tt.next))
		})
	}
}

func TestCompareListsWhatAMoveOfTheStorageVersionChanges(t *testing.T) {
	// crd has the versions v1 and v2, less one whose fields are "-".
	crd := func(storage int, fields ...string) string {
		text := "kind: CustomResourceDefinition\nmetadata: {name: a.example.com}\nspec:\n  versions:\n"
		for i, properties := range fields {
			if properties != "-" {
				text += fmt.Sprintf("  - {name: v%d, storage: %t, schema: {openAPIV3Schema: {properties: {%s}}}}\n", i+1, i+1 == storage, properties)
			}
		}
		return text
	}
	const none, one, three = "a: {}", "a: {default: 1}", "a: {default: 3}"
	added := []string{"v2 a <nil> 3"}
	tests := []struct {
		name, released, next string
		want                 []string
	}{
		{"to a released version", crd(1, none, three), crd(2, none, three), added},
		{"to a new version", crd(1, none), crd(2, none, three), added},
		{"and the old one goes", crd(1, none), crd(2, "-", three), added},
		{"a default that is also new in its version is listed once", crd(1, none, none), crd(2, none, three), added},
		{"a default that is new in the old version is listed there", crd(1, none), crd(2, three, three), []string{"v1 a <nil> 3"}},
		{"so is one that it drops", crd(1, one), crd(2, none, none), []string{"v1 a 1 <nil>"}},
		{"no move", crd(1, none), crd(1, none, three), nil},
		{"the old default is written out before another applies", crd(1, one), crd(2, one, three), nil},
		{"or before none does", crd(1, one), crd(2, one, none), nil},
		{"a defaulted field that the new version prunes", crd(1, one), crd(2, one, ""), []string{"v2 a 1 <nil>"}},
		{"inside a new optional field", crd(1, none), crd(2, none, "b: {properties: {"+three+"}}"), nil},
		{"a null that the new version does not allow", crd(1, "a: {default: 3, nullable: true}"), crd(2, "a: {default: 3, nullable: true}", three), added},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			assert.Equal(t, tt.want, compare(t, tt.released, tt.next))
		})
	}
}

func TestTheLibraryServesALoopOverSingleCRDs(t *testing.T) {
	named := func(name, spec string) string { return strings.Replace(widget(spec), "widgets", name, 1) }
	released := named("widgets", "{default: 1}\n") + "---\n" + named("gadgets", "{default: 1}\n")
	opts := schemadefaults.Options{Paths: []string{"spec"}, Baseline: []byte(released)}

	_, findings := strip(t, named("news", "{default: 2}"), opts)

	assert.Equal(t, []string{"spec"}, pathsOf(findings, true))
	assert.Empty(t, compare(t, released, named("news", "{default: 2}")))
	assert.Equal(t, []string{"v1 spec 1 2"}, compare(t, released, named("gadgets", "{default: 2}")))
}

func TestAChangeEncodesWithLowerCaseNames(t *testing.T) {
	changes, err := schemadefaults.Compare([]byte(widget("{}")), []byte(widget("{default: 1}")))
	require.NoError(t, err)

	text, err := json.Marshal(changes)

	require.NoError(t, err)
	assert.JSONEq(t, `[{"crd": "widgets.example.com", "version": "v1", "path": "spec", "old": null, "new": 1}]`, string(text))
}

func TestCompareNamesTheSideThatCannotBeRead(t *testing.T) {
	good := []byte(widget("{}"))
	for bad, cause := range map[string]string{"": "holds no CustomResourceDefinition", "a: b: c": "line 1: invalid YAML"} {
		_, err := schemadefaults.Compare([]byte(bad), good)
		assert.Regexp(t, "released: .*"+cause, err)

		_, err = schemadefaults.Compare(good, []byte(bad))
		assert.Regexp(t, "manifest: .*"+cause, err)
	}
}

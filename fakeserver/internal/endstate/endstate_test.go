package endstate_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/endstate"
)

var apps = schema.GroupResource{Group: "example.com", Resource: "apps"}

// stateOf takes the fields of objects, which are parted by ";". An object is
// called "web" unless it has metadata. These names were generated: "db-aaaaa" and so on.
func stateOf(t *testing.T, objects string) *endstate.State {
	var names endstate.Masker
	for _, letter := range "abc" {
		names.AddGenerated("db-" + strings.Repeat(string(letter), 5))
	}
	state := endstate.New(names)
	for text := range strings.SplitSeq(objects, ";") {
		content := map[string]any{"metadata": map[string]any{"name": "web"}}
		require.NoError(t, yaml.Unmarshal([]byte("{"+text+"}"), &content))
		state.Add(apps, &unstructured.Unstructured{Object: content})
	}
	return state
}

func TestCompare(t *testing.T) {
	const long = "the quick brown fox jumps over the lazy dog, and then over "
	tests := []struct {
		name      string
		calm, got string // the calm runs are parted by "|"
		want      string
	}{
		{"a value", `spec: {a.b/c: 1}`, `spec: {a.b/c: 2}`, "apps web: spec[a.b/c] is 2, but 1 in the calm runs"},
		{"a lost field", `a: x`, ``, `apps web: a is unset, but "x" in the calm runs`},
		{"a new field", ``, `a: [x, z]`, `apps web: a is ["x", "z"], but unset in the calm runs`},
		{"the end of a long text", `a: "` + long + `cats"`, `a: "` + long + `rats"`, `apps web: a is ...d then over rats", but ...d then over cats" in the calm runs`},
		{"a missing condition, once", `c: [{type: Ready, status: "True", reason: Ok}]`, ``, "apps web: c[type=Ready] is unset, but set in the calm runs"},
		{"values that swap items", `c: [{name: a, v: 1}, {name: b, v: 0}]`, `c: [{name: a, v: 0}, {name: b, v: 1}]`,
			"apps web: c[name=a].v is 0, but 1 in the calm runs;apps web: c[name=b].v is 1, but 0 in the calm runs"},
		{"another object", ``, `metadata: {name: db}`, "apps db exists, but not in the calm runs;apps web is missing, but exists in the calm runs"},
		{"a duplicate", `metadata: {name: db-aaaaa}`, `metadata: {name: db-bbbbb}; metadata: {name: db-ccccc}`, "apps db-*: there are 2, but 1 in the calm runs"},
		{"a missing password", `a: x | a: z`, ``, `apps web: a is unset, but "x" in the calm runs`},
		{"a time that is missing", `a: "2000-01-01T00:00:00Z"`, ``, `apps web: a is unset, but "TIME" in the calm runs`},
		{"a status that is behind", `metadata: {name: web, generation: 2}, status: {observedGeneration: 2}`, `metadata: {name: web, generation: 3}, status: {observedGeneration: 2}`,
			"apps web: status.observedGeneration is behind the generation, but up to date in the calm runs"},
		{"one more random name", `metadata: {name: a} | metadata: {name: b}`, `metadata: {name: c}; metadata: {name: d}`, "apps with random names: there are 2, but 1 in the calm runs"},
		{"a new field beside random keys", `m: {a: 1} | m: {b: 1}`, `m: {c: 1}, other: 1`, "apps web: other is 1, but unset in the calm runs"},

		{"not a random value", `a: x | a: z`, `a: w`, ""},
		{"not a random name", `metadata: {name: a} | metadata: {name: b}`, `metadata: {name: c}`, ""},
		{"not an order", `a: [1, 2], c: [{p: 1}, {p: 2}]`, `a: [2, 1], c: [{p: 2}, {p: 1}]`, ""},
		{"not a zero", `a: 0, b: {}, c: null`, `d: "", e: [], f: false`, ""},
		{"not a time in a text", `a: "since 2000-01-01T00:00:00Z."`, `a: "since 2000-01-01T00:00:07.5+01:00."`, ""},
		{"not a UID", `a: x-6ba7b810-9dad-11d1-80b4-00c04fd430c8`, `a: x-11111111-9dad-11d1-80b4-00c04fd430c8`, ""},
		{"not a generated suffix", `metadata: {name: db-aaaaa-tls}, m: {db-aaaaa: 1}`, `metadata: {name: db-bbbbb-tls}, m: {db-bbbbb: 1}`, ""},
		{"not a generation", `metadata: {name: web, generation: 2, resourceVersion: "5"}, status: {observedGeneration: 2, childGeneration: 1}`,
			`metadata: {name: web, generation: 4, resourceVersion: "9"}, status: {observedGeneration: 4, childGeneration: 3}`, ""},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			var baseline endstate.Baseline
			for calm := range strings.SplitSeq(tt.calm, "|") {
				baseline = append(baseline, stateOf(t, calm))
			}
			var texts []string
			for _, d := range baseline.Compare(stateOf(t, tt.got)) {
				texts = append(texts, d.Text)

				rule, err := endstate.ParseRule(endstate.Entry(apps, d.Path))
				require.NoError(t, err)
				assert.True(t, endstate.Rules{rule}.Cover(apps, d.Path), "the suggested entry accepts the difference")
			}
			assert.Equal(t, tt.want, strings.Join(texts, ";"))
		})
	}
}

func TestARuleCoversAPathHoweverItIsTyped(t *testing.T) {
	const path = "spec.pods[name=db].labels[example.com/tier]"
	for entry, want := range map[string]bool{
		"apps":                                      true,
		"apps.example.com:spec":                     true,
		" apps: .spec.pods ":                        true,
		"apps:spec.pods[*].labels":                  true,
		"apps:spec.pods.labels.example.com/tier":    true,
		`apps:spec.pods.labels.example\.com/tier`:   true,
		`apps:spec.pods.labels["example.com/tier"]`: true,
		"apps:spec.pods[name=db]":                   true,
		"apps:spec.pods[name=web]":                  false,
		"apps:spec.pod":                             false,
		"apps:spec.pods.labels.example":             false,
		"apps:labels":                               false,
		"pods:spec":                                 false,
	} {
		rule, err := endstate.ParseRule(entry)
		require.NoError(t, err, entry)
		assert.Equal(t, want, endstate.Rules{rule}.Cover(apps, path), entry)
	}
	for _, entry := range []string{"", ":spec", "apps:", "apps:spec.pods[0]"} {
		_, err := endstate.ParseRule(entry)
		assert.Error(t, err, entry)
	}
}

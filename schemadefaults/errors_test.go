package schemadefaults_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ctrlsync/ctrlsync/schemadefaults"
)

// schemadefaults/internal/manifest/syntaxerror.go relies on this, which upstream does not
// document: The YAML parsers' messages keep their form, and count lines from zero for
// faults of grammar.
func TestBrokenInputIsRefusedWithItsLineAndCause(t *testing.T) {
	line := func(inSpec int, cause string) string { return fmt.Sprintf("line %d: %s", headerLines+inSpec, cause) }
	var padding, bomb, aliasChain strings.Builder
	for i := range 500 {
		fmt.Fprintf(&padding, "  p%d: {}\n", i)
	}
	bomb.WriteString("a0: &a0 [x, x, x, x, x, x, x, x, x]\n")
	for i := range 30 {
		fmt.Fprintf(&bomb, "a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	nested := func(depth int, inner string) string {
		return strings.Repeat("[", depth) + inner + strings.Repeat("]", depth)
	}
	aliasChain.WriteString("a: &a " + nested(600, "") + "\nb: " + nested(600, "*a"))

	tests := []struct{ name, in, want string }{
		{"bad indentation far into a map", widget("properties:\n" + padding.String() + " stray: {}\n" + padding.String()), line(502, "invalid YAML")},
		{"bad indentation far into a list", "a:\n" + strings.Repeat("  - b: c\n", 500) + "  d: e\n", "line 502: invalid YAML"},
		{"a tab", widget("type: object\n") + "\ttitle: a\n", line(2, "invalid YAML: found a tab character that violates indentation; indent with spaces")},
		{"a control character", widget("type: object\ntitle: \x1a\n"), line(2, "invalid YAML: control characters")},
		{"a no-break space", "a:\u00a0b\nc: d\n", "followed by a no-break space"},
		{"an unclosed quote", widget("type: object\ntitle: 'a\nformat: b\n"), line(2, "invalid YAML")},
		{"an unknown alias", widget("type: object\ntitle: *a\nformat: b\n"), line(2, "invalid YAML: unknown anchor 'a'")},
		{"invalid UTF-8", widget("type: object\ntitle: \xff\nformat: b\n"), line(2, "invalid YAML: invalid leading UTF-8")},
		{"a merge conflict", widget("type: object\n") + "<<<<<<< HEAD\na: b\n", line(2, "invalid YAML")},
		{"a fault in a later document", "a: b\n---\nc: d\n---\ne: f: g\n", "line 5: invalid YAML"},
		{"a fault in a template", "{{ if .a }}\n" + widget("a: b: c\n"), line(2, "invalid YAML")},
		{"a fault beside braces in text", "a: say {{ this }}\nb: c: d\n", "line 2: invalid YAML"},
		{"truncated JSON", "{\n\"a\": [\n1", "line 3: invalid JSON: unexpected end"},
		{"JSON without a comma", "{\"a\": 1}\n{\n\"a\": \"1\"\n\"b\": 2}", "line 4: invalid JSON"},
		{"truncated UTF-16", "\xff\xfea", "not valid UTF-16"},
		{"properties that are a list", widget("properties: [a]\n"), line(1, "properties must be a map, not a list")},
		{"a property that is a string", widget("properties:\n  a: string\n"), line(2, "a must be a map, not a string")},
		{"a CRD without a name", strings.Replace(widget("{}"), "name: widgets", "title: widgets", 1), "line 1: the CustomResourceDefinition has no metadata.name"},
		{"a version without a name", strings.Replace(widget("{}"), "name: v1", "served: true", 1), "line 8: a version has no name"},
		{"a merge of a string", "<<: a\n", "line 1: << needs a map"},
		{"more than 64 MiB", strings.Repeat("#", 64<<20+1), "larger than the limit of 64 MiB"},
		{"too many items", "a: b\nc: [" + strings.Repeat("1,", 2e6) + "]", "line 2: more than the limit of 2000000 values"},
		{"too many keys", strings.Repeat("a:\n", 2e6+1), "line 2000001: more than the limit of 2000000 values"},
		{"too many pairs, with no space after the colon", "a: [" + strings.Repeat(`"b":1,`, 1e6) + "]", "line 1: more than the limit of 2000000 values"},
		{"too many documents", strings.Repeat("---\n", 2e6+1), "more than the limit of 2000000 values"},
		{"too many JSON values", `{"a": [` + strings.Repeat("1,", 2e6) + "1]}", "more than the limit of 2000000 values"},
		{"deep YAML", "a: " + nested(1000, ""), "line 1: nested more than 1000 levels"},
		{"very deep YAML", "a:\n  b: " + nested(1e5, ""), "line 2: nested more than 1000 levels"},
		{"deep JSON", `{"a": ` + nested(1000, "") + "}", "line 1: nested more than 1000 levels"},
		{"very deep JSON", `{"a": ` + nested(1e5, "") + "}", "line 1: nested more than 1000 levels"},
		{"depth through aliases", aliasChain.String(), "line 2: nested more than 1000 levels"},
		{"runaway aliases", bomb.String(), "runaway aliases"},
		{"an alias to itself", "a: &a [*a]\n", "line 1: the alias *a is inside its own anchor"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			out, findings, err := schemadefaults.Strip([]byte(tt.in), schemadefaults.Options{})

			require.ErrorContains(t, err, tt.want)
			assert.Nil(t, out)
			assert.Nil(t, findings)
		})
	}

	t.Run("1000 levels are allowed", func(t *testing.T) {
		for _, in := range []string{"a: " + nested(999, ""), `{"a": ` + nested(999, "") + "}"} {
			out, _ := strip(t, in, schemadefaults.Options{})
			assert.Equal(t, in, out)
		}
	})
}

func TestFindingTheLineOfAnErrorTakesLittleMemory(t *testing.T) {
	const lines = 1 << 20
	for _, fault := range []string{"c: d: e\n", " c: d\n"} {
		in := []byte("a:\n  b: []" + strings.Repeat("\n", lines) + fault)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)

		_, _, err := schemadefaults.Strip(in, schemadefaults.Options{})

		runtime.ReadMemStats(&after)
		require.ErrorContains(t, err, fmt.Sprintf("line %d: invalid YAML", lines+2))
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(16*lines), "bytes allocated, which is 1 GiB for the largest input")
	}
}

func TestAPathThatCannotWorkIsAnError(t *testing.T) {
	in := widget("properties:\n  template: {}\n  groups: {items: {properties: {template: {}}}}\n")
	tests := []struct{ path, want string }{
		{"spec.tmplate", `in widgets.example.com/v1, spec has no field "tmplate"; the nearest is spec.template`},
		{"Spec.Template", "the nearest is spec.template"},
		{"spec.groups.template", "the nearest is spec.groups[].template"},
		{"spec.groups{}.template", "spec.groups is not a map; the nearest is spec.groups[].template"},
		{"spec.template[]", "spec.template is not a list"},
		{"gadgets.example.com:spec", "no CRD of that name, only widgets.example.com"},
		{"widgets.example.com/v2:spec", `no schema for a version "v2"`},
		{"", "names no field"},
		{":spec", "the prefix must be"},
		{"spec..template", "a field name is missing"},
		{"spec.groups[0]", "write [] for the items of a list"},
		{"spec.template,spec.groups", "one path at a time"},
		{`spec."template`, "bad quoted name"},
	}
	for _, tt := range tests {
		t.Run(tt.path, func(t *testing.T) {
			for role, opts := range map[string]schemadefaults.Options{"path": paths(tt.path), "keep": {Keep: []string{tt.path}}} {
				_, _, err := schemadefaults.Strip([]byte(in), opts)

				require.ErrorContains(t, err, fmt.Sprintf("%s %q: ", role, tt.path))
				assert.ErrorContains(t, err, tt.want)
			}
		})
	}
}

func TestABaselineThatCannotWorkIsAnError(t *testing.T) {
	for baseline, want := range map[string]string{
		"":               "Options.Baseline: it holds no CustomResourceDefinition",
		"kind: Secret\n": "Options.Baseline: it holds no CustomResourceDefinition",
		"a: b: c\n":      "Options.Baseline: line 1: invalid YAML",
	} {
		_, _, err := schemadefaults.Strip([]byte(widget("{}")), schemadefaults.Options{Baseline: []byte(baseline)})

		assert.ErrorContains(t, err, want)
	}
}

package schemadefaults_test

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/ctrlsync/ctrlsync/schemadefaults"
)

// requireSound checks a result against kubectl's reading of it, and that a second
// run has nothing left to do.
func requireSound(t *testing.T, in, out []byte, findings []schemadefaults.Finding, opts schemadefaults.Options) {
	t.Helper()
	requireOnlyReportedDefaultsWent(t, in, out, findings)
	again, _, err := schemadefaults.Strip(out, opts)
	require.NoError(t, err)
	require.Equal(t, string(out), string(again))
}

// hasRenamedKey reports whether kubectl may have respelt a key, as it does with
// "on" and "0x1". Findings show those as written, and kubectl picks at random
// between two that it spells alike.
func hasRenamedKey(value any) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, hasRenamedKey)
	case object:
		for key, child := range value {
			if key == "true" || key == "false" || strings.IndexAny(key, "-.0123456789") == 0 || hasRenamedKey(child) {
				return true
			}
		}
	}
	return false
}

func FuzzSplice(f *testing.F) {
	for _, layout := range layouts() {
		f.Add(layout.before, false)
	}
	f.Add(`{"default": [1, {"a": null}], "items": {"title": "\"" , "default":true}}`, true)
	f.Add("{\n\t\"default\": 1e3\n}", true)
	f.Add("default: a\n{{- if .b }}\ntitle: {{ .c }}\n{{- end }}\n", false)
	f.Fuzz(func(t *testing.T, spec string, asJSON bool) {
		in := []byte(widget(spec))
		if asJSON {
			in = []byte(strings.Replace(toJSON(t, widget("SPEC"), " "), `"SPEC"`, spec, 1))
		}

		out, findings, err := schemadefaults.Strip(in, paths("spec"))

		documents, kubectlErr := kubectlReads(in)
		if kubectlErr != nil || len(documents) != 1 {
			return
		}
		if err != nil {
			require.NotContains(t, err.Error(), "would change something else")
			return
		}
		if hasRenamedKey(documents[0]) {
			return
		}
		requireSound(t, in, out, findings, paths("spec"))
	})
}

func FuzzPath(f *testing.F) {
	for _, path := range []string{"spec", ".", "spec.list[].a", "spec.map{}", `widgets.example.com/v1:spec."x-y"`, "spec.obj[*]", "a.b:c", `"\xff".`} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, text string) {
		in := []byte(withRule(t, "true"))
		if out, findings, err := schemadefaults.Strip(in, paths(text)); err == nil {
			requireSound(t, in, out, findings, paths(text))
		}

		// Whatever a field is called, the path in its finding selects it.
		if !utf8.ValidString(text) {
			return
		}
		crd := decode(t, widget("{}"))
		field(rootSchemas([]object{crd.Object})["widgets.example.com/v1"], "spec")["properties"] = object{text: object{"default": 1}}
		in, err := crd.MarshalJSON()
		require.NoError(t, err)
		_, all := strip(t, string(in), paths("spec"))
		require.Len(t, all, 1)
		out, one := strip(t, string(in), paths(all[0].Path))
		require.Equal(t, all, one)
		requireOnlyReportedDefaultsWent(t, in, []byte(out), one)
	})
}

func FuzzCEL(f *testing.F) {
	for _, tt := range rules() {
		f.Add(tt.rule)
	}
	f.Fuzz(func(t *testing.T, rule string) {
		// Nothing that follows may hide the read of self.a.
		crd := decode(t, withRule(t, ""))
		spec := field(rootSchemas([]object{crd.Object})["widgets.example.com/v1"], "spec")
		spec["x-kubernetes-validations"] = []any{object{"rule": "self.a > 0 && " + rule}}
		in, err := crd.MarshalJSON()
		require.NoError(t, err)

		out, findings := strip(t, string(in), paths("spec"))

		require.Contains(t, pathsOf(findings, false), "spec.a")
		requireSound(t, in, []byte(out), findings, paths("spec"))
	})
}

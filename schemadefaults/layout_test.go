package schemadefaults_test

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ctrlsync/ctrlsync/schemadefaults"
)

// layouts are schemas of spec before and after all their defaults are selected.
// They seed the fuzz test too.
func layouts() []struct{ name, before, after string } {
	return []struct{ name, before, after string }{
		{"the first key", "default: a\ntype: string\n", "type: string\n"},
		{"the last key", "type: string\ndefault: a\n", "type: string\n"},
		{"the last key, with no final newline", "type: string\ndefault: a", "type: string\n"},
		{"the only key", "default: a # why\n", "{} # why\n"},
		{"no value", "default:\ntype: string\n", "type: string\n"},
		{"a quoted key", "'default' : a\ntype: string\n", "type: string\n"},
		{"comments stay", "# above\ndefault: a # beside\n# below\n\ntype: string\n", "# above\n# beside\n# below\n\ntype: string\n"},
		{"a hash in the value", "default: a#b\ntype: string\n", "type: string\n"},
		{"a map", "default:\n  a:\n    default: 1\n  b: []\ntype: object\n", "type: object\n"},
		{"a list that is not indented", "default:\n- a\n- b: c\n-\ntype: array\n", "type: array\n"},
		{"a folded plain value", "default: one\n  two\n\n  three\ntype: string\n", "type: string\n"},
		{"a long quoted value", "default: \"a\\\"\n  # b\"\ntype: string\n", "type: string\n"},
		{"doubled quotes", "default: 'it''s'\ntype: string\n", "type: string\n"},
		{"a literal block", "default: |- # why\n  a\n\n  # b\n# next\ntype: string\n", "# next\ntype: string\n"},
		{"an empty block", "default: >\ntype: string\n", "type: string\n"},
		{"a flow value on several lines", "default: {a: [1, 2,\n  '}'], b: {}, # c\n  }\ntype: object\n", "type: object\n"},
		{"a tag and an anchor", "default: !!str &x 1\ntype: string\n", "type: string\n"},
		{"only a tag", "default: !\ntype: string\n", "type: string\n"},
		{"a template that is not Helm's", "default: '{{ .Name }}'\ntype: string\n", "type: string\n"},
		{"first in braces", "{default: a, type: string}\n", "{type: string}\n"},
		{"last in braces", "{ type: string, default: a }\n", "{ type: string }\n"},
		{"alone in braces", "{ default: a }\n", "{}\n"},
		{"before a trailing comma", "{type: string, default: a,}\n", "{type: string, }\n"},
		{"after a key that ends in a colon", "{a:,default: b }\n", "{a:, }\n"},
		{"after a comma that touches a comment", "{title: a,# t\ndefault: b}\n", "{title: a,# t\n}\n"},
		{"between a comma and a comment", "{title: a,default: b # d\n}\n", "{title: a,# d\n}\n"},
		{"in braces among comments", "{\n  type: string, # t\n  default: a # d\n}\n", "{\n  type: string # t\n  # d\n}\n"},
		{"after wide characters", "{title: 'é世😀', default: é, type: string}\n", "{title: 'é世😀', type: string}\n"},
		{"after a Unicode line break", "title: \"a\u2028 b\"\ndefault: a\n", "title: \"a\u2028 b\"\n"},
		{"a description does not take in a comment", "description: |\n  text\ndefault: a\n    # note\ntype: string\n", "description: |\n  text\n# note\ntype: string\n"},
		{"a description does not take in an empty line", "description: |+\n  text\ndefault: a\n\ntype: string\n", "description: |+\n  text\ntype: string\n"},
		{"a default in a description", "description: |\n  default: a\ndefault: b\n", "description: |\n  default: a\n"},
		{"a default in an example", "example:\n  default: a\ndefault: b\n", "example:\n  default: a\n"},
		{"a property named default", "properties:\n  default:\n    default: a\n    type: string\n", "properties:\n  default:\n    type: string\n"},
		{"a schema shared by an alias", "properties:\n  a: &s\n    default: 1\n    type: integer\n  b: *s\n", "properties:\n  a: &s\n    type: integer\n  b: *s\n"},
		{"a schema shared by a merge", "properties:\n  a: &s {default: 1}\n  b: {<<: *s, title: b}\n", "properties:\n  a: &s {}\n  b: {<<: *s, title: b}\n"},
		{"a value shared by an alias", "properties:\n  a: {default: &v 1}\n  b: {default: *v}\n", "properties:\n  a: {}\n  b: {}\n"},
	}
}

func TestOnlyTheBytesOfADefaultChange(t *testing.T) {
	for _, tt := range layouts() {
		t.Run(tt.name, func(t *testing.T) {
			for _, lineEnd := range []string{"\n", "\r\n"} {
				in := strings.ReplaceAll(widget(tt.before), "\n", lineEnd)

				out, findings := strip(t, in, paths("spec"))

				assert.Equal(t, strings.ReplaceAll(widget(tt.after), "\n", lineEnd), out)
				requireOnlyReportedDefaultsWent(t, []byte(in), []byte(out), findings)
			}
		})
	}
}

func TestADefaultThatCannotBeCutOutAloneStays(t *testing.T) {
	tests := []struct{ name, spec, reason string }{
		{"shared with a field that is not selected", "properties:\n  a: &s {default: 1}\n  b: *s\n", "alias shares it"},
		{"its anchor is used elsewhere", "properties:\n  a: {default: &v 1}\n  b: {maximum: *v}\n", "anchor that is used elsewhere"},
		{"it hides a merged default", "properties:\n  b: &s {default: 1}\n  a: {<<: *s, default: 2}\n", "overrides another"},
		{"it is written twice", "properties:\n  a:\n    default: 1\n    default: 2\n", "overrides another"},
		{"its key is explicit", "properties:\n  a:\n    ? default\n    : 1\n", "not written as"},
		{"its value is a Helm directive", "properties:\n  a:\n    default: {{ .Values.a | quote }}\n", "Helm directive"},
		{"its value is a Helm directive in quotes", "properties:\n  a:\n    default: '{{ .Release.Name }}'\n", "Helm directive"},
		{"Helm adds the other keys below", "properties:\n  a:\n    default: 1\n    {{- include \"int\" . | nindent 16 }}\n", "Helm directive"},
		{"Helm adds the other keys above", "properties:\n  a:\n    {{- include \"int\" . | nindent 16 }}\n    default: 1\n", "Helm directive"},
		{"a Helm directive writes its value", "properties:\n  a:\n    default:\n    {{- toYaml .Values.a | nindent 18 }}\n", "Helm directive"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			out, findings := strip(t, widget(tt.spec), paths("spec.a"))

			assert.Equal(t, widget(tt.spec), out)
			assert.Contains(t, fates(t, findings)["spec.a"], tt.reason)
		})
	}
}

func utf16File(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestEveryFormOfAFileGivesTheSameFindings(t *testing.T) {
	before := widget("properties:\n  a:\n    default: {b: [1, 1.5, yes, é😀]}\n    type: object\n  c:\n    default: ''\n  d:\n    allOf: []\n    default: 0x10\n")
	after := widget("properties:\n  a:\n    type: object\n  c:\n    {}\n  d:\n    allOf: []\n")
	want := []schemadefaults.Finding{
		{CRD: "widgets.example.com", Version: "v1", Path: "spec.a", Value: object{"b": []any{int64(1), 1.5, true, "é😀"}}, Removed: true},
		{CRD: "widgets.example.com", Version: "v1", Path: "spec.c", Value: "", Removed: true},
		{CRD: "widgets.example.com", Version: "v1", Path: "spec.d", Value: int64(16), Removed: true},
	}
	const other = "kind: ConfigMap\ndata:\n  default: a\n"
	indented := func(s string) string { return strings.ReplaceAll(s, "\n", "\n  ") + "\n" }
	forms := map[string]func(string) string{
		"YAML":                  func(s string) string { return s },
		"a BOM":                 func(s string) string { return "\ufeff" + s },
		"a BOM in mid-stream":   func(s string) string { return other + "---\n\ufeff" + s },
		"bare CR":               func(s string) string { return strings.ReplaceAll("---\n"+s, "\n", "\r") },
		"UTF-16LE":              func(s string) string { return utf16File(binary.LittleEndian, s) },
		"UTF-16BE JSON":         func(s string) string { return utf16File(binary.BigEndian, toJSON(t, s, " ")) },
		"among other documents": func(s string) string { return "---\n---\n" + other + "--- # the CRD\n" + s + "...\n---\n- a\n" },
		"a version directive":   func(s string) string { return "%YAML 1.2\n---\n" + s },
		"a List":                func(s string) string { return "kind: List\nitems:\n- kind: Secret\n- " + indented(s) },
		"a typed list": func(s string) string {
			return "kind: CustomResourceDefinitionList\nitems:\n- " + indented(s[strings.Index(s, "metadata"):])
		},
		"minified JSON":          func(s string) string { return toJSON(t, s, "") },
		"JSON with tabs":         func(s string) string { return toJSON(t, s, "\t") },
		"JSON with CRLF and BOM": func(s string) string { return "\ufeff" + strings.ReplaceAll(toJSON(t, s, "  "), "\n", "\r\n") },
		"JSON with escapes": func(s string) string {
			return strings.NewReplacer("😀", `\ud83d\ude00`, "/", `\/`, "default", `d\u0065fault`).Replace(toJSON(t, s, ""))
		},
		"keys in another order": func(s string) string {
			rest, last, _ := strings.Cut(s, "              c:")
			return strings.Replace(rest, "              a:", "              c:"+last+"              a:", 1)
		},
		"a JSON stream":     func(s string) string { return toJSON(t, other, "") + toJSON(t, s, "") },
		"JSON after YAML":   func(s string) string { return other + "---\n" + toJSON(t, s, "  ") },
		"JSON with comment": func(s string) string { return "# generated\n" + toJSON(t, s, "  ") },
		"v1beta1": func(s string) string {
			return strings.NewReplacer("k8s.io/v1", "k8s.io/v1beta1", "versions:\n  - name: v1\n    schema:", "version: v1\n  validation:").Replace(s)
		},
		"a Helm template": func(s string) string {
			return "{{- /* a }} b\n*/ -}}\n{{- if .Values.crds }}\n" + strings.Replace(s, "metadata:\n", `metadata:
  labels: {{- include "labels" . | nindent 4 }}
    app: {{ template "name" . }}-{{ "}}" }}
    chart: "{{ include "chart" . }}" {{/* why */}}
    {{ .Values.key }}: {{ if .Values.a }}a{{ else }}b{{ end }}
  {{- with .Values.annotations }} {{ toYaml .
      | nindent 2 }}{{ end }}
`, 1) + "{{- end }}\n---\n{{ range .Values.more }}a: b: c\n"
		},
	}
	for name, form := range forms {
		t.Run(name, func(t *testing.T) {
			out, findings := strip(t, form(before), paths("spec"))

			assert.Equal(t, want, findings)
			assert.Equal(t, form(after), out)
		})
	}
}

func TestFindingsShowHelmDirectivesAsWritten(t *testing.T) {
	in := strings.Replace(widget("default: {{ .Values.a }}/{{ .Values.b }}\n"), "widgets.example.com", "widgets.{{ .Values.group }}", 1)

	_, findings := strip(t, in, paths("spec"))

	require.Len(t, findings, 1)
	assert.Equal(t, "widgets.{{ .Values.group }}", findings[0].CRD)
	assert.Equal(t, "{{ .Values.a }}/{{ .Values.b }}", findings[0].Value)
}

func TestWhatIsNotACRDPassesThrough(t *testing.T) {
	for _, in := range []string{"", "# nothing\n", "text", "[1]", strings.Replace(widget("default: 1\n"), "apiextensions.k8s.io", "example.com", 1)} {
		out, findings := strip(t, in, schemadefaults.Options{})

		assert.Equal(t, in, out)
		assert.Empty(t, findings)
	}
}

func TestTheResultSharesNoMemoryWithTheInput(t *testing.T) {
	in := []byte("kind: Secret\n")
	out, _, err := schemadefaults.Strip(in, schemadefaults.Options{})
	require.NoError(t, err)

	clear(out)

	assert.Equal(t, "kind: Secret\n", string(in))
}

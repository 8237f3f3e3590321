package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// databases returns a CRD whose versions v1, v2 and so on have these fields in spec.
func databases(fields ...string) string {
	crd := "kind: CustomResourceDefinition\nmetadata: {name: dbs.example.com}\nspec:\n  versions:\n"
	for i, text := range fields {
		crd += fmt.Sprintf("  - {name: v%d, schema: {openAPIV3Schema: {properties: {spec: {properties: {%s}}}}}}\n", i+1, text)
	}
	return crd
}

func TestCompareIsAGate(t *testing.T) {
	content := files{
		"released.yaml": databases(`image: {default: "db:1"}, imageTag: {}, tuning: {properties: {gone: {default: 1}}}, same: {default: 1}`),
		"next.yaml":     databases(`image: {default: "db:2"}, imageTag: {default: <b>}, same: {default: 1}`, "same: {default: 2}"),
		"other.yaml":    widgets,
		"secret.yaml":   secret,
	}
	const image, imageTag, gone = "  changed spec.image: \"db:1\" -> \"db:2\"\n", "  added   spec.imageTag: none -> \"<b>\"\n", "  dropped spec.tuning.gone: 1 -> none\n"
	const all = "dbs.example.com v1: 3 changes\n" + image + imageTag + gone
	tests := []struct {
		name, args     string
		status         int
		stdout, stderr string // stderr need only be a part.
	}{
		{"a change fails it", "next.yaml", 1, all, "compared 1 CRD version: 3 defaults can change stored objects, 3 not allowed"},
		{"no change passes", "released.yaml", 0, "", "no default changes a stored object"},
		{"allow covers whole names, and a removed field", "next.yaml -allow spec.image -allow dbs.example.com/v1:spec.tuning", 1,
			"dbs.example.com v1: 2 changes, allowed\n" + image + gone + "dbs.example.com v1: 1 change\n" + imageTag, "1 not allowed"},
		{"it passes if all are allowed", "next.yaml -allow spec", 0, strings.Replace(all, "changes", "changes, allowed", 1), "as allowed"},
		{"allow for another version covers nothing", "next.yaml -allow dbs.example.com/v2:spec", 1, all, "3 not allowed"},
		{"nor for another CRD", "next.yaml other.yaml -allow widgets.example.com:spec", 1, all, "3 not allowed"},
		{"a new version is pointed out", "next.yaml", 1, all, "not compared: dbs.example.com v2 is not in the baseline"},
		{"so is a CRD that is missing", "other.yaml", 0, "", "not compared: dbs.example.com v1 is not in the input"},
		{"JSON without a change is an empty list", "-json released.yaml", 0, "[]\n", ""},

		{"a misspelt allow", "next.yaml -allow spec.imag", 2, "", `allow "spec.imag": in dbs.example.com/v1, spec has no field "imag"; the nearest is spec.image`},
		{"input without a CRD", "secret.yaml", 2, "", "the input holds no CustomResourceDefinition"},
		{"a flag for stripping", "-w next.yaml", 2, "", "-compare strips nothing"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			inFolderWith(t, content)

			got := execute("", strings.Fields("-compare -baseline released.yaml "+tt.args)...)

			assert.Equal(t, tt.status, got.status)
			assert.Equal(t, tt.stdout, got.stdout)
			assert.Contains(t, got.stderr, tt.stderr)
			assert.Equal(t, content, folderContent(t))
		})
	}
	assert.Contains(t, execute(widgets, "-compare").stderr, "-compare needs -baseline")
	assert.Contains(t, execute(widgets, "-allow", "spec").stderr, "-allow needs -compare")
}

func TestCompareListsAllowedChangesInJSONToo(t *testing.T) {
	inFolderWith(t, files{"released.yaml": databases("a: {default: 1}, b: {}")})

	got := execute(databases("a: {}, b: {default: [x]}"), "-compare", "-baseline", "released.yaml", "-allow", "spec.a", "-json")

	assert.Equal(t, exitCheckFailed, got.status)
	assert.JSONEq(t, `[
		{"crd": "dbs.example.com", "version": "v1", "path": "spec.a", "old": 1, "new": null},
		{"crd": "dbs.example.com", "version": "v1", "path": "spec.b", "old": null, "new": ["x"]}
	]`, got.stdout)
}

func TestTheReportSaysOnceWhatRepeats(t *testing.T) {
	const containers = "{items: {properties: {a: {default: 1}, b: {default: 1}, c: {default: 1}}}}"
	const template = "{properties: {init: " + containers + ", main: " + containers + ", dns: {default: 1}}}"
	almost := strings.Replace(containers, "c: {default: 1}", "c: {default: 2}", 1)
	fields := "head: " + template + ", workers: {items: " + template + "}, side: " + almost
	released := databases(fields, fields+", image: {default: 1}")
	inFolderWith(t, files{"released.yaml": released})

	got := execute(strings.ReplaceAll(released, "default", "example"), "-compare", "-baseline", "released.yaml")

	assert.Equal(t, `dbs.example.com v1, v2: 17 changes
  dropped spec.head.dns: 1 -> none
  dropped spec.side[].a: 1 -> none
  dropped spec.side[].b: 1 -> none
  dropped spec.side[].c: 2 -> none
  dropped spec.workers[].dns: 1 -> none
  in  spec.head.init[]
  and spec.head.main[]
  and spec.workers[].init[]
  and spec.workers[].main[]:
    dropped a: 1 -> none
    dropped b: 1 -> none
    dropped c: 1 -> none
dbs.example.com v2: 1 change
  dropped spec.image: 1 -> none
`, got.stdout)
}

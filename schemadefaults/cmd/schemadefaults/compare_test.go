package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
	content["same.yaml"] = content["released.yaml"]
	content["chart.yaml"] = content["released.yaml"] + "{{ include \"more\" . }}\n"
	const image, imageTag, gone = "  changed spec.image: \"db:1\" -> \"db:2\"\n", "  added   spec.imageTag: none -> \"<b>\"\n", "  dropped spec.tuning.gone: 1 -> none\n"
	const all = "dbs.example.com v1: 3 changes\n" + image + imageTag + gone
	tests := []struct {
		name, args     string
		status         int
		stdout, stderr string // stderr need only be a part.
	}{
		{"a change fails it", "next.yaml", 1, all, "compared 1 CRD version: 3 defaults can change stored objects, 3 not allowed"},
		{"no change passes", "same.yaml", 0, "", "no default changes a stored object"},
		{"allow covers whole names, and a removed field", "next.yaml -allow spec.image -allow dbs.example.com/v1:spec.tuning", 1,
			"dbs.example.com v1: 2 changes, allowed\n" + image + gone + "dbs.example.com v1: 1 change\n" + imageTag, "1 not allowed"},
		{"it passes if all are allowed", "next.yaml -allow spec", 0, strings.Replace(all, "changes", "changes, allowed", 1), "as allowed"},
		{"allow for another version covers nothing", "next.yaml -allow dbs.example.com/v2:spec", 1, all, "3 not allowed"},
		{"nor for another CRD", "next.yaml other.yaml -allow widgets.example.com:spec", 1, all, "3 not allowed"},
		{"a new version is pointed out", "next.yaml", 1, all, "not compared: dbs.example.com v2 is not in the baseline"},
		{"and what a template may hide", "chart.yaml", 0, "", "not compared: what the Helm directives of dbs.example.com write"},
		{"an entry that accepts nothing is pointed out", "same.yaml -allow spec.image", 0, "", `-allow "spec.image" matched nothing`},
		{"so is a wildcard", "next.yaml -allow **.imag", 1, all, `-allow "**.imag" matched nothing`},
		{"JSON without a change is an empty list", "-json same.yaml", 0, "[]\n", ""},

		{"a misspelt allow", "next.yaml -allow spec.imag", 2, "", `allow "spec.imag": in dbs.example.com/v1, spec has no field "imag"; the nearest is spec.image`},
		{"a wildcard inside a name", "next.yaml -allow spec.image*", 2, "", "stand for whole fields"},
		{"a CRD that is on neither side", "next.yaml -allow old.example.com", 2, "", `nor is "old.example.com" a CRD on either side`},
		{"a version that is on neither side", "next.yaml -allow dbs.example.com/v9", 2, "", `has no version "v9"`},
		{"input that shares no CRD", "other.yaml", 2, "", "share no CRD"},
		{"even if that is allowed", "other.yaml -allow dbs.example.com", 2, "", "share no CRD"},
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

func TestJSONSaysWhichChangesAreAllowed(t *testing.T) {
	inFolderWith(t, files{"released.yaml": databases("a: {default: 1}, b: {}, c: {default: 1, nullable: true}", "")})

	got := execute(databases("a: {}, b: {default: [x]}, c: {default: 1}"), "-compare", "-baseline", "released.yaml", "-allow", "spec.a", "-json")

	assert.Equal(t, exitCheckFailed, got.status)
	assert.JSONEq(t, `[
		{"crd": "dbs.example.com", "version": "v1", "path": "spec.a", "old": 1, "new": null, "allowed": true},
		{"crd": "dbs.example.com", "version": "v1", "path": "spec.b", "old": null, "new": ["x"], "allowed": false},
		{"crd": "dbs.example.com", "version": "v1", "path": "spec.c", "old": null, "new": 1, "allowed": false, "cause": "nullable"},
		{"crd": "dbs.example.com", "version": "v2", "path": "", "old": null, "new": null, "allowed": false, "cause": "missing"}
	]`, got.stdout)
}

func TestWhatWasReleasedAndIsMissingFailsUntilAllowedByName(t *testing.T) {
	const v2, widget = "dbs.example.com v2: released, but missing from the input", "widgets.example.com v1: released, but missing from the input"
	inFolderWith(t, files{"released.yaml": databases("a: {}", "a: {}") + "---\n" + widgets})
	compare := func(input, args string) outcome {
		return execute(input, strings.Fields("-compare -baseline released.yaml "+args)...)
	}

	got := compare(databases("a: {}"), "-allow . -allow **")
	assert.Equal(t, exitCheckFailed, got.status, "a path accepts nothing that is missing")
	assert.Equal(t, v2+"; if that is meant, pass -allow dbs.example.com/v2\n"+widget+"; if that is meant, pass -allow widgets.example.com/v1\n", got.stdout)
	assert.Contains(t, got.stderr, "the input lacks 2 released versions, 2 not allowed")

	const both = "-allow dbs.example.com/v2 -allow widgets.example.com"
	got = compare(databases("a: {}"), both)
	assert.Equal(t, exitDone, got.status)
	assert.Equal(t, v2+", allowed\n"+widget+", allowed\n", got.stdout)

	assert.Equal(t, exitCheckFailed, compare(databases("a: {}"), "-allow dbs.example.com/v1 -allow widgets.example.com").status, "another version")
	assert.Equal(t, exitCheckFailed, compare(databases("a: {default: 1}"), both+" -allow dbs.example.com").status, "a name accepts no default")

	got = compare(databases("a: {}")+"  - {name: v2}\n---\n"+widgets, "")
	assert.Equal(t, exitCheckFailed, got.status, "a version that has lost its schema")
	assert.Contains(t, got.stderr, "dbs.example.com v2 lacks a schema")
}

func TestWildcardsInAllow(t *testing.T) {
	const name = "{properties: {name: {default: 1}}}"
	released := databases("name: {default: 1}, ref: " + name + ", list: {items: " + name + "}, map: {additionalProperties: " + name + "}, " +
		"deep: {properties: {ref: " + name + "}}, '*': {default: 1}")
	inFolderWith(t, files{"released.yaml": released})
	const star, deep, list, inMap, top, ref = `spec."*"`, "spec.deep.ref.name", "spec.list[].name", "spec.map{}.name", "spec.name", "spec.ref.name"
	for entry, want := range map[string][]string{
		"spec.*.name":                {list, inMap, ref},
		"spec.*[].name":              {list},
		"spec.map.*.name":            {inMap},
		"*.name":                     {top},
		"**.name":                    {deep, list, inMap, top, ref},
		"spec.**.ref":                {deep, ref},
		"**[]":                       {list},
		"dbs.example.com/v1:**.deep": {deep},
		"dbs.example.com/v2:**":      nil,
		star:                         {star},
	} {
		got := execute(strings.ReplaceAll(released, "default", "example"), "-compare", "-json", "-baseline", "released.yaml", "-allow", entry)

		var changes []struct {
			Path    string
			Allowed bool
		}
		require.NoError(t, json.Unmarshal([]byte(got.stdout), &changes), got.stderr)
		var allowed []string
		for _, change := range changes {
			if change.Allowed {
				allowed = append(allowed, change.Path)
			}
		}
		assert.Equal(t, want, allowed, entry)
	}
}

func TestTheReportExplainsAChangeThatNoEditedDefaultShows(t *testing.T) {
	storedIn := func(version, crd string) string {
		return strings.Replace(crd, "name: "+version, "storage: true, name: "+version, 1)
	}
	inFolderWith(t, files{"released.yaml": storedIn("v1", databases("a: {}, b: {default: 1, nullable: true}"))})
	next := storedIn("v2", databases("a: {}, b: {default: 1}", "a: {default: 3}, b: {default: 1, nullable: true}")) + "  conversion: {strategy: Webhook}\n"

	got := execute(next, "-compare", "-baseline", "released.yaml")

	assert.Equal(t, exitCheckFailed, got.status)
	assert.Equal(t, `dbs.example.com v1: 1 change
  changed spec.b: null -> 1, as it is no longer nullable
dbs.example.com v2: 1 change
  added   spec.a: none -> 3 (at the next write, which moves an object from v1)
`, got.stdout)
	assert.Contains(t, got.stderr, "not compared: what the webhook of dbs.example.com does between v1 and v2")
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

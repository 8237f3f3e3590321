package main

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	removable = "                    default: TCP\n"
	widgets   = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              replicas: {default: 1}
              port:
                properties:
                  containerPort: {}
                  hostIP: {default: "<any>"}
                  hostPort: {}
                  protocol:
` + removable + `                    type: string
`
	secret = "kind: Secret\n"
)

func stripped() string { return strings.Replace(widgets, removable, "", 1) }

type files = map[string]string

// inFolderWith makes a folder of the given files the current one.
func inFolderWith(t *testing.T, content files) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range content {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		require.NoError(t, os.WriteFile(name, []byte(text), 0o644))
	}
}

func folderContent(t *testing.T) files {
	t.Helper()
	content := files{}
	require.NoError(t, fs.WalkDir(os.DirFS("."), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		text, err := os.ReadFile(name)
		content[name] = string(text)
		return err
	}))
	return content
}

type outcome struct {
	status         int
	stdout, stderr string
}

func execute(stdin string, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	status := run(args, strings.NewReader(stdin), &stdout, &stderr)
	return outcome{status, stdout.String(), stderr.String()}
}

func TestTheResultGoesToStdoutAndTheSummaryToStderr(t *testing.T) {
	assert.Equal(t, outcome{0, stripped(), `<stdin>: widgets.example.com: 1 removed, 1 kept
  removed:
    v1 spec.port.protocol = "TCP"
  kept, because it is kept on request (spec.port.hostIP):
    v1 spec.port.hostIP = "<any>"
`}, execute(widgets, "-keep", "spec.port.hostIP"))
}

func TestOnlyDefaultsThatDetectionWouldRemoveCountAsLeft(t *testing.T) {
	inFolderWith(t, files{"a.yaml": widgets})
	for _, args := range []string{"", "-path spec.port", "-path spec.replicas -keep spec.port", "-path spec.replicas -baseline a.yaml"} {
		got := execute(widgets, strings.Fields(args)...)

		require.Zero(t, got.status, got.stderr)
		assert.NotContains(t, got.stderr, "detection is off", args)
	}
}

func TestJSONPrintsTheFindingsInstead(t *testing.T) {
	got := execute(widgets, "-json", "-keep", "spec.port.hostIP")

	assert.Zero(t, got.status)
	assert.JSONEq(t, `[
		{"crd": "widgets.example.com", "version": "v1", "path": "spec.port.hostIP", "value": "<any>", "removed": false, "reason": "it is kept on request (spec.port.hostIP)"},
		{"crd": "widgets.example.com", "version": "v1", "path": "spec.port.protocol", "value": "TCP", "removed": true, "reason": ""}
	]`, got.stdout)
}

func TestRunsThatWriteNoFile(t *testing.T) {
	content := files{
		"a.yaml":             widgets,
		"-dash.yaml":         widgets,
		"patch.yaml":         widgets[:strings.Index(widgets, "    schema:")],
		"done.yaml":          stripped(),
		"other/a.yml":        "\ufeffkind: Secret",
		"other/deep/b.JSON":  "{}\n",
		"other/notes.txt":    "a: b: c",
		"other/._a.yaml":     "\x00",
		"released/old.yaml":  strings.Replace(widgets, "TCP", "UDP", 1),
		"gadgets/crd.yaml":   strings.ReplaceAll(widgets, "widgets", "gadgets"),
		"broken/first.yaml":  "kind: CustomResourceDefinition\nc: d: e\n",
		"broken/second.json": "{\"CustomResourceDefinition\": [\n\n}",
		"repo/crd.yaml":      widgets,
		"repo/fixture.yaml":  "a: b: c\n",
		"wide/crd.yaml":      "\xff\xfe" + strings.Join(strings.Split(widgets, ""), "\x00"), // The last byte of this UTF-16 is missing.
		"long/crd.yaml":      strings.Repeat("#", 64<<10-20) + "\nkind: CustomResourceDefinition: a",
	}
	tests := []struct {
		name, args     string
		status         int
		stdout, stderr string // stderr need only be a part
	}{
		{"several files are separated", "a.yaml other -", 0, stripped() + "---\nkind: Secret\n---\n{}\n---\n" + secret, "a.yaml: widgets"},
		{"a file named twice is read once", "a.yaml ./a.yaml", 0, stripped(), "1 removed"},
		{"flags may follow files", "a.yaml -keep spec.port --path=spec.port", 0, widgets, "kept on request (spec.port)"},
		{"a double dash ends the flags", "-- -dash.yaml", 0, stripped(), "1 removed"},
		{"check fails if a default would go", "-check a.yaml done.yaml", 1, "", "1 to remove, 1 kept"},
		{"check passes if none would", "-check done.yaml", 0, "", "0 to remove, 1 kept"},
		{"check honours the baseline", "-check -baseline released a.yaml", 0, "", `baseline, with the value "UDP"`},
		{"a CRD that the baseline lacks is pointed out", "-check -baseline released a.yaml gadgets", 1, "", "not in the baseline"},
		{"a path need only be in one file", "-check -path widgets.example.com:spec gadgets a.yaml", 1, "", "gadgets.example.com: no defaults selected"},
		{"no CRD is said", "-json other", 0, "[]\n", "the input holds no CustomResourceDefinition"},
		{"in a folder, a broken file that holds no CRD is passed over", "repo", 0, stripped(), "passed over, as it mentions no CustomResourceDefinition: repo/fixture.yaml:1"},
		{"so it is in a baseline", "-check -baseline repo a.yaml", 0, "", "passed over"},
		{"a path tells what detection would remove", "-check -path spec.replicas a.yaml", 1, "", "detection is off, which leaves 1 detectable default that"},
		{"help is no error", "-h", 0, usage, ""},

		{"every broken file is named", "-w a.yaml broken", 2, "", "broken/first.yaml:2: invalid YAML: mapping values are not allowed in this context\n" +
			"schemadefaults: broken/second.json:3: invalid JSON"},
		{"a broken file that is named is an error", "repo/fixture.yaml", 2, "", "schemadefaults: repo/fixture.yaml:1"},
		{"also if its folder is named first", "repo ./repo/fixture.yaml", 2, "", "schemadefaults: repo/fixture.yaml:1"},
		{"a broken CRD in UTF-16 is not passed over", "wide", 2, "", "not valid UTF-16"},
		{"nor one whose kind is far into the file", "long", 2, "", "long/crd.yaml:2"},
		{"nothing is printed before an error", "a.yaml broken", 2, "", "first.yaml:2"},
		{"a missing file", "-w a.yaml missing.yaml", 2, "", "missing.yaml: no such file"},
		{"a path that is nowhere", "-w -path spec.port -path spec.prot a.yaml", 2, "", "the nearest is spec.port"},
		{"a baseline without a CRD", "-w -baseline other a.yaml", 2, "", "-baseline other: it holds no CustomResourceDefinition"},
		{"a baseline of other CRDs", "-w -baseline gadgets a.yaml", 2, "", "share no CRD: the input has widgets.example.com, and the baseline gadgets.example.com"},
		{"what to do then for a new CRD", "-baseline gadgets a.yaml", 2, "", "never been released, strip without -baseline"},
		{"a baseline of patches", "-w -baseline patch.yaml a.yaml", 2, "", "the baseline none with a schema"},
		{"a baseline for input without a CRD", "-w -baseline released other", 2, "", "the input holds no CustomResourceDefinition"},
		{"check without a CRD", "-check other", 2, "", "the input holds no CustomResourceDefinition"},
		{"check with only a patch", "-check patch.yaml", 2, "", "that has a schema"},
		{"a wildcard in a path", "-w -keep spec.* a.yaml", 2, "", "only -allow takes *"},
		{"a broken baseline", "-w -baseline broken a.yaml", 2, "", "broken/first.yaml:2"},
		{"an empty flag", "-w -baseline= a.yaml", 2, "", "-baseline: it is empty"},
		{"an unknown flag", "-write a.yaml", 2, "", "not defined: -write"},
		{"w with check", "-w -check a.yaml", 2, "", "exclude each other"},
		{"w with standard input", "-w", 2, "", "cannot rewrite standard input"},
		{"standard input twice", "-baseline -", 2, "", "both the baseline and the input"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			inFolderWith(t, content)

			got := execute(secret, strings.Fields(tt.args)...)

			assert.Equal(t, tt.status, got.status)
			assert.Equal(t, tt.stdout, got.stdout)
			assert.Contains(t, got.stderr, tt.stderr)
			assert.Equal(t, content, folderContent(t))
		})
	}
}

func TestWriteReplacesOnlyTheFilesThatChange(t *testing.T) {
	inFolderWith(t, files{"crds/a.yaml": widgets, "crds/secret.yaml": secret, "elsewhere/b.yaml": widgets})
	require.NoError(t, os.Chmod("crds/a.yaml", 0o440))
	require.NoError(t, os.Symlink("../elsewhere/b.yaml", "crds/link.yaml"))
	require.NoError(t, os.Symlink("crds", "folder"))
	stat := func(name string) fs.FileInfo {
		info, err := os.Lstat(name)
		require.NoError(t, err)
		return info
	}
	oldCRD, oldSecret := stat("crds/a.yaml"), stat("crds/secret.yaml")

	got := execute("", "-w", "folder")

	require.Zero(t, got.status, got.stderr)
	assert.Empty(t, got.stdout)
	assert.Equal(t, files{"crds/a.yaml": stripped(), "crds/secret.yaml": secret, "elsewhere/b.yaml": stripped()}, folderContent(t))
	assert.Equal(t, oldCRD.Mode(), stat("crds/a.yaml").Mode())
	assert.False(t, os.SameFile(oldCRD, stat("crds/a.yaml")), "a reader must never see half a file")
	assert.True(t, os.SameFile(oldSecret, stat("crds/secret.yaml")))
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("disk full") }

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestAFailingStreamIsAnError(t *testing.T) {
	var stdout, stderr bytes.Buffer

	assert.Equal(t, exitError, run(nil, strings.NewReader(widgets), fullDisk{}, &stderr))
	assert.Equal(t, exitError, run(nil, iotest.ErrReader(errors.New("cut off")), &stdout, &stderr))
	assert.Equal(t, exitError, run(nil, endless{}, &stdout, &stderr))

	assert.Empty(t, stdout.String())
	assert.Equal(t, `schemadefaults: disk full
schemadefaults: <stdin>: cut off
schemadefaults: <stdin>: larger than the limit of 64 MiB
`, stderr.String())
}

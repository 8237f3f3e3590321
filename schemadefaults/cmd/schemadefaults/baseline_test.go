package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFileThatIsOnBothSidesIsRefused(t *testing.T) {
	inFolderWith(t, files{"crds/a.yaml": widgets, "crds/released/a.yaml": widgets, "soft/.keep": "", "hard/.keep": ""})
	require.NoError(t, os.Symlink("../crds/a.yaml", "soft/a.yaml"))
	require.NoError(t, os.Link("crds/a.yaml", "hard/a.yaml"))
	require.NoError(t, os.Symlink("crds", "folder"))
	for _, mode := range []string{"-compare", "-check", "-w"} {
		for _, args := range []string{"crds/a.yaml ./crds/a.yaml", "soft crds/a.yaml", "crds/a.yaml soft", "hard crds/a.yaml", "folder crds", "crds/released crds"} {
			got := execute("", strings.Fields(mode+" -baseline "+args)...)

			assert.Equal(t, exitError, got.status, "%s %s", mode, args)
			assert.Contains(t, got.stderr, "are the same file", "%s %s", mode, args)
		}
	}

	redirected, err := os.Open("crds/a.yaml")
	require.NoError(t, err)
	defer redirected.Close()
	var output bytes.Buffer
	assert.Equal(t, exitError, run([]string{"-compare", "-baseline", "soft"}, redirected, &output, &output))
	assert.Contains(t, output.String(), "<stdin> are the same file")
}

func TestABaselineThatTheShellHasExpandedIsRefused(t *testing.T) {
	content := files{"old/a.yaml": databases("a: {}"), "old/b.yaml": widgets, "new/a.yaml": databases("a: {}"), "new/b.yaml": widgets}
	inFolderWith(t, content)
	for _, mode := range []string{"-compare", "-w"} {
		got := execute("", mode, "-baseline", "old/a.yaml", "old/b.yaml", "new")

		assert.Equal(t, exitError, got.status)
		assert.Contains(t, got.stderr, "old/b.yaml is given as input, but lies beside the baseline")
		assert.Equal(t, content, folderContent(t))
	}
}

func TestALinkedFolderThatIsNotReadIsPointedOut(t *testing.T) {
	inFolderWith(t, files{"crds/a.yaml": widgets, "chart/a.yaml": databases("a: {}")})
	require.NoError(t, os.Symlink("../crds", "chart/crds"))

	assert.Contains(t, execute("", "-check", "chart").stderr, "passed over, as it is a link to a folder: chart/crds")
}

// shell runs a script with git's settings cut off from those of the user, and from
// those of a hook that may be running the tests.
func shell(t *testing.T, script string) {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "GIT_") {
			t.Setenv(name, "") // This restores it after the test.
			require.NoError(t, os.Unsetenv(name))
		}
	}
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	const commit = "commit() { git add -A \"$@\" && git -c user.name=test -c user.email=test@example.com commit -q --allow-empty -m test; }\n"
	out, err := exec.Command("sh", "-ec", commit+script).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// inRepository makes the current folder a repository. Its tag v1 has two CRDs in
// op/crds, and since then the default of one has changed.
func inRepository(t *testing.T) {
	t.Helper()
	inFolderWith(t, files{
		"op/crds/dbs.yaml": databases("a: {default: 1}"), "op/crds/widgets.yaml": widgets, "op/crds/broken.yaml": "a: b: c\n",
		"testdata/dbs.yaml": databases("a: {default: 7}"), "chart/Chart.yaml": "name: chart\n",
	})
	shell(t, `git init -q; ln -s ../op/crds chart/crds; mkdir links; ln -s ../op/crds/dbs.yaml links/dbs.yaml; commit; git tag v1`)
	require.NoError(t, os.WriteFile("op/crds/dbs.yaml", []byte(databases("a: {default: 2}")), 0o644))
	shell(t, "commit")
}

func TestAGitBaselineIsTheInputAsItWasAtTheRef(t *testing.T) {
	const changed = "dbs.example.com v1: 1 change\n  changed spec.a: 1 -> 2\n"
	const missing = "widgets.example.com v1: released, but missing from the input; if that is meant, pass -allow widgets.example.com/v1\n"
	tests := []struct{ name, since, folder, input, want string }{
		{"a folder", "", ".", "op/crds", changed},
		{"a file", "", ".", "op/crds/dbs.yaml", changed},
		{"from a subfolder", "", "op", "crds", changed},
		{"from the folder itself", "", "op/crds", ".", changed},
		{"from beside it", "", "testdata", "../op/crds/", changed},
		{"from a linked folder", "", "chart/crds", "../crds", changed},
		{"from the top", "git checkout -q v1; rm -r testdata; commit; git tag -f v1; git checkout -q @{-1} -- op", ".", ".", changed},
		{"a link to a folder leads to the files of that time", "", ".", "chart/crds", changed},
		{"so does a link to a file", "", ".", "links", changed},
		{"a link that is new", "ln -s op/crds new; rm op/crds/widgets.yaml", ".", "new", changed + missing},
		{"a file that was deleted", "rm op/crds/widgets.yaml", ".", "op/crds", changed + missing},
		{"a file that was renamed in its folder", "git mv op/crds/dbs.yaml op/crds/z.yaml; commit", ".", "op/crds", changed},
		{"a renamed file that is named", "git mv op/crds/dbs.yaml op/crds/z.yaml; commit", "op", "crds/z.yaml", changed},
		{"a rename that git has not been told of", "mv op/crds/dbs.yaml 'é.yml'", ".", "é.yml op/crds/widgets.yaml", changed},
		{"a folder that was renamed", "git mv op/crds op/bases; commit", ".", "op/bases", changed},
		{"and lost a CRD on the way", "mv op/crds op/bases; rm op/bases/widgets.yaml", ".", "op/bases", changed + missing},
		{"a new CRD beside the released ones", "sed s/widgets/gadgets/ op/crds/widgets.yaml > op/crds/new.yaml", ".", "op/crds", changed},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			inRepository(t)
			shell(t, tt.since)
			t.Chdir(tt.folder)

			got := execute("", strings.Fields("-compare -baseline git:v1 "+tt.input)...)

			assert.Equal(t, exitCheckFailed, got.status, got.stderr)
			assert.Equal(t, tt.want, got.stdout)
		})
	}
}

func TestAGitBaselineKeepsReleasedDefaultsInAFileThatHasMoved(t *testing.T) {
	inRepository(t)
	shell(t, "mkdir new; cp op/crds/widgets.yaml new/copy.yaml; sed s/widgets/gadgets/ op/crds/widgets.yaml > new/gadgets.yaml")
	top, err := os.Getwd()
	require.NoError(t, err)
	t.Setenv("GIT_DIR", filepath.Join(top, ".git")) // A hook has this set.
	t.Chdir(t.TempDir())

	got := execute("", "-w", "-baseline", "git:v1", filepath.Join(top, "new"))

	require.Zero(t, got.status, got.stderr)
	assert.Contains(t, got.stderr, "widgets.example.com was in v1:op/crds/widgets.yaml")
	t.Chdir(filepath.Join(top, "new"))
	assert.Equal(t, files{"copy.yaml": widgets, "gadgets.yaml": strings.Replace(stripped(), "widgets", "gadgets", 1)}, folderContent(t))
}

func TestAGitBaselineThatCannotWorkSaysWhy(t *testing.T) {
	inRepository(t)
	shell(t, `sed s/widgets/gadgets/ op/crds/widgets.yaml > new.yaml; cp op/crds/dbs.yaml good
		echo 'a: b: c' >> op/crds/dbs.yaml; commit op
		git tag broken; mv good op/crds/dbs.yaml; ln -s ../generated.yaml links/lost.yaml; commit op links
		git tag dangling; rm links/lost.yaml`)
	outside := t.TempDir()
	t.Setenv("GIT_CEILING_DIRECTORIES", filepath.Dir(realPath(outside)))
	require.NoError(t, os.WriteFile(filepath.Join(outside, "a.yaml"), []byte(widgets), 0o644))
	before := folderContent(t)
	for args, want := range map[[2]string]string{
		{"git:v9", "op/crds"}:     `has no tag, branch or commit "v9"; a clone may lack it until you run "git fetch --tags"`,
		{"git:--all", "op/crds"}:  `has no tag, branch or commit "--all"`,
		{"git:", "op/crds"}:       "needs a tag or commit",
		{"git:v1", outside}:       "is not in a git repository",
		{"git:v1", "-"}:           "standard input",
		{"git:v1", "new.yaml"}:    "does not have gadgets.example.com\nschemadefaults: " + adviceForNewCRD,
		{"git:dangling", "links"}: "dangling:links/lost.yaml: it is a link whose target is not in the commit",
		{"git:broken", "op/crds"}: "broken:op/crds/dbs.yaml:6: invalid YAML",
	} {
		for _, mode := range []string{"-compare", "-w"} {
			got := execute(widgets, mode, "-baseline", args[0], args[1])

			assert.Equal(t, exitError, got.status, args)
			assert.Contains(t, got.stderr, want)
		}
	}
	assert.Equal(t, before, folderContent(t))

	t.Setenv("PATH", t.TempDir())
	got := execute("", "-compare", "-baseline", "git:v1", "op/crds")
	assert.Equal(t, exitError, got.status)
	assert.Contains(t, got.stderr, "-baseline git:v1: git is not installed")
}

func TestComparingWithTheCurrentCommitIsPointedOut(t *testing.T) {
	inRepository(t)

	assert.Contains(t, execute("", "-compare", "-baseline", "git:HEAD", "op/crds").stderr, "HEAD is the commit that is checked out")
	assert.NotContains(t, execute("", "-compare", "-baseline", "git:v1", "op/crds").stderr, "checked out")
}

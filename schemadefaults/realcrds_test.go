package schemadefaults_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ctrlsync/ctrlsync/schemadefaults"
)

// realCRDs returns the manifests in the folder that CTRLSYNC_CRDS names. They
// belong to other projects, so they are not in the repository. For each there
// is expected/NAME.tsv: a header, then the CRD, version, path and model-labelled
// verdict of each default.
func realCRDs(t testing.TB) map[string][]byte {
	t.Helper()
	dir := os.Getenv("CTRLSYNC_CRDS")
	if dir == "" {
		t.Skip("CTRLSYNC_CRDS does not name a folder of real CRDs")
	}
	files := map[string][]byte{}
	for _, pattern := range []string{"*.yaml", "*.json"} {
		names, err := filepath.Glob(filepath.Join(dir, pattern))
		require.NoError(t, err)
		for _, name := range names {
			files[name], err = os.ReadFile(name)
			require.NoError(t, err)
		}
	}
	require.NotEmpty(t, files, "no manifest in %s", dir)
	return files
}

func TestRealCRDs(t *testing.T) {
	for name, in := range realCRDs(t) {
		base := strings.TrimSuffix(filepath.Base(name), filepath.Ext(name))
		t.Run(base, func(t *testing.T) {
			verdicts, err := os.ReadFile(filepath.Join(filepath.Dir(name), "expected", base+".tsv"))
			require.NoError(t, err)

			out, findings := strip(t, string(in), schemadefaults.Options{})

			removed := map[string]bool{}
			for _, f := range findings {
				if f.Removed {
					removed[f.CRD+"\t"+f.Version+"\t"+f.Path] = true
				}
			}
			requireOnlyLinesOfDefaultsWent(t, string(in), out, len(removed))
			for _, row := range strings.Split(strings.TrimSpace(string(verdicts)), "\n")[1:] {
				tab := strings.LastIndexByte(row, '\t')
				if verdict := row[tab+1:]; verdict != "either" {
					assert.Equal(t, verdict == "strip", removed[row[:tab]], "removed? %s", row)
				}
				delete(removed, row[:tab])
			}
			assert.Empty(t, removed, "removed, but not a default")
			if _, err := kubectlReads(in); err == nil && len(findings) > 0 { // not a Helm template
				requireOnlyReportedDefaultsWent(t, in, []byte(out), findings)
			}
			again, _ := strip(t, out, schemadefaults.Options{})
			assert.Equal(t, out, again, "a second run")
			released, _ := strip(t, string(in), schemadefaults.Options{Baseline: in})
			assert.Equal(t, string(in), released, "against itself as the baseline")
			changes, err := schemadefaults.Compare(in, []byte(out))
			require.NoError(t, err)
			var dropped []string
			for _, change := range changes {
				assert.Nil(t, change.New)
				dropped = append(dropped, change.Path)
			}
			assert.ElementsMatch(t, pathsOf(findings, true), dropped, "Compare lists what Strip removed")
		})
	}
}

// requireOnlyLinesOfDefaultsWent compares bytes. In generated CRDs, each default
// that comes from Kubernetes has a line to itself.
func requireOnlyLinesOfDefaultsWent(t *testing.T, in, out string, want int) {
	t.Helper()
	gone := 0
	for line := range strings.Lines(in) {
		rest, kept := strings.CutPrefix(out, line)
		if out = rest; !kept {
			require.Regexp(t, `^ *"?default"?: `, line)
			gone++
		}
	}
	require.Empty(t, out)
	require.Equal(t, want, gone)
}

// BenchmarkStrip shows that the cost for each byte does not grow with the input.
// Its larger input is one CRD with ten times the versions.
func BenchmarkStrip(b *testing.B) {
	var largest []byte
	for _, in := range realCRDs(b) {
		if len(in) > len(largest) {
			largest = in
		}
	}
	head, versions, found := bytes.Cut(largest, []byte("\n  versions:\n"))
	require.True(b, found)
	for _, times := range []int{1, 10} {
		in := fmt.Appendf(nil, "%s\n  versions:\n%s", head, bytes.Repeat(versions, times))
		b.Run(fmt.Sprintf("%dx", times), func(b *testing.B) {
			b.SetBytes(int64(len(in)))
			b.ReportAllocs()
			for b.Loop() {
				_, _, err := schemadefaults.Strip(in, schemadefaults.Options{})
				require.NoError(b, err)
			}
		})
	}
}

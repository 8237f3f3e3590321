//go:build bench

package bench_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// largestCRDs returns the largest real CRD that yq can read as it is, and the
// largest Helm template of one, less the lines of Helm that yq cannot parse.
func largestCRDs(t *testing.T) (plain, chart []byte) {
	folder := os.Getenv("CTRLSYNC_CRDS")
	if folder == "" {
		t.Skip("CTRLSYNC_CRDS does not name a folder of real CRDs")
	}
	helm := regexp.MustCompile(`(?ms)^ *\{\{.*?\}\} *\n`)
	for _, name := range testkit.Must(filepath.Glob(filepath.Join(folder, "*.yaml"))) {
		text, largest := testkit.Must(os.ReadFile(name)), &plain
		if helm.Match(text) {
			text, largest = helm.ReplaceAll(text, nil), &chart
		}
		if len(text) > len(*largest) {
			*largest = text
		}
	}
	require.True(t, len(plain) > 0 && len(chart) > 0, "%s must hold a plain CRD and a Helm template of one", folder)
	return plain, chart
}

// usageOf runs a command, and returns its output, CPU in ms and peak RSS in MiB.
//
// Linux starts a child's peak RSS from its parent's, and this process is large,
// so the command runs under GNU time.
func usageOf(t *testing.T, command ...string) (output []byte, cpu, rss float64) {
	file := filepath.Join(t.TempDir(), "rss")
	cmd := exec.Command("time", append([]string{"-f", "%M", "-o", file}, command...)...)
	var summary bytes.Buffer
	cmd.Stderr = &summary
	output, err := cmd.Output()
	require.NoError(t, err, "under GNU time: %s", &summary)
	testkit.Must(fmt.Sscan(string(testkit.Must(os.ReadFile(file))), &rss))
	return output, milliseconds(cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()), rss / 1024
}

func TestStrip(t *testing.T) {
	plain, chart := largestCRDs(t)
	compareWithYq(t, "the largest plain CRD", plain)
	compareWithYq(t, "the largest Helm CRD", chart)
}

func compareWithYq(t *testing.T, name string, crd []byte) {
	dir := t.TempDir()
	program, file, tenfold := filepath.Join(dir, "schemadefaults"), filepath.Join(dir, "crd.yaml"), filepath.Join(dir, "tenfold.yaml")
	check(os.WriteFile(file, crd, 0o600))
	check(os.WriteFile(tenfold, bytes.Repeat(append(crd, "\n---\n"...), 10), 0o600))
	build := exec.Command("go", "build", "-o", program, "./schemadefaults/cmd/schemadefaults")
	build.Dir, build.Stderr = cluster.Root(), os.Stderr
	check(build.Run())

	var rss [3][]float64
	run := func(side, copies int, command ...string) func() float64 {
		return func() float64 {
			output, cpu, peak := usageOf(t, command...)
			require.Less(t, bytes.Count(output, []byte("default:")), copies*bytes.Count(crd, []byte("default:")))
			rss[side] = append(rss[side], peak)
			return cpu
		}
	}
	m := medians(15, run(0, 1, program, file),
		run(1, 1, testkit.Must(cluster.Tool("yq")), `del(.. | select(has("default")).default)`, file), run(2, 10, program, tenfold))
	row{measure: fmt.Sprintf("CPU to strip %s, %d KiB", name, len(crd)>>10), unit: " ms", ours: m[0], peer: "yq", theirs: m[1], wantRatio: 2.5}.print()
	row{measure: "  peak memory", unit: " MiB", ours: median(rss[0]), peer: "yq", theirs: median(rss[1]), wantRatio: 4}.print()
	row{measure: "  CPU for ten of them in one file", unit: " ms", ours: m[2]}.print()
	row{measure: "  peak memory for those", unit: " MiB", ours: median(rss[2])}.print()
}

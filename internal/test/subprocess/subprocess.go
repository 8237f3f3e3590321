// Package subprocess lets a test see how a function fails a real *testing.T.
package subprocess

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const variable = "CTRLSYNC_TEST_SUBPROCESS"

// Failure calls f in another process of the test binary, requires that it fails
// its test there, and returns what that process printed. The process runs the
// calling test up to this call, so each call in one test must pass the same f.
func Failure(t *testing.T, f func(*testing.T), flags ...string) string {
	t.Helper()
	if os.Getenv(variable) != "" {
		f(t)
		t.SkipNow()
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	command := exec.CommandContext(t.Context(), os.Args[0], append([]string{"-test.run=" + pattern, "-test.timeout=5m"}, flags...)...)
	command.Env = append(os.Environ(), variable+"=1")
	output, err := command.CombinedOutput()
	var exit *exec.ExitError
	require.ErrorAs(t, err, &exit, "the test passed:\n%s", output)
	// A panic that ends the process has status 2.
	require.Equal(t, 1, exit.ExitCode(), "%s", output)
	require.NotContains(t, string(output), "DATA RACE")
	t.Log(string(output))
	return string(output)
}

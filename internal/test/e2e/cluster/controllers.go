package cluster

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// RunControllers runs some of kube-controller-manager's controllers until the test
// ends. It opens no port. The test is skipped if the program is missing, as it is
// from envtest's own downloads.
func (c *Cluster) RunControllers(t testing.TB, names ...string) {
	t.Helper()
	program := filepath.Join(c.BinaryAssetsDirectory, "kube-controller-manager")
	if _, err := os.Stat(program); err != nil {
		t.Skipf("%v; install micromamba, so that .ci/tool can fetch it", err)
	}
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(kubeconfig, c.KubeConfig, 0o600))

	var log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, "--kubeconfig", kubeconfig, "--controllers", strings.Join(names, ","),
		"--leader-elect=false", "--bind-address=127.0.0.1", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500")
	cmd.Stdout, cmd.Stderr = &log, &log
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // The end of the test's context has killed it.
		if t.Failed() {
			t.Logf("kube-controller-manager ended with:\n%s", log.Bytes()[max(0, log.Len()-2000):])
		}
	})
}

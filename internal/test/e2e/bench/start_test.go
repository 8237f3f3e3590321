//go:build bench

package bench_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// timeToFirstObject returns the milliseconds until a new server has installed a
// CRD and stored an object of it.
func timeToFirstObject(t *testing.T, start func(crds []string) *rest.Config) float64 {
	gadget := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": "Gadget", "metadata": map[string]any{"name": "a"}}}
	began := time.Now()
	client := dynamic.NewForConfigOrDie(start([]string{filepath.Join(cluster.Root(), "fakeserver", "testdata", "gadgets")}))
	_, err := client.Resource(cluster.Mapping(gadget.GroupVersionKind()).Resource).Namespace("default").Create(t.Context(), gadget, metav1.CreateOptions{})
	require.NoError(t, err)
	return milliseconds(time.Since(began))
}

func TestServerStart(t *testing.T) {
	const childVariable = "CTRLSYNC_BENCH_FIRST_START"
	startFake := func() float64 {
		return timeToFirstObject(t, func(crds []string) *rest.Config { return fakeserver.New(t, fakeserver.Options{CRDs: crds}).Config() })
	}
	if file := os.Getenv(childVariable); file != "" {
		check(os.WriteFile(file, fmt.Append(nil, startFake()), 0o600))
		return
	}
	// Later servers reuse what the first has parsed, so each first one needs a new process.
	startFirstFake := func() (took float64) {
		file := filepath.Join(t.TempDir(), "took")
		child := exec.Command(os.Args[0], "-test.run=^TestServerStart$")
		child.Env = append(os.Environ(), childVariable+"="+file)
		check(child.Run())
		testkit.Must(fmt.Sscan(string(testkit.Must(os.ReadFile(file))), &took))
		return took
	}
	startReal := func() float64 {
		var server *cluster.Cluster
		defer func() { check(server.Stop()) }()
		return timeToFirstObject(t, func(crds []string) *rest.Config {
			server = testkit.Must(cluster.Start())
			testkit.Must(envtest.InstallCRDs(server.Config, envtest.CRDInstallOptions{Paths: crds}))
			return server.Config
		})
	}
	m := medians(5, startFirstFake, startFake, startReal)
	row{measure: "Start a server with a CRD, and store an object", unit: " ms", ours: m[0], peer: "envtest", theirs: m[2], wantRatio: 50}.print()
	row{measure: "  each later server of the process", unit: " ms", ours: m[1], peer: "envtest", theirs: m[2], wantRatio: 50}.print()
}

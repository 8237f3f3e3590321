package e2e_test

import (
	"context"
	"log"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	samplev1alpha1 "k8s.io/sample-controller/pkg/apis/samplecontroller/v1alpha1"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

var server *cluster.Cluster

func TestMain(m *testing.M) {
	ctrllog.SetLogger(klog.Background()) // envtest prints a stack trace without one
	var err error
	if server, err = cluster.Start(); err != nil {
		log.Fatal(err)
	}
	m.Run()
	if err := server.Stop(); err != nil {
		log.Fatal(err)
	}
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, 90*time.Second, 20*time.Millisecond)
}

func newNamespace(t *testing.T) string {
	return server.CreateNamespace(t, metav1.ObjectMeta{GenerateName: "test-"})
}

func newScheme() *runtime.Scheme {
	s, builder := runtime.NewScheme(), runtime.NewSchemeBuilder(scheme.AddToScheme, samplev1alpha1.Install)
	return testkit.Must(s, builder.AddToScheme(s))
}

func newFactory(t *testing.T, opts informer.Options) *informer.Factory {
	f := testkit.Must(informer.NewFactory(newScheme(), opts))
	t.Cleanup(f.Shutdown)
	return f
}

func startAndWait(t *testing.T, f *informer.Factory, timeout time.Duration) error {
	f.Start(t.Context())
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	return f.WaitForSync(ctx)
}

//go:build bench

package bench_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientfeatures "k8s.io/client-go/features"
	clientfeaturestesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlsync/ctrlsync/crsync"
	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

const (
	storedSecrets, secretSize = 10_000, 20 << 10
	readSecrets, readsOfEach  = 100, 10
)

// secretFigures is what one way of reading Secrets costs.
type secretFigures struct {
	settled, peak             float64 // in MiB
	firstRequests, reRequests float64 // for the first read of each Secret, and for all later ones
}

type countingTransport struct {
	http.RoundTripper
	secretRequests *atomic.Int32
}

func (c countingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.Contains(r.URL.Path, "/secrets") {
		c.secretRequests.Add(1)
	}
	return c.RoundTripper.RoundTrip(r)
}

// measureSecrets starts a manager, and reads the Secrets through its client.
func measureSecrets(t *testing.T, server *cluster.Cluster, configure func(*ctrl.Options)) secretFigures {
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()

	before := testkit.Heap()
	require.Less(t, before, int64(10*mebibyte), "what is live already puts off the collector, and so raises the peak")
	var requests atomic.Int32
	config, options := rest.CopyConfig(server.Config), ctrl.Options{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return countingTransport{next, &requests} })
	options.Metrics.BindAddress = "0"
	configure(&options)
	mgr := testkit.Must(ctrl.NewManager(config, options))
	readAll := func() {
		for i := range readSecrets {
			secret := &corev1.Secret{}
			check(mgr.GetClient().Get(ctx, client.ObjectKey{Namespace: testkit.Namespace, Name: testkit.Name(i * storedSecrets / readSecrets)}, secret))
			assert.Len(t, secret.Data["key"], secretSize)
		}
	}

	var first int32
	peak := peakHeap(func() {
		running.Go(func() { assert.NoError(t, mgr.Start(ctx)) })
		mgr.GetCache().WaitForCacheSync(ctx)
		readAll()
		first = requests.Load()
		for range readsOfEach - 1 {
			readAll()
		}
	})
	return secretFigures{
		settled: float64(testkit.Heap()-before) / mebibyte, peak: float64(peak-before) / mebibyte,
		firstRequests: float64(first), reRequests: float64(requests.Load() - first),
	}
}

func TestSecretsOnDemand(t *testing.T) {
	server := startServer(t)
	secrets := server.Admin().CoreV1().Secrets(testkit.Namespace)
	cluster.Each(t, storedSecrets, func(ctx context.Context, i int) error {
		key := make([]byte, secretSize)
		testkit.Must(rand.Read(key))
		_, err := secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: testkit.Name(i)}, Data: map[string][]byte{"key": key}}, metav1.CreateOptions{})
		return err
	})

	kinds := []client.Object{&corev1.Secret{}}
	for _, how := range []string{"streamed", "listed"} {
		t.Run(how, func(t *testing.T) {
			clientfeaturestesting.SetFeatureDuringTest(t, clientfeatures.WatchListClient, how == "streamed")
			ours := measureSecrets(t, server, func(o *ctrl.Options) { testkit.Must(crsync.Install(o, crsync.CacheOptions{OnDemand: kinds})) })
			live := measureSecrets(t, server, func(o *ctrl.Options) { o.Client.Cache = &client.CacheOptions{DisableFor: kinds} })
			stock := measureSecrets(t, server, func(*ctrl.Options) {})

			compare := func(what, unit string, wantRatio float64, of func(secretFigures) float64) {
				measure := fmt.Sprintf("100 of 10,000 Secrets, %s: %s", how, what)
				row{measure: measure, unit: unit, ours: of(ours), peer: "controller-runtime", theirs: of(stock), wantRatio: wantRatio}.print()
				row{measure: measure, unit: unit, ours: of(ours), peer: "DisableFor", theirs: of(live)}.print()
			}
			compare("settled heap", " MiB", 10, func(f secretFigures) float64 { return f.settled })
			compare("peak heap", " MiB", 10, func(f secretFigures) float64 { return f.peak })
			compare("requests for one read of each", "", 0, func(f secretFigures) float64 { return f.firstRequests })
			compare("requests for ten reads of each", "", 0, func(f secretFigures) float64 { return f.firstRequests + f.reRequests })
		})
	}
}

//go:build bench

package bench_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

const manyKeys = 100_000

// runner runs one worker until ctx ends. It sends its queue, and calls synced in each sync.
type runner func(ctx context.Context, started chan<- requestQueue, synced func())

func runOurs(ctx context.Context, started chan<- requestQueue, synced func()) {
	// The same three metrics that controller-runtime keeps for each reconcile.
	total := prometheus.NewCounter(prometheus.CounterOpts{Name: "total"})
	active := prometheus.NewGauge(prometheus.GaugeOpts{Name: "active"})
	took := prometheus.NewHistogram(prometheus.HistogramOpts{Name: "took", Buckets: prometheus.DefBuckets, NativeHistogramBucketFactor: 1.1})
	policy := testkit.Must(update.NewPolicy[reconcile.Request](update.Options{Observe: func(_ context.Context, o update.Outcome) {
		total.Inc()
		took.Observe(o.Duration.Seconds())
	}}))
	// A queue with a name reports to the Prometheus metrics that controller-runtime
	// installs as the global provider, as controller-runtime's own queue does.
	q := queue.New[reconcile.Request](nil, queue.Config{Name: "ours"})
	started <- q
	check(policy.Run(ctx, q, 1, func(context.Context, reconcile.Request) update.Status {
		active.Inc()
		defer active.Dec()
		synced()
		return update.Noop("")
	}))
}

func runControllerRuntime(ctx context.Context, started chan<- requestQueue, synced func()) {
	c := testkit.Must(controller.NewUnmanaged("theirs", controller.Options{
		SkipNameValidation: new(true), Logger: klog.Background(),
		Reconciler: reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
			synced()
			return reconcile.Result{}, nil
		}),
	}))
	check(c.Watch(source.Func(func(_ context.Context, q requestQueue) error {
		started <- q
		return nil
	})))
	check(c.Start(ctx))
}

func noopSyncs(run runner) func() float64 {
	keys := requests(manyKeys)
	return func() float64 {
		ctx, stop := context.WithCancel(context.Background())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		var syncs atomic.Int64
		started, finished := make(chan requestQueue), make(chan struct{})
		running.Go(func() {
			run(ctx, started, func() {
				if syncs.Add(1) == manyKeys {
					close(finished)
				}
			})
		})
		q := <-started
		return cpuPer(manyKeys, func() {
			for _, key := range keys {
				q.Add(key)
			}
			<-finished
		})
	}
}

func TestWorkerLoop(t *testing.T) {
	m := medians(11, noopSyncs(runOurs), noopSyncs(runControllerRuntime))
	row{measure: "CPU for a sync that does nothing", unit: " µs", ours: m[0] / 1000, peer: "controller-runtime", theirs: m[1] / 1000, wantRatio: 1}.print()
}

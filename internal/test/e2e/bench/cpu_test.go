//go:build bench

package bench_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/typemeta"
	"github.com/ctrlsync/ctrlsync/update"
)

const (
	cpuRuns      = 31
	small, large = 10_000, 100_000
)

// inBatches returns the CPU for each of 100,000 items, done n at a time. A
// single small batch would end before its garbage was collected, and so look
// cheaper than it is.
func inBatches(n int, batch func()) float64 {
	return cpuPer(large, func() {
		for range large / n {
			batch()
		}
	})
}

// Every queue here has a name, and so reports to the Prometheus metrics that
// controller-runtime installs as the global provider.
type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func newOurQueue() requestQueue { return queue.New[reconcile.Request](nil, queue.Config{Name: "ours"}) }

func requests(n int) []reconcile.Request {
	keys := make([]reconcile.Request, n)
	for i := range keys {
		keys[i].NamespacedName = types.NamespacedName{Namespace: testkit.Namespace, Name: testkit.Name(i)}
	}
	return keys
}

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
	q := newOurQueue()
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

func noopSyncs(run runner, n int) func() float64 {
	keys := requests(n)
	return func() float64 {
		ctx, stop := context.WithCancel(context.Background())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		var syncs atomic.Int64
		started, finished := make(chan requestQueue), make(chan struct{})
		running.Go(func() {
			run(ctx, started, func() {
				if syncs.Add(1)%int64(n) == 0 {
					finished <- struct{}{}
				}
			})
		})
		q := <-started
		return inBatches(n, func() {
			for _, key := range keys {
				q.Add(key)
			}
			<-finished
		})
	}
}

func TestNoopSync(t *testing.T) {
	for _, n := range []int{small, large} {
		m := medians(cpuRuns, noopSyncs(runOurs, n), noopSyncs(runControllerRuntime, n))
		row{measure: fmt.Sprintf("CPU per no-op sync, %d,000 keys", n/1000), unit: " ns", ours: m[0], peer: "controller-runtime", theirs: m[1], wantRatio: 3.5}.print()
	}

	policy, q, key := testkit.Must(update.NewPolicy[reconcile.Request](update.Options{})), newOurQueue(), requests(1)[0]
	defer q.ShutDown()
	row{measure: "  allocations in the Policy", ours: testing.AllocsPerRun(1000, func() { policy.Apply(t.Context(), q, key, update.Noop("")) })}.print()
}

func TestAddAfter(t *testing.T) {
	addAfter := func(newQueue func() requestQueue, n int) func() float64 {
		keys := requests(n)
		return func() float64 {
			return inBatches(n, func() {
				q := newQueue()
				defer q.ShutDown()
				for i, key := range keys {
					q.AddAfter(key, time.Hour+time.Duration(i*7919%n)*time.Millisecond)
				}
				// The peers finish in the background; this key comes out once they have.
				q.AddAfter(reconcile.Request{}, time.Microsecond)
				last, _ := q.Get()
				require.Zero(t, last)
			})
		}
	}
	clientGo := func() requestQueue {
		return workqueue.NewTypedRateLimitingQueueWithConfig(nil, workqueue.TypedRateLimitingQueueConfig[reconcile.Request]{Name: "client-go"})
	}
	controllerRuntime := func() requestQueue { return priorityqueue.New[reconcile.Request]("controller-runtime") }

	m := medians(cpuRuns, addAfter(newOurQueue, large), addAfter(clientGo, large), addAfter(controllerRuntime, large), addAfter(newOurQueue, small))
	const measure = "CPU per AddAfter, 100,000 keys"
	row{measure: measure, unit: " ns", ours: m[0], peer: "client-go", theirs: m[1], wantRatio: 1.2}.print()
	row{measure: measure, unit: " ns", ours: m[0], peer: "controller-runtime", theirs: m[2], wantRatio: 2.5}.print()
	row{measure: "  at 10,000 keys", unit: " ns", ours: m[3]}.print()
}

func TestFairness(t *testing.T) {
	keyAmong := func(groups int) func() float64 {
		keys := requests(large)
		for i := range keys {
			keys[i].Namespace = testkit.Name(i % groups)
		}
		return func() float64 {
			q := queue.NewFair(nil, func(key reconcile.Request) string { return key.Namespace }, queue.Config{Name: "ours"})
			defer q.ShutDown()
			return cpuPer(large, func() {
				for _, key := range keys {
					q.Add(key)
				}
				for range keys {
					key, _ := q.Get()
					q.Done(key)
				}
			})
		}
	}
	m := medians(cpuRuns, keyAmong(10), keyAmong(10_000))
	row{measure: "CPU for a key in NewFair, 10 groups", unit: " ns", ours: m[0]}.print()
	row{measure: "  10,000 groups", unit: " ns", ours: m[1]}.print()
}

// clockWithoutCallbacks lets an Enqueuer be collected at once. A real timer would
// keep its due times for the whole window, and so distort every later measurement.
type clockWithoutCallbacks struct{ clock.RealClock }

func (clockWithoutCallbacks) AfterFunc(time.Duration, func()) clock.Timer { return nil }

func TestInitialList(t *testing.T) {
	initialList := func(n int) func() float64 {
		objects := make([]*appsv1.Deployment, n)
		for i := range objects {
			objects[i] = testkit.Settled(testkit.Name(i))
		}
		return func() float64 {
			return inBatches(n, func() {
				q := queue.New[cache.ObjectName](nil, queue.Config{Name: "ours"})
				defer q.ShutDown()
				e := testkit.Must(queue.NewEnqueuer(q, queue.ByName, queue.Options{Window: time.Hour, Clock: clockWithoutCallbacks{}}))
				for _, obj := range objects {
					e.OnAdd(obj, true)
				}
			})
		}
	}
	sizes := []int{large, small}
	for i, ns := range medians(cpuRuns, initialList(sizes[0]), initialList(sizes[1])) {
		row{measure: fmt.Sprintf("CPU to spread a listed object, %d,000 objects", sizes[i]/1000), unit: " ns", ours: ns}.print()
	}
}

func TestFill(t *testing.T) {
	const n = 2_000_000
	filler, d := typemeta.New(scheme.Scheme), &appsv1.Deployment{}
	ours := func() {
		d.TypeMeta = metav1.TypeMeta{}
		check(filler.Fill(d))
	}
	theirs := func() {
		d.TypeMeta = metav1.TypeMeta{}
		kinds, _, err := scheme.Scheme.ObjectKinds(d)
		check(err)
		d.GetObjectKind().SetGroupVersionKind(kinds[0])
	}
	repeat := func(fill func()) func() float64 {
		return func() float64 {
			defer func() { require.Equal(t, "Deployment", d.Kind) }()
			return cpuPer(n, func() {
				for range n {
					fill()
				}
			})
		}
	}
	m := medians(cpuRuns, repeat(ours), repeat(theirs))
	row{measure: "CPU to fill a Deployment's kind", unit: " ns", ours: m[0], peer: "ObjectKinds and set", theirs: m[1], wantRatio: 2.5}.print()
	row{measure: "  allocations", ours: testing.AllocsPerRun(1000, ours)}.print()
}

//go:build bench

package bench_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

const storedObjects = 10_000

func startServer(t *testing.T) *cluster.Cluster {
	server := testkit.Must(cluster.Start())
	t.Cleanup(func() { assert.NoError(t, server.Stop()) })
	server.CreateNamespace(t, metav1.ObjectMeta{Name: testkit.Namespace})
	return server
}

func TestPodHeap(t *testing.T) {
	kube := startServer(t).Admin()
	pods := kube.CoreV1().Pods(testkit.Namespace)
	cluster.Each(t, storedObjects, func(ctx context.Context, i int) error {
		pod := testkit.Pod(i%500, i)
		created, err := pods.Create(ctx, pod, metav1.CreateOptions{FieldManager: "kube-controller-manager"})
		if err == nil {
			created.Status = pod.Status
			_, err = pods.UpdateStatus(ctx, created, metav1.UpdateOptions{FieldManager: "kubelet"})
		}
		return err
	})

	clientGo := func(transform cache.TransformFunc) func(context.Context) (cache.Store, func()) {
		return func(ctx context.Context) (cache.Store, func()) {
			f := informers.NewSharedInformerFactoryWithOptions(kube, 0, informers.WithTransform(transform))
			store := f.Core().V1().Pods().Informer().GetStore()
			f.StartWithContext(ctx)
			check(f.WaitForCacheSyncWithContext(ctx).AsError())
			return store, f.Shutdown
		}
	}
	ours := func(ctx context.Context) (cache.Store, func()) {
		f := testkit.Must(informer.NewFactory(scheme.Scheme, informer.Options{Transform: informer.Chain(informer.StripManagedFields, informer.Compact())}))
		store := testkit.Must(informer.For(f, kube.CoreV1().Pods)).GetStore()
		f.Start(ctx)
		check(f.WaitForSync(ctx))
		return store, f.Shutdown
	}
	var cpu [3][]float64
	fill := func(side int, start func(context.Context) (cache.Store, func())) func() float64 {
		return func() float64 {
			ctx, cancel := context.WithCancel(t.Context())
			var store cache.Store
			var shutDown func()
			before := testkit.Heap()
			cpu[side] = append(cpu[side], cpuPer(storedObjects, func() { store, shutDown = start(ctx) })/1000)
			defer shutDown()
			defer cancel()
			require.Len(t, store.ListKeys(), storedObjects)
			return float64(testkit.Heap()-before) / (1 << 20)
		}
	}

	m := medians(5, fill(0, ours), fill(1, clientGo(nil)), fill(2, clientGo(informer.StripManagedFields)))
	const measure = "Heap for 10,000 Pods"
	row{measure: measure, unit: " MiB", ours: m[0], peer: "plain cache", theirs: m[1], wantRatio: 3}.print()
	row{measure: measure, unit: " MiB", ours: m[0], peer: "managedFields stripped", theirs: m[2], wantRatio: 2}.print()
	row{measure: "  CPU to fetch and cache a Pod", unit: " µs", ours: median(cpu[0]), peer: "plain cache", theirs: median(cpu[1])}.print()
}

// syncer is given each Deployment as the controller's cache has it.
type syncer func(context.Context, *appsv1.Deployment)

// deploymentController runs with one worker until ctx ends.
type deploymentController func(ctx context.Context, server *cluster.Cluster, sync syncer)

func ourController(ctx context.Context, server *cluster.Cluster, sync syncer) {
	f := testkit.Must(informer.NewFactory(scheme.Scheme, informer.Options{}))
	defer f.Shutdown()
	q, inf := queue.New[string](nil, queue.Config{Name: "ours"}), testkit.Must(informer.For(f, server.Admin().AppsV1().Deployments))
	testkit.Must(inf.AddEventHandler(testkit.Must(queue.NewEnqueuer(q, cache.ObjectName.String, queue.Options{Window: restartWindow}))))
	f.Start(ctx)
	check(f.WaitForSync(ctx))
	check(testkit.Must(update.NewPolicy[string](update.Options{})).Run(ctx, q, 1, func(ctx context.Context, key string) update.Status {
		obj, _, err := inf.GetStore().GetByKey(key)
		sync(ctx, obj.(*appsv1.Deployment))
		return update.FromError(err)
	}))
}

func plainLoop(ctx context.Context, server *cluster.Cluster, sync syncer) {
	f := informers.NewSharedInformerFactory(server.Admin(), 0)
	defer f.Shutdown()
	q, inf := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[string]{Name: "plain"}), f.Apps().V1().Deployments().Informer()
	context.AfterFunc(ctx, q.ShutDown)
	enqueue := func(obj any) { q.Add(testkit.Must(cache.MetaNamespaceKeyFunc(obj))) }
	testkit.Must(inf.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, obj any) { enqueue(obj) }}))
	f.StartWithContext(ctx)
	check(f.WaitForCacheSyncWithContext(ctx).AsError())
	for key, _ := q.Get(); ctx.Err() == nil; key, _ = q.Get() {
		obj, _, _ := inf.GetStore().GetByKey(key)
		sync(ctx, obj.(*appsv1.Deployment))
		q.Done(key)
	}
}

func controllerRuntime(ctx context.Context, server *cluster.Cluster, sync syncer) {
	mgr := testkit.Must(ctrl.NewManager(server.Config, ctrl.Options{
		Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
	}))
	check(ctrl.NewControllerManagedBy(mgr).For(&appsv1.Deployment{}).Complete(
		reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			d := &appsv1.Deployment{}
			err := mgr.GetClient().Get(ctx, req.NamespacedName, d)
			sync(ctx, d)
			return reconcile.Result{}, err
		})))
	check(mgr.Start(ctx))
}

func TestChangeAfterRestart(t *testing.T) {
	server := startServer(t)
	kube := server.Admin()
	cluster.Each(t, storedObjects, func(ctx context.Context, i int) error { return createSettled(ctx, kube, testkit.Name(i)) })
	deployments := kube.AppsV1().Deployments(testkit.Namespace)

	var edits int
	latency := func(run deploymentController) func() float64 {
		random := rand.New(rand.NewPCG(1, 0)) // each side changes the same objects
		return func() float64 {
			ctx, stop := context.WithCancel(t.Context())
			var running sync.WaitGroup
			defer running.Wait()
			defer stop()
			var began atomic.Bool
			working, seen := make(chan struct{}), make(chan time.Time, 1)
			running.Go(func() {
				run(ctx, server, func(ctx context.Context, d *appsv1.Deployment) {
					if !began.Swap(true) {
						close(working)
					}
					if d.Generation != d.Status.ObservedGeneration && len(seen) == 0 {
						seen <- time.Now()
					}
					// Each sync costs one read, with no client-side rate limit.
					_, _ = deployments.Get(ctx, d.Name, metav1.GetOptions{})
				})
			})

			<-working
			edits++
			changedAt := time.Now()
			changed := testkit.Must(deployments.Patch(t.Context(), testkit.Name(random.IntN(storedObjects)), types.MergePatchType,
				fmt.Appendf(nil, `{"spec":{"minReadySeconds":%d}}`, edits), metav1.PatchOptions{}))
			took := (<-seen).Sub(changedAt)
			check(observe(t.Context(), kube, changed))
			return milliseconds(took)
		}
	}

	m := medians(11, latency(ourController), latency(plainLoop), latency(controllerRuntime))
	const measure = "From a change to its sync, after a restart"
	row{measure: measure, unit: " ms", ours: m[0], peer: "plain client-go loop", theirs: m[1], wantRatio: 100}.print()
	row{measure: measure, unit: " ms", ours: m[0], peer: "controller-runtime", theirs: m[2], wantRatio: 1}.print()
}

func createSettled(ctx context.Context, kube kubernetes.Interface, name string) error {
	labels := map[string]string{"app": name}
	created, err := kube.AppsV1().Deployments(testkit.Namespace).Create(ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return observe(ctx, kube, created)
}

func observe(ctx context.Context, kube kubernetes.Interface, d *appsv1.Deployment) error {
	d.Status.ObservedGeneration = d.Generation
	_, err := kube.AppsV1().Deployments(d.Namespace).UpdateStatus(ctx, d, metav1.UpdateOptions{})
	return err
}

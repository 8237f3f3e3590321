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
	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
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

// syncer is given each Deployment as the controller's cache has it.
type syncer func(context.Context, *appsv1.Deployment)

// deploymentController runs with one worker until ctx ends.
type deploymentController func(ctx context.Context, server *cluster.Cluster, sync syncer)

func ourController(ctx context.Context, server *cluster.Cluster, sync syncer) {
	f := testkit.Must(informer.NewFactory(scheme.Scheme, informer.Options{}))
	defer f.Shutdown()
	q, inf := queue.New[string](nil, queue.Config{Name: "ours"}), testkit.Must(informer.For(f, server.Admin().AppsV1().Deployments))
	// The Deployments stand in for a custom resource, which would be spread by default.
	options := queue.Options{Window: restartWindow, Settled: queue.Settled}
	testkit.Must(inf.AddEventHandler(testkit.Must(queue.NewEnqueuer(q, cache.ObjectName.String, options))))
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

	m := medians(5, latency(ourController), latency(plainLoop), latency(controllerRuntime))
	const measure = "From a change to its sync, after a restart"
	row{measure: measure, unit: " ms", ours: m[0], peer: "plain client-go loop", theirs: m[1]}.print()
	row{measure: measure, unit: " ms", ours: m[0], peer: "controller-runtime", theirs: m[2]}.print()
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

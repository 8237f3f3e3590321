//go:build bench

package bench_test

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/crsync"
	"github.com/ctrlsync/ctrlsync/internal/test/e2e/lagging"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

const byOwner = "owner"

// replicaReconciler does on controller-runtime what package replicas does on client-go.
type replicaReconciler struct{ client.Client }

func (r replicaReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	set, owned := &appsv1.ReplicaSet{}, &corev1.PodList{}
	if err := r.Get(ctx, request.NamespacedName, set); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if err := r.List(ctx, owned, client.MatchingFields{byOwner: string(set.UID)}); err != nil {
		return ctrl.Result{}, err
	}
	// With no order, syncs on a stale cache would delete different Pods, and not converge.
	slices.SortFunc(owned.Items, func(a, b corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })

	var errs []error
	wanted := int(*set.Spec.Replicas)
	running := min(wanted, len(owned.Items))
	for _, surplus := range owned.Items[running:] {
		errs = append(errs, client.IgnoreNotFound(r.Delete(ctx, &surplus)))
	}
	for range wanted - running {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: set.Namespace, GenerateName: set.Name + "-"}, Spec: *set.Spec.Template.Spec.DeepCopy()}
		check(ctrl.SetControllerReference(set, pod, r.Scheme()))
		errs = append(errs, r.Create(ctx, pod))
	}
	if set.Status.Replicas != int32(running) {
		set.Status.Replicas = int32(running)
		errs = append(errs, r.Status().Update(ctx, set))
	}
	return ctrl.Result{}, errors.Join(errs...)
}

// replicaOperator is one way to run the replicaReconciler.
type replicaOperator struct {
	workers               int
	crsync, blockingReads bool
}

func (o replicaOperator) run(ctx context.Context, config *rest.Config, namespace string) error {
	var options ctrl.Options
	options.Metrics.BindAddress = "0"
	options.Controller.SkipNameValidation = new(true)
	options.Cache.DefaultNamespaces = map[string]cache.Config{namespace: {}}
	options.Client.Cache = &client.CacheOptions{EnableReadYourWritesConsistency: &o.blockingReads}
	if o.crsync {
		testkit.Must(crsync.Install(&options, crsync.CacheOptions{}))
	}
	mgr := testkit.Must(ctrl.NewManager(config, options))
	check(mgr.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, byOwner, func(pod client.Object) []string {
		return []string{string(metav1.GetControllerOf(pod).UID)}
	}))
	// Both caches then sync at once, as they do in the client-go controller.
	testkit.Must(mgr.GetCache().GetInformer(ctx, &appsv1.ReplicaSet{}))

	var reconciler reconcile.Reconciler = replicaReconciler{mgr.GetClient()}
	own := controller.Options{MaxConcurrentReconciles: o.workers}
	if o.crsync {
		c := testkit.Must(crsync.New(mgr, &appsv1.ReplicaSet{}, crsync.Options{}))
		own, reconciler = c.Options(own), c.Wrap(reconciler)
	}
	check(ctrl.NewControllerManagedBy(mgr).For(&appsv1.ReplicaSet{}).Owns(&corev1.Pod{}).WithOptions(own).Complete(reconciler))
	return mgr.Start(ctx)
}

func TestLaggingWatch(t *testing.T) {
	const workers = 8 // as package replicas has
	server := startServer(t)
	for _, side := range []struct {
		name       string
		controller lagging.Controller
		holdsKeys  bool
	}{
		{"crsync", replicaOperator{workers: workers, crsync: true}.run, true},
		{"controller-runtime", replicaOperator{workers: workers}.run, false},
		{"blocking reads", replicaOperator{workers: workers, blockingReads: true}.run, false},
		{"blocking reads and a worker for each owner", replicaOperator{workers: lagging.Owners, blockingReads: true}.run, false},
		{"client-go with Track", lagging.Tracked, true},
		{"client-go without Track", lagging.Untracked, false},
	} {
		t.Run(side.name, func(t *testing.T) {
			var duplicates, conflicts, seconds []float64
			for range 3 {
				got := lagging.Run(t, server, side.controller)
				t.Logf("%+v", got)
				if side.holdsKeys {
					assert.Zero(t, got.Duplicates)
					assert.Zero(t, got.Conflicts)
				}
				duplicates, conflicts = append(duplicates, float64(got.Duplicates)), append(conflicts, float64(got.Conflicts))
				seconds = append(seconds, got.Took.Seconds())
			}
			row{measure: "Lagging watch, " + side.name + ": duplicates", ours: median(duplicates)}.print()
			row{measure: "  Conflicts", ours: median(conflicts)}.print()
			row{measure: "  time to converge", unit: " s", ours: median(seconds)}.print()
		})
	}
}

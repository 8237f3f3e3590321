package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	examplev1 "github.com/ctrlsync/ctrlsync/examples/controller-runtime/api/v1"
)

const syncsTotal = "app_syncs_total"

func awaitEvents(t *testing.T, namespace string, reasons ...string) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		var events corev1.EventList
		check(admin.List(t.Context(), &events, client.InNamespace(namespace)))
		var got []string
		for _, e := range events.Items {
			got = append(got, e.Type+" "+e.Reason)
		}
		assert.ElementsMatch(c, reasons, got)
	})
}

func TestEachKindOfStatusHasItsEffect(t *testing.T) {
	startManager(t, settings{})

	t.Run("Success, then Noop", func(t *testing.T) {
		app, noops := newApp(newNamespace(t), "web"), counter(syncsTotal, "Noop")
		check(admin.Create(t.Context(), app))
		awaitReason(t, app, "Synced")
		eventually(t, func(c *assert.CollectT) { assert.Positive(c, noops()) })
		awaitEvents(t, app.Namespace, "Normal SyncSuccess")
	})

	t.Run("Fatal is terminal", func(t *testing.T) {
		app := newApp(newNamespace(t), "web")
		fatals, terminal := counter(syncsTotal, "Fatal"), counter("controller_runtime_terminal_reconcile_errors_total", "app")
		app.Spec.Template.Spec.Containers = []corev1.Container{}
		check(admin.Create(t.Context(), app))
		awaitReason(t, app, "InvalidTemplate")
		awaitEvents(t, app.Namespace, "Warning InvalidTemplate")
		assert.Never(t, func() bool { return fatals() > 1 }, time.Second, 50*time.Millisecond)
		assert.InDelta(t, 1, terminal(), 0)
	})

	t.Run("Incomplete polls", func(t *testing.T) {
		app, errs := newApp(newNamespace(t), "web"), counter("controller_runtime_reconcile_errors_total", "app")
		app.Spec.Template.Spec.ServiceAccountName = "robot"
		check(admin.Create(t.Context(), app))
		awaitReason(t, app, "ServiceAccountMissing")

		check(admin.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: app.Namespace, Name: "robot"}}))
		awaitReason(t, app, "Synced")
		awaitEvents(t, app.Namespace, "Warning ServiceAccountMissing", "Normal SyncSuccess")
		assert.Zero(t, errs())
	})

	t.Run("Recoverable backs off", func(t *testing.T) {
		app, retries := newApp(newNamespace(t), "web"), counter(syncsTotal, "Recoverable")
		none := corev1.ResourceList{"count/deployments.apps": resource.MustParse("0")}
		quota := &corev1.ResourceQuota{ObjectMeta: app.ObjectMeta, Spec: corev1.ResourceQuotaSpec{Hard: none}}
		check(admin.Create(t.Context(), quota))
		quota.Status = corev1.ResourceQuotaStatus{Hard: none, Used: none}
		check(admin.Status().Update(t.Context(), quota))
		eventually(t, func(c *assert.CollectT) {
			probe := &appsv1.Deployment{ObjectMeta: app.ObjectMeta, Spec: appsv1.DeploymentSpec{Template: app.Spec.Template}}
			probe.Spec.Selector = &metav1.LabelSelector{MatchLabels: app.Spec.Template.Labels}
			assert.ErrorContains(c, admin.Create(t.Context(), probe, client.DryRunAll), "exceeded quota")
		})

		check(admin.Create(t.Context(), app))
		awaitReason(t, app, "SyncRecoverableError")
		eventually(t, func(c *assert.CollectT) { assert.Greater(c, retries(), 5.0) })
		check(admin.Delete(t.Context(), quota))
		awaitReason(t, app, "Synced")
	})
}

func TestTheChildRollsOnlyWhenTheTemplateChanges(t *testing.T) {
	startManager(t, settings{})
	app, child := newApp(newNamespace(t), "web"), &appsv1.Deployment{}
	check(admin.Create(t.Context(), app))
	edit := func(change func()) {
		change()
		check(admin.Update(t.Context(), app))
		awaitReason(t, app, "Synced")
		check(admin.Get(t.Context(), client.ObjectKeyFromObject(app), child))
	}
	awaitReason(t, app, "Synced")
	edit(func() {})
	first := child.DeepCopy()
	assert.Equal(t, "web", child.Spec.Template.Labels["app"])

	edit(func() { app.Spec.Replicas = new(int32(3)) })
	assert.EqualValues(t, 3, *child.Spec.Replicas)
	assert.Equal(t, first.Spec.Template, child.Spec.Template)
	assert.Equal(t, first.Annotations, child.Annotations)

	edit(func() { app.Spec.Template.Spec.Containers[0].Image = "web:2" })
	assert.Equal(t, "web:2", child.Spec.Template.Spec.Containers[0].Image)
	assert.NotEqual(t, first.Annotations, child.Annotations)
}

func TestANewLeaderSpreadsOldAppsButNotANewOne(t *testing.T) {
	const apps, window = 40, 20 * time.Second
	leader, stopLeader := startManager(t, settings{})
	<-leader.Elected()
	standby, _ := startManager(t, settings{window: window})
	namespace := newNamespace(t)
	for i := range apps {
		app := newApp(namespace, fmt.Sprint("old-", i))
		check(admin.Create(t.Context(), app))
		awaitReason(t, app, "Synced")
	}

	stopLeader()
	noops := counter(syncsTotal, "Noop")
	<-standby.Elected()
	eventually(t, func(c *assert.CollectT) { assert.Positive(c, noops()) })
	began, created := time.Now(), newApp(namespace, "new")
	check(admin.Create(t.Context(), created))
	awaitReason(t, created, "Synced")

	assert.Less(t, noops(), apps/2.0, "the new App did not wait for the old ones")
	eventually(t, func(c *assert.CollectT) { assert.GreaterOrEqual(c, noops(), float64(apps)) })
	assert.Greater(t, time.Since(began), window/2)
}

func TestAppsResyncAtTheirOwnPeriod(t *testing.T) {
	var s settings
	require.NoError(t, s.resync.Set("Apps.example.com=1s"))
	_, err := newManager(managerConfig, s)
	require.ErrorContains(t, err, "did you mean App.example.com?")

	s = settings{}
	require.NoError(t, s.resync.Set("App.example.com=1s"))
	startManager(t, s)
	noops := counter(syncsTotal, "Noop")
	check(admin.Create(t.Context(), newApp(newNamespace(t), "web")))
	eventually(t, func(c *assert.CollectT) { assert.Greater(c, noops(), 4.0) })
}

func TestPredicatesSeeTheKind(t *testing.T) {
	mgr, _ := startManager(t, settings{})
	q, kinds := priorityqueue.New[reconcile.Request](""), make(chan string, 100)
	defer q.ShutDown()
	for _, obj := range []client.Object{&examplev1.App{}, &appsv1.Deployment{}} {
		check(source.Kind(mgr.GetCache(), obj, &handler.EnqueueRequestForObject{}, predicate.NewPredicateFuncs(func(obj client.Object) bool {
			kinds <- obj.GetObjectKind().GroupVersionKind().Kind
			return false
		})).Start(t.Context(), q))
	}

	check(admin.Create(t.Context(), newApp(newNamespace(t), "web")))

	seen := map[string]bool{}
	eventually(t, func(c *assert.CollectT) {
		for range len(kinds) {
			seen[<-kinds] = true
		}
		assert.Equal(c, map[string]bool{"App": true, "Deployment": true}, seen)
	})
}

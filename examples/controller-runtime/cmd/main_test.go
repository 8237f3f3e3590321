package main

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	examplev1 "github.com/ctrlsync/ctrlsync/examples/controller-runtime/api/v1"
	"github.com/ctrlsync/ctrlsync/fakeserver"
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

func TestASuccessIsFollowedByANoop(t *testing.T) {
	onServer(t, fakeserver.Options{}, func(t *testing.T) {
		startManager(t, settings{})
		app, noops := newApp("web"), counter(syncsTotal, "Noop")
		check(admin.Create(t.Context(), app))
		finishRollout(t, app)
		eventually(t, func(c *assert.CollectT) { assert.Positive(c, noops()) })
		awaitEvents(t, app.Namespace, "Normal SyncSuccess")
	})
}

func TestAFatalIsTerminal(t *testing.T) {
	onServer(t, fakeserver.Options{}, func(t *testing.T) {
		startManager(t, settings{})
		app := newApp("web")
		fatals, terminal := counter(syncsTotal, "Fatal"), counter("controller_runtime_terminal_reconcile_errors_total", "app")
		app.Spec.Template.Spec.Containers = []corev1.Container{}
		check(admin.Create(t.Context(), app))
		awaitReason(t, app, "InvalidTemplate")
		awaitEvents(t, app.Namespace, "Warning InvalidTemplate")
		// One reconcile is for the creation, and one for the status that it wrote.
		eventually(t, func(c *assert.CollectT) { assert.InDelta(c, 2, terminal(), 0) })
		assert.Never(t, func() bool { return fatals() > 2 }, time.Second, 50*time.Millisecond)
	})
}

func TestAnIncompletePolls(t *testing.T) {
	onServer(t, fakeserver.Options{}, func(t *testing.T) {
		startManager(t, settings{})
		app, errs := newApp("web"), counter("controller_runtime_reconcile_errors_total", "app")
		app.Spec.Template.Spec.ServiceAccountName = "robot"
		check(admin.Create(t.Context(), app))
		awaitReason(t, app, "ServiceAccountMissing")

		check(admin.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: app.Namespace, Name: "robot"}}))
		finishRollout(t, app)
		awaitEvents(t, app.Namespace, "Warning ServiceAccountMissing", "Normal SyncSuccess")
		assert.Zero(t, errs())
	})
}

func TestALaggingCacheCausesNoFailure(t *testing.T) {
	onServer(t, fakeserver.Options{}, func(t *testing.T) {
		server.Lag("*", time.Second)
		startManager(t, settings{})
		app, retries := newApp("web"), counter(syncsTotal, "Recoverable")

		check(admin.Create(t.Context(), app))
		finishRollout(t, app)
		for _, image := range []string{"web:2", "web:3"} {
			app.Spec.Template.Spec.Containers[0].Image = image
			check(admin.Update(t.Context(), app))
			finishRollout(t, app)
		}

		assert.Zero(t, retries(), "neither a Conflict nor a second creation")
	})
}

func TestARecoverableBacksOff(t *testing.T) {
	var roomInQuota atomic.Bool
	quota := func(_, obj *unstructured.Unstructured) error {
		if obj.GetKind() == "Deployment" && !roomInQuota.Load() {
			return apierrors.NewForbidden(appsv1.Resource("deployments"), obj.GetName(), errors.New("exceeded quota"))
		}
		return nil
	}
	onServer(t, fakeserver.Options{Admit: quota}, func(t *testing.T) {
		startManager(t, settings{})
		app, retries := newApp("web"), counter(syncsTotal, "Recoverable")
		check(admin.Create(t.Context(), app))
		awaitReason(t, app, "SyncRecoverableError")
		time.Sleep(30 * time.Second)
		assert.InDelta(t, 15, retries(), 5)

		roomInQuota.Store(true)
		finishRollout(t, app)
	})
}

func TestTheChildRollsOnlyWhenTheTemplateChanges(t *testing.T) {
	onServer(t, fakeserver.Options{}, func(t *testing.T) {
		startManager(t, settings{})
		app, child := newApp("web"), &appsv1.Deployment{}
		check(admin.Create(t.Context(), app))
		edit := func(change func()) {
			change()
			check(admin.Update(t.Context(), app))
			finishRollout(t, app)
			check(admin.Get(t.Context(), client.ObjectKeyFromObject(app), child))
		}
		finishRollout(t, app)
		check(admin.Get(t.Context(), client.ObjectKeyFromObject(app), child))
		first := child.DeepCopy()
		assert.Equal(t, "web", child.Spec.Template.Labels["app"])

		edit(func() { app.Spec.Replicas = new(int32(3)) })
		assert.EqualValues(t, 3, *child.Spec.Replicas)
		assert.Equal(t, first.Spec.Template, child.Spec.Template)
		assert.Equal(t, first.Annotations, child.Annotations)

		edit(func() { app.Spec.Template.Spec.Containers[0].Image = "web:2" })
		assert.Equal(t, "web:2", child.Spec.Template.Spec.Containers[0].Image)
		assert.NotEqual(t, first.Annotations, child.Annotations)
	})
}

func TestAHandEditOfTheChildsImageIsPutBack(t *testing.T) {
	onServer(t, fakeserver.Options{}, func(t *testing.T) {
		startManager(t, settings{})
		app, child := newApp("web"), &appsv1.Deployment{}
		// The server gives the probe's numbers defaults, which are no edit.
		app.Spec.Template.Spec.Containers[0].ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"true"}}}}
		check(admin.Create(t.Context(), app))
		finishRollout(t, app)
		editChild := func(change func(*corev1.PodTemplateSpec)) {
			check(admin.Get(t.Context(), client.ObjectKeyFromObject(app), child))
			change(&child.Spec.Template)
			check(admin.Update(t.Context(), child))
			finishRollout(t, app)
			check(admin.Get(t.Context(), client.ObjectKeyFromObject(app), child))
		}

		editChild(func(pod *corev1.PodTemplateSpec) { pod.Annotations = map[string]string{"restartedAt": "noon"} })
		assert.Contains(t, child.Spec.Template.Annotations, "restartedAt", "a restart by kubectl is left alone")

		editChild(func(pod *corev1.PodTemplateSpec) { pod.Spec.Containers[0].Image = "by-hand" })
		assert.Equal(t, app.Spec.Template.Spec.Containers[0].Image, child.Spec.Template.Spec.Containers[0].Image)
	})
}

func TestAnAppThatStaysUnreadyGetsAWarning(t *testing.T) {
	onServer(t, fakeserver.Options{}, func(t *testing.T) {
		startManager(t, settings{})
		app := newApp("web")
		check(admin.Create(t.Context(), app))
		awaitReason(t, app, "RollingOut")
		awaitEvents(t, app.Namespace, "Normal SyncSuccess")

		time.Sleep(9 * time.Minute)
		awaitEvents(t, app.Namespace, "Normal SyncSuccess")
		time.Sleep(2 * time.Minute)
		awaitEvents(t, app.Namespace, "Normal SyncSuccess", "Warning RollingOut")
	})
}

func TestANewLeaderSpreadsOldAppsButNotANewOne(t *testing.T) {
	onServer(t, fakeserver.Options{}, func(t *testing.T) {
		const apps, window = 40, 20 * time.Second
		leader, stopLeader := startManager(t, settings{})
		<-leader.Elected()
		standby, _ := startManager(t, settings{window: window})
		var old []*examplev1.App
		for i := range apps {
			app := newApp(fmt.Sprint("old-", i))
			check(admin.Create(t.Context(), app))
			old = append(old, app)
		}
		for _, app := range old {
			finishRollout(t, app)
		}

		stopLeader()
		noops := counter(syncsTotal, "Noop")
		<-standby.Elected()
		eventually(t, func(c *assert.CollectT) { assert.Positive(c, noops()) })
		began, created := time.Now(), newApp("new")
		check(admin.Create(t.Context(), created))
		finishRollout(t, created)

		assert.Less(t, noops(), apps/2.0, "the new App did not wait for the old ones")
		eventually(t, func(c *assert.CollectT) { assert.GreaterOrEqual(c, noops(), float64(apps)) })
		assert.Greater(t, time.Since(began), window/2)
	})
}

func TestAppsResyncAtTheirOwnPeriod(t *testing.T) {
	onServer(t, fakeserver.Options{}, func(t *testing.T) {
		var s settings
		require.NoError(t, s.resync.Set("Apps.example.com=1s"))
		_, _, err := newManager(server.Config(), s)
		require.ErrorContains(t, err, "did you mean App.example.com?")

		s = settings{}
		require.NoError(t, s.resync.Set("App.example.com=1s"))
		startManager(t, s)
		app, noops := newApp("web"), counter(syncsTotal, "Noop")
		check(admin.Create(t.Context(), app))
		finishRollout(t, app)
		eventually(t, func(c *assert.CollectT) { assert.Greater(c, noops(), 4.0) })
	})
}

func TestReadyMeansThatTheChildIsReady(t *testing.T) {
	onServer(t, fakeserver.Options{}, func(t *testing.T) {
		startManager(t, settings{})
		app := newApp("web")
		check(admin.Create(t.Context(), app))
		assert.EqualValues(t, -1, app.Status.ObservedGeneration)
		awaitReason(t, app, "RollingOut")

		setRollout(t, app, func(s *appsv1.DeploymentStatus) { s.ReadyReplicas, s.AvailableReplicas = 0, 0 })
		eventually(t, func(c *assert.CollectT) {
			check(admin.Get(t.Context(), client.ObjectKeyFromObject(app), app))
			assert.Contains(c, meta.FindStatusCondition(app.Status.Conditions, "Ready").Message, "0 available")
		})
		awaitReason(t, app, "RollingOut")

		setRollout(t, app, func(*appsv1.DeploymentStatus) {})
		awaitReason(t, app, "Synced")
		awaitEvents(t, app.Namespace, "Normal SyncSuccess")

		app.Spec.Template.Spec.Containers[0].Image = "web:2"
		check(admin.Update(t.Context(), app))
		awaitReason(t, app, "RollingOut") // The old pods are ready, and the new ones are not.

		setRollout(t, app, func(s *appsv1.DeploymentStatus) {
			s.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionFalse, Reason: "ProgressDeadlineExceeded"}}
		})
		awaitReason(t, app, "ProgressDeadlineExceeded")
		assert.True(t, meta.IsStatusConditionTrue(app.Status.Conditions, "Stalled"))
	})
}

func TestAManagerWithNoRoleSaysWhatItMayNotList(t *testing.T) {
	onServer(t, fakeserver.Options{}, func(t *testing.T) {
		var s settings
		s.manager.Controller.CacheSyncTimeout = 3 * time.Second

		assert.ErrorContains(t, run(t.Context(), restrict(server.Config(), nil), forTests(s)), "App.example.com v1: not synced: cannot list: apps.example.com is forbidden")
	})
}

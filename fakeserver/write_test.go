package fakeserver_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	appsapply "k8s.io/client-go/applyconfigurations/apps/v1"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func TestACreatedObjectGetsItsIdentity(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		want := pod("")
		want.GenerateName, want.Status.Phase = "web-", corev1.PodRunning
		first := testkit.Must(client.CoreV1().Pods(ns).Create(t.Context(), want, create))
		second := testkit.Must(client.CoreV1().Pods(ns).Create(t.Context(), want, create))

		assert.Regexp(t, `^web-\w{5}$`, first.Name)
		assert.NotEqual(t, first.Name, second.Name)
		assert.NotEqual(t, first.UID, second.UID)
		assert.NotEqual(t, first.ResourceVersion, second.ResourceVersion)
		assert.True(t, first.CreationTimestamp.Time.Equal(time.Now()))
		assert.EqualValues(t, 1, first.Generation)
		assert.Empty(t, first.Status.Phase, "a creation cannot set the status")
		assert.Empty(t, first.Kind, "a typed client reads no kind")
		assert.Empty(t, want.Name, "the argument is left alone")

		_, err := client.CoreV1().Pods(ns).Create(t.Context(), pod(first.Name), create)
		assert.Equal(t, metav1.StatusReasonAlreadyExists, apierrors.ReasonForError(err))
		_, err = client.CoreV1().Pods(ns).Create(t.Context(), pod(""), create)
		assert.Equal(t, metav1.StatusReasonInvalid, apierrors.ReasonForError(err))
		_, err = client.CoreV1().Pods("other").Create(t.Context(), pod("web"), create)
		assert.Equal(t, metav1.StatusReasonBadRequest, apierrors.ReasonForError(err))

		settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}}
		assert.Zero(t, testkit.Must(client.CoreV1().ConfigMaps(ns).Create(t.Context(), settings, create)).Generation)
	})
}

func TestStatusAndSpecAreWrittenApart(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		api := client.AppsV1().Deployments(ns)
		stale := testkit.Must(api.Get(t.Context(), "web", get))

		app := stale.DeepCopy()
		app.Spec.Replicas, app.Status.Replicas = ptr.To[int32](2), 2
		app = testkit.Must(api.Update(t.Context(), app, put))
		assert.Equal(t, []int64{2, 2, 0}, []int64{app.Generation, int64(*app.Spec.Replicas), int64(app.Status.Replicas)})

		app.Spec.Replicas, app.Status.Replicas = ptr.To[int32](3), 3
		app = testkit.Must(api.UpdateStatus(t.Context(), app, put))
		assert.Equal(t, []int64{2, 2, 3}, []int64{app.Generation, int64(*app.Spec.Replicas), int64(app.Status.Replicas)})

		_, err := api.UpdateStatus(t.Context(), stale, put)
		assert.Equal(t, metav1.StatusReasonConflict, apierrors.ReasonForError(err))
	}, deployment("web"))
}

func TestAWriteThatChangesNothingIsNotStored(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		api := client.CoreV1().Pods(ns)
		stamp := func() string {
			web := testkit.Must(api.Get(t.Context(), "web", get))
			web.Status.StartTime, web.Labels = ptr.To(metav1.Now()), map[string]string{}
			return testkit.Must(api.UpdateStatus(t.Context(), web, put)).ResourceVersion
		}
		first := stamp()
		time.Sleep(900 * time.Millisecond)
		assert.Equal(t, first, stamp(), "times are kept in whole seconds")
		time.Sleep(100 * time.Millisecond)
		assert.NotEqual(t, first, stamp())
	}, pod("web"))
}

func TestAFinalizerHoldsADeletion(t *testing.T) {
	held := pod("web")
	held.Finalizers = []string{"example.com/a"}
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		api := client.CoreV1().Pods(ns)
		w := testkit.Must(api.Watch(t.Context(), list))
		require.NoError(t, api.Delete(t.Context(), "web", del))
		require.NoError(t, api.Delete(t.Context(), "web", del))
		web := testkit.Must(api.Get(t.Context(), "web", get))
		assert.NotNil(t, web.DeletionTimestamp)
		assert.EqualValues(t, 2, web.Generation)

		web.Finalizers = []string{"example.com/b"}
		_, err := api.Update(t.Context(), web, put)
		assert.Equal(t, metav1.StatusReasonInvalid, apierrors.ReasonForError(err))
		web.Finalizers = nil
		testkit.Must(api.Update(t.Context(), web, put))
		assert.Equal(t, []string{"ADDED web", "MODIFIED web", "DELETED web"}, arrived(w))
	}, held)
}

func TestAPodInItsGracePeriodSurvivesAnUpdate(t *testing.T) {
	leaving := pod("web")
	leaving.DeletionTimestamp = &metav1.Time{Time: time.Unix(1, 0)}
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		require.NoError(t, touch(t.Context(), client, 1))
		assert.NotNil(t, testkit.Must(client.CoreV1().Pods(ns).Get(t.Context(), "web", get)).DeletionTimestamp)
	}, leaving)
}

func TestDryRunsAndFailedPreconditionsStoreNothing(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		api, dry := client.CoreV1().Pods(ns), []string{metav1.DryRunAll}
		before := testkit.Must(api.List(t.Context(), list))

		assert.NotEmpty(t, testkit.Must(api.Create(t.Context(), pod("new"), metav1.CreateOptions{DryRun: dry})).UID)
		patched := testkit.Must(api.Patch(t.Context(), "web", types.MergePatchType, []byte(`{"spec":{"hostname":"a"}}`), metav1.PatchOptions{DryRun: dry}))
		assert.Equal(t, "a", patched.Spec.Hostname)
		testkit.Must(api.Update(t.Context(), patched, metav1.UpdateOptions{DryRun: dry}))
		require.NoError(t, api.Delete(t.Context(), "web", metav1.DeleteOptions{DryRun: dry}))
		assert.True(t, apierrors.IsConflict(api.Delete(t.Context(), "web", *metav1.NewPreconditionDeleteOptions("other"))))
		assert.True(t, apierrors.IsConflict(api.Delete(t.Context(), "web", *metav1.NewRVDeletionPrecondition("1"))))

		assert.Equal(t, before, testkit.Must(api.List(t.Context(), list)))
	}, pod("web"))
}

func TestPatches(t *testing.T) {
	tests := []struct {
		name      string
		patchType types.PatchType
		patch     string
		want      metav1.StatusReason
	}{
		{"a merge patch applies", types.MergePatchType, `{"spec":{"hostname":"a"}}`, ""},
		{"a strategic patch applies", types.StrategicMergePatchType, `{"spec":{"hostname":"a"}}`, ""},
		{"a JSON patch applies", types.JSONPatchType, `[{"op":"add","path":"/spec/hostname","value":"a"}]`, ""},
		{"a failed test is invalid", types.JSONPatchType, `[{"op":"test","path":"/metadata/name","value":"a"}]`, metav1.StatusReasonInvalid},
		{"a stale version conflicts", types.MergePatchType, `{"metadata":{"resourceVersion":"1"}}`, metav1.StatusReasonConflict},
		{"another UID is invalid", types.MergePatchType, `{"metadata":{"uid":"other"}}`, metav1.StatusReasonInvalid},
		{"a new name is refused", types.MergePatchType, `{"metadata":{"name":"other"}}`, metav1.StatusReasonBadRequest},
		{"broken JSON is refused", types.MergePatchType, `{`, metav1.StatusReasonBadRequest},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			client := fake.NewClientset(pod("web"))
			fakeserver.Serve(t, client)
			got, err := client.CoreV1().Pods(ns).Patch(t.Context(), "web", tt.patchType, []byte(tt.patch), patch)
			if assert.Equal(t, tt.want, apierrors.ReasonForError(err)); tt.want == "" {
				require.NoError(t, err)
				assert.Equal(t, "a", got.Spec.Hostname)
				assert.EqualValues(t, 2, got.Generation)
			}
		})
	}
}

func applyReplicas(n int32) *appsapply.DeploymentApplyConfiguration {
	return appsapply.Deployment("web", ns).WithSpec(appsapply.DeploymentSpec().WithReplicas(n))
}

func TestApplyCreatesAndThenChanges(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		api, mine := client.AppsV1().Deployments(ns), metav1.ApplyOptions{FieldManager: "mine"}
		created := testkit.Must(api.Apply(t.Context(), applyReplicas(1), mine))
		time.Sleep(time.Minute)
		assert.Equal(t, created, testkit.Must(api.Apply(t.Context(), applyReplicas(1), mine)))

		testkit.Must(api.Apply(t.Context(), applyReplicas(2), mine))
		status := appsapply.Deployment("web", ns).WithStatus(appsapply.DeploymentStatus().WithReplicas(3))
		app := testkit.Must(api.ApplyStatus(t.Context(), status, mine))
		assert.Equal(t, []int64{2, 2, 3}, []int64{app.Generation, int64(*app.Spec.Replicas), int64(app.Status.Replicas)})
		time.Sleep(time.Minute)
		assert.Equal(t, app, testkit.Must(api.Apply(t.Context(), applyReplicas(2), mine)))
		assert.Equal(t, app, testkit.Must(api.ApplyStatus(t.Context(), status, mine)))
		assert.Equal(t, app, testkit.Must(api.Update(t.Context(), app, put)))
	})
}

// fakeserver/fakeowners.go relies on this, which upstream does not document:
// NewClientset's Tracker embeds a plain one and has a typeConverter. Its field manager
// knows no subresources.
func TestNewClientsetKnowsWhoOwnsAField(t *testing.T) {
	client := fake.NewClientset()
	fakeserver.Serve(t, client)
	api := client.AppsV1().Deployments(ns)
	testkit.Must(api.Create(t.Context(), deployment("web"), create))

	_, err := api.Apply(t.Context(), applyReplicas(2), metav1.ApplyOptions{FieldManager: "mine"})
	assert.True(t, apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict), err)
	testkit.Must(api.Apply(t.Context(), applyReplicas(2), metav1.ApplyOptions{FieldManager: "mine", Force: true}))
	dropped := testkit.Must(api.Apply(t.Context(), appsapply.Deployment("web", ns), metav1.ApplyOptions{FieldManager: "mine"}))
	assert.Nil(t, dropped.Spec.Replicas)
}

func TestAnUnstructuredObjectIsACustomResource(t *testing.T) {
	client := dynamicfake.NewSimpleDynamicClient(runtime.NewScheme())
	fakeserver.Serve(t, client)
	require.NoError(t, client.Tracker().Create(widgetsResource, widget("seeded"), ns))
	api := client.Resource(widgetsResource).Namespace(ns)
	assert.NotEmpty(t, testkit.Must(api.Get(t.Context(), "seeded", get)).GetUID(), "also of a kind that the scheme lacks")

	a := testkit.Must(api.Apply(t.Context(), "a", widget("a"), metav1.ApplyOptions{FieldManager: "mine"}))
	a.Object["status"], a.Object["spec"] = map[string]any{"ready": true}, map[string]any{"size": int64(2)}
	a = testkit.Must(api.UpdateStatus(t.Context(), a, put))
	assert.Equal(t, widget("a").Object["spec"], a.Object["spec"])
	assert.EqualValues(t, 1, a.GetGeneration())

	a = testkit.Must(api.Patch(t.Context(), "a", types.MergePatchType, []byte(`{"spec":{"size":3},"status":null}`), patch))
	assert.Equal(t, map[string]any{"ready": true}, a.Object["status"])
	assert.EqualValues(t, 2, a.GetGeneration())

	_, err := api.Update(t.Context(), widget("a"), put)
	assert.Equal(t, metav1.StatusReasonInvalid, apierrors.ReasonForError(err), "it needs a resourceVersion")
	_, err = api.Patch(t.Context(), "a", types.StrategicMergePatchType, []byte(`{}`), patch)
	assert.Equal(t, metav1.StatusReasonUnsupportedMediaType, apierrors.ReasonForError(err))
}

// fakeserver/pods.go relies on this, which upstream does not document: A binding or an
// eviction arrives as a create whose body names the Pod.
func TestPodsCanBeBoundAndEvicted(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		api := client.CoreV1().Pods(ns)
		w := testkit.Must(api.Watch(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=a"}))
		binding := &corev1.Binding{ObjectMeta: pod("web").ObjectMeta, Target: corev1.ObjectReference{Name: "a"}}
		require.NoError(t, api.Bind(t.Context(), binding, create))
		assert.True(t, apierrors.IsConflict(api.Bind(t.Context(), binding, create)))
		assert.EqualValues(t, 1, testkit.Must(api.Get(t.Context(), "web", get)).Generation)

		require.NoError(t, api.EvictV1(t.Context(), &policyv1.Eviction{ObjectMeta: pod("web").ObjectMeta}))
		assert.Equal(t, []string{"ADDED web", "DELETED web"}, arrived(w))
	}, pod("web"))
}

func TestLaterReactorsComeFirstAndClientsetsShareNoObjects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, west := fake.NewClientset(deployment("web")), fake.NewClientset()
		fakeserver.Serve(t, east, west)
		assert.Empty(t, testkit.Must(west.AppsV1().Deployments(ns).List(t.Context(), list)).Items)

		_, err := east.AppsV1().Deployments(ns).GetScale(t.Context(), "web", get)
		require.ErrorContains(t, err, "deployments/scale is not served")
		east.PrependReactor("get", "deployments/scale", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, assert.AnError
		})
		_, err = east.AppsV1().Deployments(ns).GetScale(t.Context(), "web", get)
		assert.ErrorIs(t, err, assert.AnError)
	})
}

func BenchmarkCreate(b *testing.B) {
	client, want := fake.NewClientset(), deployment("")
	want.GenerateName = "web-"
	fakeserver.Serve(b, client)
	for b.Loop() {
		testkit.Must(client.AppsV1().Deployments(ns).Create(b.Context(), want, create))
	}
}

package fakeserver_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic/dynamicinformer"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func TestAWatchStartsAtTheVersionOfAList(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		api := client.CoreV1().Pods(ns)
		listed := testkit.Must(api.List(t.Context(), list))
		assert.Equal(t, listed.Items[0].ResourceVersion, listed.ResourceVersion)

		testkit.Must(api.Create(t.Context(), pod("between"), create))
		require.NoError(t, api.Delete(t.Context(), "between", del))
		w := testkit.Must(api.Watch(t.Context(), metav1.ListOptions{ResourceVersion: listed.ResourceVersion}))
		assert.Equal(t, []string{"ADDED between", "DELETED between"}, arrived(w))
		w.Stop()
		assert.Equal(t, []string{"closed"}, arrived(w))
	}, pod("web"))
}

func TestSelectorsApplyToListsWatchesAndCollections(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		api, front := client.CoreV1().Pods(ns), metav1.ListOptions{LabelSelector: "tier=front"}
		w := testkit.Must(api.Watch(t.Context(), front))
		elsewhere := testkit.Must(client.CoreV1().Pods("other").Watch(t.Context(), list))
		label := func(name, tier string) *corev1.Pod {
			return testkit.Must(api.Patch(t.Context(), name, types.MergePatchType, []byte(`{"metadata":{"labels":{"tier":"`+tier+`"}}}`), patch))
		}
		label("a", "front")
		assert.Equal(t, []string{"ADDED a"}, arrived(w))
		left := label("a", "back")
		last := (<-w.ResultChan()).Object.(*corev1.Pod)
		assert.Equal(t, "front", last.Labels["tier"], "a deletion shows the last state that matched")
		assert.Equal(t, left.ResourceVersion, last.ResourceVersion)

		assert.Len(t, testkit.Must(api.List(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name!=a"})).Items, 1)
		label("b", "front")
		require.NoError(t, api.DeleteCollection(t.Context(), del, front))
		assert.Equal(t, []string{"ADDED b", "DELETED b"}, arrived(w))
		assert.Len(t, testkit.Must(api.List(t.Context(), list)).Items, 1)
		assert.Empty(t, arrived(elsewhere))
	}, pod("a"), pod("b"))
}

func TestAFieldSelectorMatchesAFalseThatIsOmitted(t *testing.T) {
	open := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "open"}}
	cordoned := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "cordoned"}, Spec: corev1.NodeSpec{Unschedulable: true}}
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		for selector, want := range map[string]string{
			"spec.unschedulable=false": "ADDED open", "spec.unschedulable!=false": "ADDED cordoned", "spec.unschedulable=true": "ADDED cordoned",
		} {
			w := testkit.Must(client.CoreV1().Nodes().Watch(t.Context(), metav1.ListOptions{FieldSelector: selector}))
			assert.Equal(t, []string{want}, arrived(w), selector)
		}
		pods := testkit.Must(client.CoreV1().Pods(ns).List(t.Context(), metav1.ListOptions{FieldSelector: "spec.hostNetwork=false,spec.nodeName="}))
		assert.Len(t, pods.Items, 1)
	}, open, cordoned, pod("web"))
}

func TestEveryKindOfInformerFollowsLagAndExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		typed, dynamic := fake.NewClientset(pod("a")), dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), widget("a"))
		server := fakeserver.Serve(t, typed, dynamic)
		generated, unstructured := informers.NewSharedInformerFactory(typed, time.Hour), dynamicinformer.NewDynamicSharedInformerFactory(dynamic, time.Hour)
		ours := testkit.Must(informer.NewFactory(scheme.Scheme, informer.Options{}))
		defer ours.Shutdown()
		stores := []cache.Store{
			generated.Core().V1().Pods().Informer().GetStore(),
			unstructured.ForResource(widgetsResource).Informer().GetStore(),
			testkit.Must(informer.For(ours, typed.CoreV1().Pods)).GetStore(),
		}
		generated.Start(t.Context().Done())
		unstructured.Start(t.Context().Done())
		ours.Start(t.Context())
		allHold := func(after time.Duration, want ...string) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			for _, store := range stores {
				assert.ElementsMatch(t, want, store.ListKeys())
			}
		}
		add := func(name string) {
			testkit.Must(typed.CoreV1().Pods(ns).Create(t.Context(), pod(name), create))
			testkit.Must(dynamic.Resource(widgetsResource).Namespace(ns).Create(t.Context(), widget(name), create))
		}
		allHold(0, "shop/a")

		server.Lag("*", time.Minute)
		add("b")
		allHold(time.Minute-1, "shop/a")
		allHold(1, "shop/a", "shop/b")

		add("c")
		server.Expire("*")
		allHold(5*time.Second, "shop/a", "shop/b", "shop/c")
	})
}

func TestAClientThatAsksForAStreamedListFallsBackToAList(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		// This hides the fake from the reflector, which streams from client-go v0.35 on.
		pods := cache.NewSharedInformer(&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
				return client.CoreV1().Pods(ns).List(ctx, opts)
			},
			WatchFuncWithContext: client.CoreV1().Pods(ns).Watch,
		}, &corev1.Pod{}, time.Hour)
		go pods.RunWithContext(testkit.Silent(t.Context()))
		synctest.Wait()
		assert.Equal(t, []string{"shop/web"}, pods.GetStore().ListKeys())
	}, pod("web"))
}

// fakeserver/tracker.go relies on this, which upstream does not document: It keeps its
// kinds in a private scheme, and files a seeded object under a guessed resource.
func TestAFixtureKeepsWhatItSetsAndGetsTheRest(t *testing.T) {
	chosen := deployment("chosen")
	chosen.UID, chosen.Generation, chosen.Status.ObservedGeneration = "uid", 7, 7
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		got := testkit.Must(client.AppsV1().Deployments(ns).Get(t.Context(), "chosen", get))
		assert.Equal(t, []any{chosen.UID, chosen.Generation, chosen.Status}, []any{got.UID, got.Generation, got.Status})

		bare := testkit.Must(client.Tracker().Get(podsResource, ns, "bare")).(*corev1.Pod)
		assert.NotEmpty(t, bare.UID)
		assert.NotEmpty(t, bare.ResourceVersion)
		assert.EqualValues(t, 1, bare.Generation)
		assert.Equal(t, bare, testkit.Must(client.CoreV1().Pods(ns).Get(t.Context(), "bare", get)))
	}, chosen, pod("bare"))
}

func TestAWriteToTheTrackerGetsAVersionAndAnEvent(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		api := client.CoreV1().Pods(ns)
		w := testkit.Must(api.Watch(t.Context(), list))
		require.NoError(t, client.Tracker().Add(pod("web")))
		assert.Equal(t, []string{"ADDED web"}, arrived(w))
		added := testkit.Must(api.Get(t.Context(), "web", get))

		stale := pod("web")
		stale.ResourceVersion, stale.Spec.Hostname, stale.Status.Phase = "1", "a", corev1.PodRunning
		require.NoError(t, client.Tracker().Update(podsResource, stale, ns))
		updated := testkit.Must(api.Get(t.Context(), "web", get))
		assert.Equal(t, added.UID, updated.UID)
		assert.NotEqual(t, added.ResourceVersion, updated.ResourceVersion)
		assert.EqualValues(t, 2, updated.Generation)
		assert.Equal(t, corev1.PodRunning, updated.Status.Phase)

		require.NoError(t, client.Tracker().Delete(podsResource, ns, "web"))
		assert.Equal(t, []string{"MODIFIED web", "DELETED web"}, arrived(w))
	})
}

// fakeserver/mirror.go relies on this, which upstream does not document: It copies its
// argument while locked, and refuses a copy with no metadata.
func TestWritesThroughTheClientAndTheTrackerEndInOneState(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		for round := range 100 {
			go func() { _ = touch(t.Context(), client, round) }() // NotFound is possible
			assert.NoError(t, client.Tracker().Delete(podsResource, ns, "web"))
			assert.NoError(t, client.Tracker().Add(pod("web")))
			synctest.Wait()
			require.Equal(t, testkit.Must(client.Tracker().Get(podsResource, ns, "web")), testkit.Must(client.CoreV1().Pods(ns).Get(t.Context(), "web", get)))
		}
	}, pod("web"))
}

// fakeserver/mirror.go relies on this, which upstream does not document: A Tracker sends
// to its watchers in order, under its own lock.
func TestABurstOfWritesToTheTrackerLosesNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset(pod("counter")) // The other Tracker is slow.
		fakeserver.Serve(t, client)
		w := testkit.Must(client.CoreV1().Pods(ns).Watch(t.Context(), list))
		const writes = 1000
		for i := range writes {
			require.NoError(t, client.Tracker().Add(pod(strconv.Itoa(i))))
			counter := testkit.Must(client.Tracker().Get(podsResource, ns, "counter")).(*corev1.Pod)
			counter.Status.Message += "."
			require.NoError(t, client.Tracker().Update(podsResource, counter, ns))
		}
		assert.Len(t, arrived(w), 1+2*writes, "however many events are unread")
		assert.Len(t, testkit.Must(client.CoreV1().Pods(ns).Get(t.Context(), "counter", get)).Status.Message, writes)
	})
}

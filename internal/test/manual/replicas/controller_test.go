package replicas_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/manual/replicas"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

const ns = testkit.Namespace

func TestMain(m *testing.M) {
	testkit.AllowVirtualTime()
	klog.SetLogger(klog.Logger{})
	m.Run()
}

type cluster struct {
	*fake.Clientset
	*fakeserver.Server
	t *testing.T
}

func start(t *testing.T, opts replicas.Options) cluster {
	client := fake.NewSimpleClientset()
	c := cluster{client, fakeserver.Serve(t, client), t}
	go func() { assert.NoError(t, replicas.Run(t.Context(), client, opts)) }()
	time.Sleep(time.Second)
	return c
}

func (c cluster) createSet(name string, pods int32) {
	require.NoError(c.t, c.Tracker().Add(&appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: name}, Spec: appsv1.ReplicaSetSpec{Replicas: &pods},
	}))
}

func (c cluster) pods() []corev1.Pod {
	return testkit.Must(c.CoreV1().Pods(ns).List(c.t.Context(), metav1.ListOptions{})).Items
}

func (c cluster) count(verb, resource string) (n int) {
	for _, action := range c.Actions() {
		if action.Matches(verb, resource) {
			n++
		}
	}
	return n
}

func TestASyncThatWantsFivePodsMakesFive(t *testing.T) {
	created := func(untracked bool) (n int) {
		synctest.Test(t, func(t *testing.T) {
			c := start(t, replicas.Options{Untracked: untracked})
			c.Lag("pods", 55*time.Millisecond)
			c.createSet("web", 5)
			time.Sleep(10 * time.Millisecond)
			testkit.Must(c.AppsV1().ReplicaSets(ns).Patch(t.Context(), "web", types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), metav1.PatchOptions{}))
			c.Settle()
			n = c.count("create", "pods")
		})
		return n
	}
	assert.GreaterOrEqual(t, created(true), 10)
	assert.Equal(t, 5, created(false))
}

func TestNoFaultMakesItDeleteAPodOrWaitForTheTimeout(t *testing.T) {
	log := testkit.NewLog(0)
	klog.SetLoggerWithOptions(log.Logger, klog.ContextualLogger(true))
	defer klog.SetLogger(klog.Logger{})
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			c := start(t, replicas.Options{})
			c.Disturb(seed)
			for i := range 10 {
				c.createSet(testkit.Name(i), 3)
				time.Sleep(time.Duration(i) * time.Second)
			}
			c.Settle()

			assert.Len(t, c.pods(), 30)
			assert.Zero(t, c.count("delete", "pods"), "seed %d made a duplicate", seed)
			for _, set := range testkit.Must(c.AppsV1().ReplicaSets(ns).List(t.Context(), metav1.ListOptions{})).Items {
				assert.EqualValues(t, 3, set.Status.Replicas)
			}
		})
	}
	assert.NotContains(t, log.String(), "has not shown a write")
}

func TestDeletingHealthyObjectsGivesNoWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := &testkit.Recorder{}
		c := start(t, replicas.Options{Policy: update.Options{Recorder: events}})
		for i := range 500 {
			c.createSet(testkit.Name(i), 1)
			synctest.Wait()
		}
		c.ClearActions()

		// The garbage collector's work is seen before the deletion that caused it.
		c.Lag("replicasets", time.Second)
		for _, pod := range c.pods() {
			require.NoError(t, c.AppsV1().ReplicaSets(ns).Delete(t.Context(), pod.OwnerReferences[0].Name, metav1.DeleteOptions{}))
			require.NoError(t, c.CoreV1().Pods(ns).Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
		}
		c.Settle()

		assert.GreaterOrEqual(t, c.count("update", "replicasets"), 500, "status writes that met NotFound")
		assert.Empty(t, events.Events())
	})
}

func TestAPodThatKeepsFailingIsReplacedAtAPace(t *testing.T) {
	created := func(unpaced bool) (n int) {
		synctest.Test(t, func(t *testing.T) {
			c := start(t, replicas.Options{Unpaced: unpaced})
			c.createSet("web", 1)
			for range 600 {
				time.Sleep(time.Second)
				synctest.Wait()
				for _, pod := range c.pods() {
					pod.Status.Phase = corev1.PodFailed
					require.NoError(t, c.Tracker().Update(corev1.SchemeGroupVersion.WithResource("pods"), &pod, ns))
				}
			}
			synctest.Wait()
			n = c.count("create", "pods")
		})
		return n
	}
	assert.Greater(t, created(true), 590)
	paced := created(false)
	t.Log(paced, "Pods")
	assert.LessOrEqual(t, paced, 30)
	assert.Greater(t, paced, 10, "it goes on trying")
}

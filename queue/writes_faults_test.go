package queue_test

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

// From client-go v0.36 such a write raises the version that the store reports.
func TestAReplyThatIsPutIntoTheStoreProvesNothingForOtherWrites(t *testing.T) {
	for _, name := range []string{"old", "new"} {
		synctest.Test(t, func(t *testing.T) {
			c := track(t, startSource(t, podAt("old", 1)), queue.Config{})
			require.NoError(t, c.informer.GetStore().Update(podAt("another", 9)))
			c.wrote(podAt(name, 5))
			pass(time.Minute)
			require.True(t, c.held(), name)

			c.send(podAt(name, 5))
			assert.False(t, c.held(), name)
		})
	}
}

func TestTheCachesVersionNeverOverrulesAnOlderCopyOfTheObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := track(t, startSource(t, podAt("old", 1)), queue.Config{})
		c.wrote(podAt("old", 5))
		c.sendAs(watch.Bookmark, podAt("", 9))
		pass(time.Minute)
		assert.True(t, c.held())
	})
}

func TestWritesAreHeldAgainAfterTheServerIsRestored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := track(t, startSource(t, podAt("old", 1)), queue.Config{})
		c.sendAs(watch.Deleted, podAt("old", 1000))
		c.relist(10)

		c.wrote(podAt("new", 11))
		pass(time.Minute)
		require.True(t, c.held())
		c.send(podAt("new", 11))
		assert.False(t, c.held())
	})
}

func TestManyWritesToOneObjectEachHoldTheirOwnKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, q := startSource(t), newQueue(t, queue.Config{})
		writes := testkit.Must(q.Track(s.informer))
		for _, version := range []int{3, 5, 2, 4} {
			q.Add(testkit.Name(version))
			writes.Wrote(testkit.Name(version), podAt("shared", version), nil)
		}
		for version := 2; version <= 5; version++ {
			s.send(podAt("shared", version))
			assert.Equal(t, []string{testkit.Name(version)}, serveAll(q))
		}
	})
}

func TestAnObjectThatLeavesTheCacheAndComesBackCountsAsDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, q := startSource(t, podAt("old", 1)), newQueue(t, queue.Config{})
		late := &lateHandlers{SharedInformer: s.informer}
		c := tracked{s, testkit.Must(q.Track(late)), q}
		q.Add("owner")
		c.deleted(podAt("old", 1))
		c.sendAs(watch.Deleted, podAt("old", 2))
		c.send(podAt("old", 3))

		late.handler.OnDelete(podAt("old", 2))
		assert.False(t, c.held())
	})
}

// lateHandlers leaves it to the test to call the handler.
type lateHandlers struct {
	cache.SharedInformer
	handler cache.ResourceEventHandler
}

func (l *lateHandlers) AddEventHandlerWithResyncPeriod(h cache.ResourceEventHandler, _ time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	l.handler = h
	return nil, nil
}

func TestASilentWatchIsReplacedBeforeTheKeyRunsWithAStaleCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var watches atomic.Int32
		s, q := newSource(), newQueue(t, queue.Config{})
		s.WatchFuncWithContext = func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			events := make(chan watch.Event, 1)
			if watches.Add(1) > 1 {
				events <- watch.Event{Type: watch.Added, Object: podAt("child", 5)}
			}
			return watch.NewProxyWatcher(events), nil
		}
		factory := testkit.Must(informer.NewFactory(scheme.Scheme, informer.Options{}))
		defer factory.Shutdown()
		pods := testkit.Must(informer.ForListWatch(factory, s, &corev1.Pod{}))
		writes := testkit.Must(q.Track(pods))
		factory.Start(t.Context())
		require.NoError(t, factory.WaitForSync(t.Context()))

		start := time.Now()
		writes.Wrote("owner", podAt("child", 5), nil)
		q.Add("owner")
		serveOne(q)

		assert.Equal(t, []string{"shop/child"}, pods.GetStore().ListKeys())
		assert.InDelta(t, 15, time.Since(start).Seconds(), 1)
	})
}

func captureKlog(t *testing.T) testkit.Log {
	log := testkit.NewLog(0)
	klog.SetLoggerWithOptions(log.Logger, klog.ContextualLogger(true))
	t.Cleanup(func() { klog.SetLogger(klog.Logger{}) })
	return log
}

// queue/internal/seen/kind.go relies on this, which upstream does not document:
// client-go's informer keeps its example object in the private field objectType.
func TestAWriteOfAnotherKindIsLoggedAndHoldsForFiveSeconds(t *testing.T) {
	client := fake.NewSimpleClientset()
	for name, services := range map[string]func() cache.SharedInformer{
		"client-go's informer": func() cache.SharedInformer {
			return informers.NewSharedInformerFactory(client, 0).Core().V1().Services().Informer()
		},
		"a Factory's": func() cache.SharedInformer {
			return testkit.Must(informer.For(testkit.Must(informer.NewFactory(scheme.Scheme, informer.Options{})), client.CoreV1().Services))
		},
	} {
		log := captureKlog(t)
		synctest.Test(t, func(t *testing.T) {
			q, start := newQueue(t, queue.Config{}), time.Now()
			writes := testkit.Must(q.Track(services()))
			writes.Wrote("owner", edited(func(*appsv1.Deployment) {}), nil)
			writes.Wrote("owner", edited(func(*appsv1.Deployment) {}), nil)
			q.Add("owner")
			serveOne(q)
			assert.Equal(t, 5*time.Second, time.Since(start), name)
		})
		assert.Len(t, log.Errors(), 1, name)
		assert.Contains(t, log.String(), `writtenKind="Deployment" trackedKind="Service"`, name)
	}
}

func TestAnotherFormOfTheSameKindIsNoMistake(t *testing.T) {
	written := podAt("new", 5)
	withKind := toUnstructured(t, written)
	withKind.SetKind("Pod")
	for _, reply := range []metav1.Object{
		withKind, toUnstructured(t, written), &written.ObjectMeta,
		&metav1.PartialObjectMetadata{ObjectMeta: written.ObjectMeta}, &autoscalingv1.Scale{ObjectMeta: written.ObjectMeta},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := track(t, startSource(t, podAt("old", 1)), queue.Config{})
			c.Wrote("owner", reply, nil)
			pass(time.Minute)
			assert.True(t, c.held(), "%T", reply)
		})
	}
}

func TestABriefHoldEndsSilentlyOrWhenTheCacheShowsTheWrite(t *testing.T) {
	log := captureKlog(t)
	synctest.Test(t, func(t *testing.T) {
		c, start := track(t, startSource(t), queue.Config{}), time.Now()
		c.Wrote("other", podAt("slow", 4), nil)
		c.Briefly().Wrote("owner", podAt("new", 5), nil)
		serveOne(c.queue)
		assert.Equal(t, 5*time.Second, time.Since(start))

		c.queue.Add("owner")
		c.Briefly().Wrote("owner", podAt("new", 6), nil)
		require.True(t, c.held())
		c.send(podAt("new", 6))
		assert.False(t, c.held())
	})
	assert.Empty(t, log.Entries())
}

func TestANilWritesDoesNothing(t *testing.T) {
	var writes *queue.Writes[string]
	assert.NotPanics(t, func() {
		writes.Wrote("owner", podAt("new", 5), nil)
		writes.Briefly().Deleted("owner", nil, io.EOF)
	})
}

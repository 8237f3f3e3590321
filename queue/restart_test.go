package queue_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

func unobserved(name string) *appsv1.Deployment {
	d := testkit.Settled(name)
	d.Status.ObservedGeneration = 0
	return d
}

func TestANewObjectIsNextAfterAListOfUnobservedOnes(t *testing.T) {
	q := newQueue(t, queue.Config{})
	e := newEnqueuer(t, q, queue.Options{Window: window})
	for i := range 5000 {
		e.OnAdd(unobserved(testkit.Name(i)), true)
	}
	assert.Equal(t, 5000, q.Len(), "they wait for no window")

	e.OnAdd(unobserved("created"), false)

	assert.Equal(t, "shop/created", serveOne(q))
}

func TestARestartSyncsAnUnsettledObjectWithChildrenOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config{})
		e := newEnqueuer(t, q, queue.Options{Window: window})
		children := e.Related(queue.Owner(testkit.DeploymentKind), queue.RelatedOptions{})
		children.OnAdd(testkit.ChildOf(unobserved("a")), true)
		e.OnAdd(unobserved("a"), true)
		e.OnAdd(unobserved("b"), true)
		children.OnAdd(testkit.ChildOf(unobserved("b")), true)

		assert.Equal(t, []string{"shop/a", "shop/b"}, serveAll(q))
		pass(2 * window)
		assert.Empty(t, serveAll(q))
	})
}

func TestASpreadNeitherSwallowsNorTakesTheUsersTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := workqueue.NewTypedDelayingQueue[string](), time.Now()
		defer q.ShutDown()
		q.AddAfter("a", time.Hour)
		e := newEnqueuer(t, q, queue.Options{Window: window})
		first := e.Spread("a")
		e.Spread("a")
		for _, want := range []time.Duration{first, time.Hour} {
			serveOne(q)
			assert.Equal(t, want, time.Since(start), "on client-go's queue")
		}
	})
	for _, syncedEarly := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			q, start := newQueue(t, queue.Config{}), time.Now()
			q.AddAfter("a", time.Hour)
			first := newEnqueuer(t, q, queue.Options{Window: window}).Spread("a")
			if syncedEarly {
				q.Add("a")
				first = 0
			}
			for _, want := range []time.Duration{first, time.Hour} {
				serveOne(q)
				assert.Equal(t, want, time.Since(start))
			}
		})
	}
}

func TestCancelAndRescheduleLeaveASpreadAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := newQueue(t, queue.Config{}), time.Now()
		due := q.Spread("a", window)
		assert.Equal(t, due, q.Spread("a", window), "a waiting key keeps its time")

		assert.False(t, q.Cancel("a"))
		q.Reschedule("a", time.Hour)

		for _, want := range []time.Duration{due, time.Hour} {
			serveOne(q)
			assert.Equal(t, want, time.Since(start))
		}
	})
}

func TestAResyncDoesNotSendAnUrgentDelayBehindTheBackground(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config{DropTimers: true})
		for i := range 100 {
			q.Spread(testkit.Name(i), 0)
		}
		q.AddUrgentAfter("polls", time.Second)
		q.AddUrgentAfter("later", time.Hour)
		q.Spread("polls", 0)
		q.Spread("later", 0)
		pass(time.Second)

		assert.Equal(t, "polls", serveOne(q))
		assert.Len(t, serveAll(q), 101)
		pass(2 * time.Hour)
		assert.Zero(t, q.Len(), "the sync has taken the place of the delay")
	})
}

func TestAResyncLeavesAnUrgentRetryUrgent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config{DropTimers: true})
		q.Add(web)
		failNext(t, q, web, 0)
		failNext(t, q, web, time.Hour)
		q.Spread(web, 0)
		failNext(t, q, web, time.Second)

		q.Spread("routine", 0)
		pass(time.Second)
		assert.Equal(t, []string{web, "routine"}, serveAll(q))
	})
}

func TestAQueueSpreadsKeysWithNoEnqueuer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config{})
		for i := range 100 {
			due := q.Spread(testkit.Name(i), window)
			assert.Equal(t, due, q.Spread(testkit.Name(i), window), "a key keeps its time")
		}
		for range 4 {
			pass(window / 4)
			assert.InDelta(t, 25, len(serveAll(q)), 3)
		}
	})
}

func TestASpreadDuringASyncIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config{})
		q.Add("a")
		q.Get()
		newEnqueuer(t, q, queue.Options{Window: window}).Spread("a")
		q.Done("a")
		pass(window)
		assert.Equal(t, []string{"a"}, serveAll(q))
	})
}

func TestHealthyObjectsCountNoRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &metrics{}
		q := newQueue(t, queue.Config{Name: "q", MetricsProvider: m})
		e := newEnqueuer(t, q, queue.Options{Window: window, Settled: queue.Settled})
		for _, event := range []func(*appsv1.Deployment){
			func(d *appsv1.Deployment) { e.OnAdd(d, true) },
			func(d *appsv1.Deployment) { e.OnUpdate(d, d) },
			func(d *appsv1.Deployment) { e.OnAdd(unobserved(d.Name), true) },
		} {
			for i := range 1000 {
				event(testkit.Settled(testkit.Name(i)))
			}
			pass(window)
			serveAll(q)
		}

		values := m.take()
		assert.InDelta(t, 3000, values["adds"], 0)
		assert.Zero(t, values["retries"])
	})
}

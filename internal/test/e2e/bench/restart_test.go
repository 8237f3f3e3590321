//go:build bench

package bench_test

import (
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

// queueing returns a library's queue, and the handler that fills it.
type queueing func(t *testing.T) (requestQueue, cache.ResourceEventHandler)

func requestFor(obj any) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKeyFromObject(obj.(client.Object))}
}

func ourQueueing(*testing.T) (requestQueue, cache.ResourceEventHandler) {
	q := queue.New[reconcile.Request](nil, queue.Config{})
	key := func(name cache.ObjectName) reconcile.Request {
		return reconcile.Request{NamespacedName: name.AsNamespacedName()}
	}
	// The Deployments stand in for a custom resource, which would be spread by default.
	return q, testkit.Must(queue.NewEnqueuer(q, key, queue.Options{Window: restartWindow, Settled: queue.Settled, Seed: 1}))
}

func clientGoQueueing(*testing.T) (requestQueue, cache.ResourceEventHandler) {
	q := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
	return q, cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { q.Add(requestFor(obj)) },
		UpdateFunc: func(_, obj any) { q.Add(requestFor(obj)) },
	}
}

func controllerRuntimeQueueing(t *testing.T) (requestQueue, cache.ResourceEventHandler) {
	q, h := priorityqueue.New[reconcile.Request](""), &handler.EnqueueRequestForObject{}
	return q, cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(obj any, initial bool) {
			h.Create(t.Context(), event.CreateEvent{Object: obj.(client.Object), IsInInitialList: initial}, q)
		},
		UpdateFunc: func(old, obj any) {
			h.Update(t.Context(), event.UpdateEvent{ObjectOld: old.(client.Object), ObjectNew: obj.(client.Object)}, q)
		},
	}
}

// editAfterRestart edits the object in the middle of the first list, just as the
// worker begins. It returns the time until that object has been synced.
func editAfterRestart(t *testing.T, start queueing) (took time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		q, events := start(t)
		defer q.ShutDown()
		for i := range restartKeys {
			events.OnAdd(testkit.Settled(testkit.Name(i)), true)
		}
		old := testkit.Settled(testkit.Name(restartKeys / 2))
		edited := old.DeepCopy()
		edited.Generation, edited.ResourceVersion, edited.Spec = old.Generation+1, "2", appsv1.DeploymentSpec{Paused: true}
		events.OnUpdate(old, edited)
		synctest.Wait()

		began := time.Now()
		for key := (reconcile.Request{}); key != requestFor(edited); q.Done(key) {
			key, _ = q.Get()
			time.Sleep(syncTakes)
		}
		took = time.Since(began)
	})
	return took
}

func TestEditAfterRestart(t *testing.T) {
	r := row{measure: "From an edit to the end of its sync, after a restart", unit: " ms", ours: milliseconds(editAfterRestart(t, ourQueueing))}
	r.peer, r.theirs = "client-go", milliseconds(editAfterRestart(t, clientGoQueueing))
	r.print()
	r.peer, r.theirs = "controller-runtime", milliseconds(editAfterRestart(t, controllerRuntimeQueueing))
	r.print()
}

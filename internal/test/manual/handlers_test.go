package manual_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

// These tests show why the client-go guide has users keep the handlers that filter
// or limit. Each runs a controller on client-go, as the guide ports it, and with a
// bare Related handler in place of its own.

type (
	nameQueue = workqueue.TypedRateLimitingInterface[cache.ObjectName]
	limiter   = workqueue.TypedRateLimiter[cache.ObjectName]
)

func stockQueue(l limiter) nameQueue { return workqueue.NewTypedRateLimitingQueue(l) }
func ourQueue(l limiter) nameQueue   { return queue.New(l, queue.Config{}) }

func nameOf(obj any) cache.ObjectName { return testkit.Must(cache.DeletionHandlingObjectToName(obj)) }

func related(q nameQueue) cache.ResourceEventHandler {
	return testkit.Must(queue.NewEnqueuer(q, queue.ByName, queue.Options{})).Related(func(obj metav1.Object) ([]cache.ObjectName, error) {
		return []cache.ObjectName{nameOf(obj)}, nil
	}, queue.RelatedOptions{})
}

// oneSecret is a cluster with one Secret, whose watch lags.
type oneSecret struct {
	t      *testing.T
	client *fake.Clientset
}

func newOneSecret(t *testing.T) oneSecret {
	client := fake.NewSimpleClientset(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: testkit.Namespace, Name: "web"}})
	fakeserver.Serve(t, client).Lag("secrets", 100*time.Millisecond)
	return oneSecret{t, client}
}

func (c oneSecret) annotate(value string) {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"owner":%q}}}`, value)
	_, err := c.client.CoreV1().Secrets(testkit.Namespace).Patch(c.t.Context(), "web", types.MergePatchType, patch, metav1.PatchOptions{})
	assert.NoError(c.t, err)
}

// startController syncs the Secret's name once, and then as handler says. It
// returns the count of syncs.
func (c oneSecret) startController(q nameQueue, handler cache.ResourceEventHandler, sync func()) *atomic.Int32 {
	ctx, factory := testkit.Silent(c.t.Context()), informers.NewSharedInformerFactory(c.client, time.Hour)
	testkit.Must(factory.Core().V1().Secrets().Informer().AddEventHandler(handler))
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	q.Add(cache.NewObjectName(testkit.Namespace, "web"))

	var syncs atomic.Int32
	policy := testkit.Must(update.NewPolicy[cache.ObjectName](update.Options{}))
	go func() {
		assert.NoError(c.t, policy.Run(ctx, q, 1, func(context.Context, cache.ObjectName) update.Status {
			syncs.Add(1)
			sync()
			return update.Noop("")
		}))
	}()
	return &syncs
}

func TestAControllerThatKeepsItsFilterStartsNoFight(t *testing.T) {
	syncsInAMinute := func(newQueue func(limiter) nameQueue, newHandler func(nameQueue) cache.ResourceEventHandler) (n int) {
		synctest.Test(t, func(t *testing.T) {
			c := newOneSecret(t)
			// The other controller puts its own annotation back whenever the Secret changes.
			theirs := stockQueue(workqueue.DefaultTypedControllerRateLimiter[cache.ObjectName]())
			c.startController(theirs, related(theirs), func() { c.annotate("theirs") })

			q := newQueue(workqueue.DefaultTypedControllerRateLimiter[cache.ObjectName]())
			syncs := c.startController(q, newHandler(q), func() { c.annotate("ours") })
			time.Sleep(time.Minute)
			n = int(syncs.Load())
		})
		return n
	}

	assert.Equal(t, 1, syncsInAMinute(stockQueue, func(q nameQueue) cache.ResourceEventHandler {
		return cache.ResourceEventHandlerFuncs{DeleteFunc: func(obj any) { q.Add(nameOf(obj)) }}
	}))
	assert.Equal(t, 1, syncsInAMinute(ourQueue, func(q nameQueue) cache.ResourceEventHandler {
		return cache.ResourceEventHandlerFuncs{DeleteFunc: related(q).OnDelete}
	}))
	assert.Greater(t, syncsInAMinute(ourQueue, related), 100)
}

func TestAControllerThatKeepsItsRateLimitedHandlerKeepsItsRate(t *testing.T) {
	syncsInAMinute := func(newQueue func(limiter) nameQueue, newHandler func(nameQueue) cache.ResourceEventHandler) (n int) {
		synctest.Test(t, func(t *testing.T) {
			const interval = 9500 * time.Millisecond // as a flag might give it
			c, q := newOneSecret(t), newQueue(workqueue.NewTypedItemFastSlowRateLimiter[cache.ObjectName](interval, interval, 0))
			syncs := c.startController(q, newHandler(q), func() {})
			for second := range 60 {
				c.annotate(fmt.Sprint(second))
				time.Sleep(time.Second)
			}
			n = int(syncs.Load())
		})
		return n
	}
	rateLimited := func(q nameQueue) cache.ResourceEventHandler {
		return cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, obj any) { q.AddRateLimited(nameOf(obj)) }}
	}

	assert.Equal(t, 7, syncsInAMinute(stockQueue, rateLimited))
	assert.Equal(t, 7, syncsInAMinute(ourQueue, rateLimited))
	assert.GreaterOrEqual(t, syncsInAMinute(ourQueue, related), 60)
}

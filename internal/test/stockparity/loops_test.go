package stockparity_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

const workers = 2

// loop is the plumbing around a controller. It runs until the test ends.
type loop func(*testing.T, kubernetes.Interface, style)

// kind is a kind that the controllers watch, with both ways to get its informer.
type kind struct {
	schema.GroupKind
	stock func(informers.SharedInformerFactory) cache.SharedIndexInformer
	ours  func(*informer.Factory, kubernetes.Interface) (cache.SharedIndexInformer, error)
}

var (
	deploymentKind = kind{
		testkit.DeploymentKind,
		func(f informers.SharedInformerFactory) cache.SharedIndexInformer {
			return f.Apps().V1().Deployments().Informer()
		},
		func(f *informer.Factory, c kubernetes.Interface) (cache.SharedIndexInformer, error) {
			return informer.For(f, c.AppsV1().Deployments)
		},
	}
	jobKind = kind{
		schema.GroupKind{Group: "batch", Kind: "Job"},
		func(f informers.SharedInformerFactory) cache.SharedIndexInformer {
			return f.Batch().V1().Jobs().Informer()
		},
		func(f *informer.Factory, c kubernetes.Interface) (cache.SharedIndexInformer, error) {
			return informer.For(f, c.BatchV1().Jobs)
		},
	}
	podKind = kind{
		schema.GroupKind{Kind: "Pod"},
		func(f informers.SharedInformerFactory) cache.SharedIndexInformer {
			return f.Core().V1().Pods().Informer()
		},
		func(f *informer.Factory, c kubernetes.Interface) (cache.SharedIndexInformer, error) {
			return informer.For(f, c.CoreV1().Pods)
		},
	}
)

func newStockQueue() workqueue.TypedRateLimitingInterface[cache.ObjectName] {
	return workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[cache.ObjectName]())
}

func newOurQueue() workqueue.TypedRateLimitingInterface[cache.ObjectName] {
	return queue.New[cache.ObjectName](nil, queue.Config{})
}

func onEveryEvent(handle func(obj any)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{AddFunc: handle, UpdateFunc: func(_, obj any) { handle(obj) }, DeleteFunc: handle}
}

// stockLoop is client-go alone, where every event enqueues. An error says which of the
// usual ways to end a sync the controller would have written by hand.
func stockLoop(t *testing.T, client kubernetes.Interface, s style) {
	// No resync comes within a test, on either side, since it would hide lost work.
	factory, q := informers.NewSharedInformerFactory(client, 1000*time.Hour), newStockQueue()
	t.Cleanup(factory.Shutdown)
	t.Cleanup(q.ShutDown)
	primary, pods := s.primary.stock(factory), podKind.stock(factory)
	testkit.Must(primary.AddEventHandler(onEveryEvent(func(obj any) { q.Add(testkit.Must(cache.DeletionHandlingObjectToName(obj))) })))
	testkit.Must(pods.AddEventHandler(onEveryEvent(func(obj any) {
		if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
			obj = tombstone.Obj
		}
		if owner := metav1.GetControllerOf(obj.(metav1.Object)); owner != nil {
			q.Add(cache.NewObjectName(testkit.Namespace, owner.Name))
		}
	})))
	factory.Start(t.Context().Done())
	factory.WaitForCacheSync(t.Context().Done())

	c := controller{client, primary.GetIndexer(), pods.GetIndexer(), q}
	for range workers {
		go func() {
			for key, stop := q.Get(); !stop; key, stop = q.Get() {
				switch update.FromError(s.sync(t.Context(), c, key)).Kind() {
				case update.KindRecoverable:
					q.AddRateLimited(key)
				case update.KindIncomplete:
					q.AddAfter(key, 5*time.Second)
					fallthrough
				case update.KindNoop, update.KindSuccess, update.KindFatal:
					q.Forget(key)
				}
				q.Done(key)
			}
		}()
	}
}

// ourLoop swaps each part of stockLoop for ctrlsync's, and leaves the sync alone.
func ourLoop(newQueue func() workqueue.TypedRateLimitingInterface[cache.ObjectName], opts queue.Options) loop {
	return func(t *testing.T, client kubernetes.Interface, s style) {
		ctx, factory, q := testkit.Silent(t.Context()), testkit.Must(informer.NewFactory(scheme.Scheme, informer.Options{})), newQueue()
		t.Cleanup(factory.Shutdown)
		primary, pods := testkit.Must(s.primary.ours(factory, client)), testkit.Must(podKind.ours(factory, client))
		enqueuer := testkit.Must(queue.NewEnqueuer(q, queue.ByName, opts))
		testkit.Must(primary.AddEventHandler(enqueuer))
		testkit.Must(pods.AddEventHandler(enqueuer.Related(queue.Owner(s.primary.GroupKind), queue.RelatedOptions{})))
		factory.Start(ctx)
		require.NoError(t, factory.WaitForSync(ctx))

		c, policy := controller{client, primary.GetIndexer(), pods.GetIndexer(), q}, testkit.Must(update.NewPolicy[cache.ObjectName](update.Options{}))
		go func() {
			assert.NoError(t, policy.Run(ctx, q, workers, func(ctx context.Context, key cache.ObjectName) update.Status {
				return update.FromError(s.sync(ctx, c, key))
			}))
		}()
	}
}

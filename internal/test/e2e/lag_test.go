package e2e_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/e2e/lagging"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

const (
	laggingObjects = 200
	watchLag       = 2 * time.Second
)

// runUntilCleanup runs a controller until the test ends, and waits for it then.
func runUntilCleanup(t *testing.T, run func(context.Context) error) {
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, run(testkit.Silent(t.Context()))) })
	t.Cleanup(running.Wait)
}

// failOnceThenSucceed fails the first sync of each Ready object, and returns how
// many are not Ready once the controller has gone quiet.
func failOnceThenSucceed(t *testing.T, kind schema.GroupVersionKind, opts queue.Options) (wrong int) {
	namespace, proxy := newNamespace(t), cluster.NewProxy(t, server.Config, 1)
	cluster.Each(t, laggingObjects, func(ctx context.Context, i int) error {
		create(t, kind, namespace, testkit.Name(i), nil)
		_, err := resource(kind, namespace).Patch(ctx, testkit.Name(i), types.MergePatchType, []byte(`{"status":{"ready":true}}`), metav1.PatchOptions{}, "status")
		return err
	})
	isReady := func(obj *unstructured.Unstructured) bool {
		ready, _, _ := unstructured.NestedBool(obj.Object, "status", "ready")
		return ready
	}

	client, f, q := dynamic.NewForConfigOrDie(proxy.Config), newFactory(t, informer.Options{Namespace: namespace}), queue.New[string](nil, queue.Config{})
	inf := testkit.Must(informer.ForDynamic(f, client, cluster.Mapping(kind)))
	testkit.Must(inf.AddEventHandler(testkit.Must(queue.NewEnqueuer(q, cache.ObjectName.String, opts))))
	require.NoError(t, startAndWait(t, f, time.Minute))
	proxy.DelayWatches(watchLag)

	var failed sync.Map
	var lastSync, failures atomic.Int64
	runUntilCleanup(t, func(ctx context.Context) error {
		return testkit.Must(update.NewPolicy[string](update.Options{})).Run(ctx, q, 8, func(ctx context.Context, key string) update.Status {
			defer func() { lastSync.Store(time.Now().UnixNano()) }()
			cached, _, err := inf.GetStore().GetByKey(key)
			obj := cached.(*unstructured.Unstructured).DeepCopy()
			_, ready := failed.LoadOrStore(key, true)
			if isReady(obj) != ready {
				obj.Object["status"] = map[string]any{"ready": ready}
				_, err = client.Resource(cluster.Mapping(kind).Resource).Namespace(namespace).UpdateStatus(ctx, obj, metav1.UpdateOptions{})
			}
			if !ready {
				failures.Add(1)
				err = errors.Join(err, errors.New("a passing fault"))
			}
			return update.FromError(err)
		})
	})

	eventually(t, func(c *assert.CollectT) {
		require.EqualValues(c, laggingObjects, failures.Load())
		require.Greater(c, time.Since(time.Unix(0, lastSync.Load())), 3*watchLag)
		// Quiet must not mean that events are still on their way.
		wrong = 0
		for _, obj := range testkit.Must(resource(kind, namespace).List(t.Context(), metav1.ListOptions{})).Items {
			cached, _, _ := inf.GetStore().Get(&obj)
			require.Equal(c, obj.GetResourceVersion(), cached.(metav1.Object).GetResourceVersion())
			if !isReady(&obj) {
				wrong++
			}
		}
		require.Greater(c, time.Since(time.Unix(0, lastSync.Load())), 3*watchLag)
	})
	return wrong
}

func TestNoStatusStaysWrongBehindALaggingWatch(t *testing.T) {
	kind := schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Beacon"}
	server.Install(t, cluster.Mapping(kind))
	t.Run("by default", func(t *testing.T) {
		assert.Zero(t, failOnceThenSucceed(t, kind, queue.Options{}))
	})
	t.Run("but it does if status updates are dropped", func(t *testing.T) {
		wrong := failOnceThenSucceed(t, kind, queue.Options{Changed: queue.ChangedOutsideStatus})
		t.Log(wrong, "stay wrong")
		assert.Positive(t, wrong)
	})
}

func TestTrackedWritesMakeNoDuplicatesAndMeetNoConflicts(t *testing.T) {
	t.Run("tracked", func(t *testing.T) {
		got := lagging.Run(t, server, lagging.Tracked)
		assert.Zero(t, got.Duplicates)
		assert.Zero(t, got.Conflicts)
	})
	t.Run("untracked", func(t *testing.T) {
		got := lagging.Run(t, server, lagging.Untracked)
		t.Logf("%+v", got)
		assert.GreaterOrEqual(t, got.Duplicates, 100)
		assert.GreaterOrEqual(t, got.Conflicts, 100)
	})
}

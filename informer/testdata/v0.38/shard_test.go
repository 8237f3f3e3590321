// These tests need client-go v0.38, and so are kept where "go mod tidy" does not
// look. "make test-versions" runs them.
package informer_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/sharding"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

var firstHalf = testkit.Must(sharding.NewShardRangeSelector("object.metadata.uid", 0, 2))

func configMap(i int) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: testkit.Namespace, Name: testkit.Name(i), UID: testkit.UID("map", i)}}
}

func newFactory(t *testing.T, opts informer.Options) *informer.Factory {
	f := testkit.Must(informer.NewFactory(scheme.Scheme, opts))
	t.Cleanup(f.Shutdown)
	return f
}

func start(t *testing.T, f *informer.Factory) {
	f.Start(t.Context())
	require.NoError(t, f.WaitForSync(t.Context()))
}

// informer/shard.go relies on this, which upstream does not document: A shard selector
// reads only an object's metadata and a list's ShardInfo.
func TestAShardHoldsWhatClientGosHolds(t *testing.T) {
	dropUID := func(obj any) (any, error) {
		obj.(metav1.Object).SetUID("")
		return obj, nil
	}
	for _, planted := range []bool{false, true} {
		for _, pageSize := range []int64{0, 10} {
			t.Run(fmt.Sprintf("planted %t, page size %d", planted, pageSize), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					client := fake.NewSimpleClientset()
					create := func(first int) {
						for i := range 20 {
							require.NoError(t, client.Tracker().Add(configMap(first+i)))
						}
					}
					create(0)
					stock := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithShardSelector(firstHalf)).Core().V1().ConfigMaps().Informer()
					go stock.RunWithContext(t.Context())

					f := newFactory(t, informer.Options{PageSize: pageSize, Transform: dropUID})
					ours := testkit.Must(informer.For(f, client.CoreV1().ConfigMaps))
					if planted {
						require.NoError(t, informer.Plant(informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithShardSelector(firstHalf)), ours))
					} else {
						require.NoError(t, ours.SetShardSelector(firstHalf))
					}
					start(t, f)
					create(20)
					synctest.Wait()

					assert.ElementsMatch(t, stock.GetStore().ListKeys(), ours.GetStore().ListKeys())
					assert.InDelta(t, 20, len(ours.GetStore().ListKeys()), 10)
				})
			})
		}
	}
}

// client-go does not filter a list whose ShardInfo says that the server has. So
// an object of the other shard, in such a list, shows that it was seen.
func TestAListsShardInfoReachesClientGo(t *testing.T) {
	foreign := configMap(0)
	for i := 1; testkit.Must(firstHalf.Matches(foreign)); i++ {
		foreign = configMap(i)
	}
	dynamic := unstructured.Unstructured{Object: testkit.Must(runtime.DefaultUnstructuredConverter.ToUnstructured(foreign))}
	dynamic.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))

	for example, list := range map[runtime.Object]runtime.Object{
		foreign:  &corev1.ConfigMapList{Items: []corev1.ConfigMap{*foreign}},
		&dynamic: &unstructured.UnstructuredList{Items: []unstructured.Unstructured{dynamic}},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFactory(t, informer.Options{PageSize: 10})
			inf := testkit.Must(informer.ForListWatch(f, &cache.ListWatch{
				ListWithContextFunc: func(_ context.Context, opts metav1.ListOptions) (runtime.Object, error) {
					list.(metav1.ShardedListInterface).SetShardInfo(&metav1.ShardInfo{Selector: opts.ShardSelector})
					return list, nil
				},
				WatchFuncWithContext: func(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
					assert.Equal(t, firstHalf.String(), opts.ShardSelector)
					return watch.NewFake(), nil
				},
			}, example))
			require.NoError(t, inf.SetShardSelector(firstHalf))
			start(t, f)
			assert.Len(t, inf.GetStore().List(), 1)
		})
	}
}

func TestAShardSelectorThatComesTooLateIsLogged(t *testing.T) {
	log := testkit.NewLog(0)
	klog.SetLoggerWithOptions(log.Logger, klog.ContextualLogger(true))
	t.Cleanup(klog.ClearLogger)
	client, f := fake.NewSimpleClientset(), newFactory(t, informer.Options{})
	f.Start(t.Context())
	ours := testkit.Must(informer.For(f, client.CoreV1().ConfigMaps))

	require.NoError(t, informer.Plant(informers.NewSharedInformerFactory(client, 0), ours))
	require.Empty(t, log.Errors())
	require.NoError(t, informer.Plant(informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithShardSelector(firstHalf)), ours))
	require.Len(t, log.Errors(), 1)
	require.ErrorContains(t, log.Errors()[0].Err, "set shard selector on ConfigMap v1: it has already started")
}

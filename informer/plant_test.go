package informer_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func TestPlantRefusesWhatCannotWork(t *testing.T) {
	client, f := fake.NewClientset(), newFactory(t, informer.Options{})
	generated := informers.NewSharedInformerFactory(client, 0)
	stock := generated.Core().V1().Pods().Informer()
	released := testkit.Must(informer.For(f, client.CoreV1().Secrets))
	f.Release(released)

	require.ErrorContains(t, informer.Plant(generated, testkit.Must(informer.For(f, client.CoreV1().Pods))), "Pod v1: the generated factory already has")
	require.ErrorContains(t, informer.Plant(generated, testkit.Must(informer.ForDynamic(f, widgetClient(), widgetMapping))), "needs typed objects")
	require.ErrorContains(t, informer.Plant(generated, released), "has stopped")
	require.ErrorContains(t, informer.Plant(generated, stock), "not an informer that a Factory returned")
	require.ErrorContains(t, informer.Plant(generated, nil), "not an informer that a Factory returned")
	require.ErrorContains(t, informer.Plant(informers.SharedInformerFactory(nil), released), "factory is nil")

	own := testkit.Must(informer.ForListWatch(f, newAPIServer(0, false).listWatch(), &corev1.ConfigMap{}))
	require.NoError(t, informer.Plant(generated, own))
	require.NoError(t, informer.Plant(generated, own), "a second time")
}

// informer/plant.go relies on this, which upstream does not document: A generated factory
// keeps a type's first informer, and calls SetTransform on it.
func TestAPlantedInformerRunsOnceWhicheverFactoryStarts(t *testing.T) {
	for _, generatedFirst := range []bool{false, true} {
		for _, added := range []cache.TransformFunc{nil, mark("generated")} {
			synctest.Test(t, func(t *testing.T) {
				client, f := fake.NewClientset(configMap("shop", "a")), newFactory(t, informer.Options{Transform: mark("factory")})
				ours := testkit.Must(informer.For(f, client.CoreV1().ConfigMaps))
				generated := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTransform(added))
				require.NoError(t, informer.Plant(generated, ours))
				accessor := generated.Core().V1().ConfigMaps()
				events := listen(accessor.Informer())

				if generatedFirst {
					generated.Start(t.Context().Done())
					synctest.Wait()
				}
				start(t, f)
				generated.Start(t.Context().Done())
				testkit.Must(client.CoreV1().ConfigMaps("shop").Create(t.Context(), configMap("shop", "b"), metav1.CreateOptions{}))
				synctest.Wait()

				assert.Equal(t, []string{"add a", "add b"}, events.take())
				assert.Len(t, client.Actions(), 3, "one list, one watch, and the create")
				want := map[bool][]string{true: {"factory"}, false: {"generated", "factory"}}[added == nil]
				assert.Equal(t, want, testkit.Must(accessor.Lister().ConfigMaps("shop").Get("a")).Finalizers)
				require.ErrorContains(t, ours.SetTransform(mark("late")), "already started")

				f.Release(accessor.Informer())
				generated.Shutdown()
				assert.True(t, ours.IsStopped())
			})
		}
	}
}

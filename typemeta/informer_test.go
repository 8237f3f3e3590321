package typemeta_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/typemeta"
)

func TestFourHandlersAndAListerAlwaysSeeTheKind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, client := t.Context(), fake.NewSimpleClientset(testkit.Settled("listed")) // NewClientset would fill the kind itself
		factory := informers.NewSharedInformerFactoryWithOptions(client, time.Second, informers.WithTransform(typemeta.New(scheme.Scheme).Transform))
		deployments := factory.Apps().V1().Deployments()

		var mu sync.Mutex
		seen := map[string]int{}
		see := func(event string, obj any) {
			assert.Equal(t, deploymentType, obj.(*appsv1.Deployment).TypeMeta, event)
			mu.Lock()
			defer mu.Unlock()
			seen[event]++
		}
		for range 4 {
			_, err := deployments.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
				AddFunc:    func(obj any) { see("add", obj) },
				UpdateFunc: func(old, obj any) { see(map[bool]string{true: "resync", false: "update"}[old == obj], obj) },
				DeleteFunc: func(obj any) { see("delete", obj) },
			})
			require.NoError(t, err)
		}
		factory.Start(ctx.Done())
		synctest.Wait()

		api, added := client.AppsV1().Deployments(testkit.Namespace), testkit.Settled("added")
		_, err := api.Create(ctx, added, metav1.CreateOptions{})
		require.NoError(t, err)
		added.ResourceVersion = "2"
		_, err = api.Update(ctx, added, metav1.UpdateOptions{})
		require.NoError(t, err)
		require.NoError(t, api.Delete(ctx, "listed", metav1.DeleteOptions{}))
		time.Sleep(2500 * time.Millisecond)

		cached, err := deployments.Lister().Deployments(testkit.Namespace).Get("added")
		require.NoError(t, err)
		see("lister", cached)
		assert.Equal(t, map[string]int{"add": 8, "update": 4, "delete": 4, "resync": 8, "lister": 1}, seen)
	})
}

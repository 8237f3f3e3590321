package informer_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// mirror returns a store that is filled only by a handler of inf.
func mirror(inf cache.SharedIndexInformer) cache.Store {
	store := cache.NewStore(cache.DeletionHandlingMetaNamespaceKeyFunc)
	testkit.Must(inf.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { _ = store.Add(obj) },
		UpdateFunc: func(_, obj any) { _ = store.Update(obj) },
		DeleteFunc: func(obj any) { _ = store.Delete(obj) },
	}))
	return store
}

func TestUnderLagAndRelistsHandlersEndWithWhatClientGosHave(t *testing.T) {
	resource := corev1.SchemeGroupVersion.WithResource("configmaps")
	for seed := range uint64(5) {
		run(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			client := fake.NewSimpleClientset()
			server := fakeserver.Serve(t, client)
			server.Disturb(seed)
			f := newFactory(t, informer.Options{
				PageSize: 3, Transform: informer.Compact(), Kinds: optionalConfigMaps, Resync: informer.Resync{Default: time.Minute},
			})
			inf := testkit.Must(informer.For(f, client.CoreV1().ConfigMaps))
			stock := informers.NewSharedInformerFactory(client, time.Hour).Core().V1().ConfigMaps().Informer()
			ours, theirs := mirror(inf), mirror(stock)
			go stock.RunWithContext(testkit.Silent(t.Context()))
			start(t, f)

			random, stored := rand.New(rand.NewPCG(seed, 0)), client.Tracker()
			for step := range 200 {
				obj := configMap(testkit.Namespace, testkit.Name(random.IntN(20)))
				obj.ResourceVersion, obj.Data = "", map[string]string{"value": fmt.Sprint(random.IntN(3))}
				if _, err := stored.Get(resource, obj.Namespace, obj.Name); err != nil {
					require.NoError(t, stored.Add(obj))
				} else if random.IntN(3) == 0 {
					require.NoError(t, stored.Delete(resource, obj.Namespace, obj.Name))
				} else {
					require.NoError(t, stored.Update(resource, obj, obj.Namespace))
				}
				if step%40 == 39 {
					server.Expire(resource.Resource)
				}
				pass(time.Second)
			}
			server.Settle()

			require.NotEmpty(t, theirs.List())
			assert.ElementsMatch(t, theirs.List(), ours.List())
			assert.ElementsMatch(t, theirs.List(), inf.GetStore().List())
			require.NoError(t, f.Check())
		})
	}
}

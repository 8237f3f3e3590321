package informer_test

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func TestChainRunsInOrderAndStopsAtAnError(t *testing.T) {
	obj, broken := configMap("shop", "a"), errors.New("broken")
	_, err := informer.Chain(mark("a"), nil, mark("b"), func(any) (any, error) { return nil, broken }, mark("c"))(obj)

	require.ErrorIs(t, err, broken)
	assert.Equal(t, []string{"a", "b"}, obj.Finalizers)
	assert.Same(t, obj, testkit.Must(informer.Chain()(obj)))
}

func TestStripManagedFields(t *testing.T) {
	for _, obj := range []metav1.Object{configMap("shop", "a"), widget("shop", "a"), &metav1.PartialObjectMetadata{}} {
		want := obj.(runtime.Object).DeepCopyObject()
		obj.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: "kubectl"}})
		assert.Equal(t, want, testkit.Must(informer.StripManagedFields(obj)))

		var again sync.WaitGroup // a second write would be a race
		for range 2 {
			again.Go(func() { testkit.Must(informer.StripManagedFields(obj)) })
		}
		again.Wait()
	}
	assert.Equal(t, cache.DeletedFinalStateUnknown{Key: "a"}, testkit.Must(informer.StripManagedFields(cache.DeletedFinalStateUnknown{Key: "a"})))
}

// informer/untransformed.go relies on this, which upstream does not document: Every object
// passes the transform before the store; under WatchList, twice.
func TestTheFactoryTransformsEachObjectOnceUnderWatchList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := newScripted(3)
		client.streams = true
		f := newFactory(t, informer.Options{Transform: informer.Chain(mark("once"), informer.Compact())})
		inf := testkit.Must(informer.For(f, client.in))
		start(t, f)
		client.events <- watch.Event{Type: watch.Added, Object: configMap("shop", "late")}
		synctest.Wait()

		assert.Zero(t, client.lists.Load(), "the objects were streamed")
		require.Len(t, inf.GetStore().List(), 4)
		for _, obj := range inf.GetStore().List() {
			assert.Equal(t, []string{"once"}, obj.(*corev1.ConfigMap).Finalizers)
		}
	})
}

func TestCompactAheadOfATransformThatWritesCorruptsNothing(t *testing.T) {
	last := testkit.Name(4)
	labelLast := func(obj any) (any, error) {
		if cm := obj.(*corev1.ConfigMap); cm.Name == last {
			cm.Labels["last"] = "true"
		}
		return obj, nil
	}
	inFunction := informer.Compact()
	for name, tt := range map[string]struct{ kinds, added cache.TransformFunc }{
		"a kind's transform":     {kinds: informer.Compact()},
		"in a chain":             {kinds: informer.Chain(informer.StripManagedFields, informer.Compact())},
		"in a function":          {kinds: func(obj any) (any, error) { return inFunction(obj.(runtime.Object).DeepCopyObject()) }},
		"by a generated factory": {added: informer.Compact()},
	} {
		run(t, name, func(t *testing.T) {
			client := newScripted(5)
			for i := range client.items {
				client.items[i].Labels, client.items[i].Finalizers = map[string]string{"app": "shop"}, []string{"example.com/keep"}
			}
			f := newFactory(t, informer.Options{Transform: labelLast, Kinds: kindOptions{configMapKind: {Transform: tt.kinds}}})
			inf := testkit.Must(informer.For(f, client.in))
			require.NoError(t, inf.SetTransform(tt.added))
			start(t, f)

			cached := inf.GetStore().List()
			require.Len(t, cached, 5)
			for _, obj := range cached {
				cm := obj.(*corev1.ConfigMap)
				assert.Equal(t, cm.Name == last, cm.Labels["last"] == "true", "the label of %s", cm.Name)
				assert.Same(t, &cached[0].(*corev1.ConfigMap).Finalizers[0], &cm.Finalizers[0], "equal values are still shared")
			}
		})
	}
}

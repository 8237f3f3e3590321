package informer_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	metadatafake "k8s.io/client-go/metadata/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func widget(namespace, name string) *unstructured.Unstructured {
	w := &unstructured.Unstructured{}
	w.SetGroupVersionKind(widgetMapping.GroupVersionKind)
	w.SetNamespace(namespace)
	w.SetName(name)
	return w
}

func widgetClient(objects ...runtime.Object) *dynamicfake.FakeDynamicClient {
	return dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(),
		map[schema.GroupVersionResource]string{widgetMapping.Resource: "WidgetList"}, objects...)
}

func TestEveryFormObeysTheSameSettings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mapping := &meta.RESTMapping{
			GroupVersionKind: configMapKind.WithVersion("v1"),
			Resource:         corev1.SchemeGroupVersion.WithResource("configmaps"), Scope: meta.RESTScopeNamespace,
		}
		stored := configMap("shop", "a")
		stored.Labels = map[string]string{"app": "web"}
		typedClient, dynamicClient := fake.NewClientset(stored), dynamicfake.NewSimpleDynamicClient(scheme.Scheme, stored)
		metadataScheme := metadatafake.NewTestScheme()
		require.NoError(t, metav1.AddMetaToScheme(metadataScheme))
		metadataClient := metadatafake.NewSimpleMetadataClient(metadataScheme)
		// Like the real client's, this object has no kind.
		require.NoError(t, metadataClient.Tracker().Create(mapping.Resource, &metav1.PartialObjectMetadata{ObjectMeta: stored.ObjectMeta}, "shop"))

		f := newFactory(t, informer.Options{
			Namespace: "elsewhere", Transform: mark("factory"),
			Resync: informer.Resync{Kinds: periods{configMapKind: time.Minute}},
			Kinds: kindOptions{{Kind: "configmap"}: {
				Namespace: "shop\n", Transform: mark("kind"),
				Labels: labels.Set{"app": "web"}.AsSelector(), Fields: fields.OneTermEqualSelector("metadata.name", "a"),
			}},
		})
		forms := map[*clienttesting.Fake]cache.SharedIndexInformer{
			&typedClient.Fake:    testkit.Must(informer.For(f, typedClient.CoreV1().ConfigMaps)),
			&dynamicClient.Fake:  testkit.Must(informer.ForDynamic(f, dynamicClient, mapping)),
			&metadataClient.Fake: testkit.Must(informer.ForMetadata(f, metadataClient, mapping)),
		}
		logs := map[*clienttesting.Fake]*eventLog{}
		for client, inf := range forms {
			logs[client] = listen(inf)
		}
		start(t, f)
		pass(time.Minute)

		for client, inf := range forms {
			cached := testkit.Must(inf.GetIndexer().ByIndex(cache.NamespaceIndex, "shop"))
			require.Len(t, cached, 1)
			assert.Equal(t, []string{"kind", "factory"}, cached[0].(metav1.Object).GetFinalizers())
			assert.Equal(t, []string{"add a", "resync a"}, logs[client].take())

			require.Len(t, client.Actions(), 2)
			list, watch := client.Actions()[0].(clienttesting.ListAction), client.Actions()[1].(clienttesting.WatchAction)
			assert.Equal(t, "shop app=web metadata.name=a",
				fmt.Sprint(list.GetNamespace(), " ", list.GetListRestrictions().Labels, " ", list.GetListRestrictions().Fields))
			assert.Equal(t, "shop app=web metadata.name=a",
				fmt.Sprint(watch.GetNamespace(), " ", watch.GetWatchRestrictions().Labels, " ", watch.GetWatchRestrictions().Fields))
		}
		assert.Equal(t, mapping.GroupVersionKind, forms[&metadataClient.Fake].GetStore().List()[0].(*metav1.PartialObjectMetadata).GroupVersionKind())
	})
}

// mark returns a transform that leaves a trace each time it runs.
func mark(name string) cache.TransformFunc {
	return func(obj any) (any, error) {
		m := obj.(metav1.Object)
		m.SetFinalizers(append(m.GetFinalizers(), name))
		return obj, nil
	}
}

func TestNamespaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewClientset(configMap("shop", "a"), configMap("other", "b"), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}},
			&corev1.Secret{ObjectMeta: configMap("other", "c").ObjectMeta})
		f := newFactory(t, informer.Options{Namespace: "shop", Kinds: kindOptions{{Kind: "Secret"}: {Namespace: "*"}, {Kind: "Namespace"}: {Namespace: "shop"}}})
		configMaps, secrets := testkit.Must(informer.For(f, client.CoreV1().ConfigMaps)), testkit.Must(informer.For(f, client.CoreV1().Secrets))
		nodes := testkit.Must(informer.ForCluster(f, client.CoreV1().Nodes))
		_, err := informer.ForCluster(f, client.CoreV1().Namespaces)
		require.ErrorContains(t, err, `Namespace is "shop", but the kind is cluster-scoped`)
		start(t, f)

		assert.Equal(t, []string{"shop/a"}, configMaps.GetStore().ListKeys())
		assert.Equal(t, []string{"n"}, nodes.GetStore().ListKeys())
		assert.Len(t, testkit.Must(corelisters.NewSecretLister(secrets.GetIndexer()).Secrets("other").List(labels.Everything())), 1)
	})
}

func TestBadRequestsAreErrors(t *testing.T) {
	client, f := fake.NewClientset(), testkit.Must(informer.NewFactory(runtime.NewScheme(), informer.Options{}))
	_, err := informer.For(f, client.CoreV1().Pods)
	require.ErrorContains(t, err, "add it to the factory's scheme")
	_, err = informer.For(f, (func(string) typedcorev1.PodInterface)(nil))
	require.ErrorContains(t, err, "client is nil")
	_, err = informer.ForDynamic(f, widgetClient(), nil)
	require.ErrorContains(t, err, "RESTMapping is nil")
	_, err = informer.ForDynamic(f, widgetClient(), &meta.RESTMapping{Resource: widgetMapping.Resource})
	require.ErrorContains(t, err, "set all three")
}

func TestForListWatchRefusesWhatCannotWork(t *testing.T) {
	f, lw := testkit.Must(informer.NewFactory(runtime.NewScheme(), informer.Options{})), newAPIServer(0, false).listWatch()
	for _, tt := range []struct {
		lw      cache.ListerWatcher
		example runtime.Object
		want    string
	}{
		{nil, &corev1.Pod{}, "ListerWatcher is nil"},
		{(*cache.ListWatch)(nil), &corev1.Pod{}, "ListerWatcher is nil"},
		{lw, nil, "pass an object with metadata"},
		{lw, (*corev1.Pod)(nil), "pass an object with metadata"},
		{lw, &corev1.PodList{}, "pass an object with metadata"},
		{lw, &corev1.Pod{}, "add it to the factory's scheme"},
		{lw, &unstructured.Unstructured{}, "set the example's apiVersion and kind"},
		{lw, &metav1.PartialObjectMetadata{}, "set the example's apiVersion and kind"},
	} {
		_, err := informer.ForListWatch(f, tt.lw, tt.example)
		require.ErrorContains(t, err, tt.want)
	}
}

func TestForListWatchTakesTheKindsSettingsButNotItsScope(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newAPIServer(1, true)
		server.setFault(func(r *http.Request) (*http.Response, error) {
			assert.Equal(t, "/api/v1/configmaps", r.URL.Path)
			assert.False(t, r.URL.Query().Has("labelSelector"))
			return notServed(r)
		})
		f := newFactory(t, informer.Options{
			Namespace: "elsewhere", Transform: mark("factory"), Resync: informer.Resync{Kinds: periods{configMapKind: time.Minute}},
			Kinds: kindOptions{configMapKind: {Optional: true, Transform: mark("kind"), Labels: labels.Set{"app": "web"}.AsSelector()}},
		})
		inf := testkit.Must(informer.ForListWatch(f, server.listWatch(), &corev1.ConfigMap{}))
		events := listen(inf)
		start(t, f)
		server.setFault(nil)
		pass(7 * time.Second)
		pass(time.Minute)

		assert.Equal(t, []string{"add app-000000", "resync app-000000"}, events.take()[:2])
		assert.Equal(t, []string{"kind", "factory"}, inf.GetStore().List()[0].(*corev1.ConfigMap).Finalizers)
	})
}

func TestForListWatchIsNeverShared(t *testing.T) {
	server, f := newAPIServer(0, false), newFactory(t, informer.Options{})
	first := testkit.Must(informer.ForListWatch(f, server.listWatch(), &corev1.ConfigMap{}))
	typed := testkit.Must(informer.For(f, server.clientset().CoreV1().ConfigMaps))
	second := testkit.Must(informer.ForListWatch(f, server.listWatch(), &corev1.ConfigMap{}))

	f.Release(second)
	assert.Equal(t, []bool{false, false, true}, []bool{first.IsStopped(), typed.IsStopped(), second.IsStopped()})
	assert.NotSame(t, first, typed)
}

// informer/watchlist.go relies on this, which upstream does not document: After any other
// error of a stream, the reflector falls back to a list.
func TestAWrappedFakeSyncs(t *testing.T) {
	type wrapped struct{ typedcorev1.ConfigMapInterface }
	synctest.Test(t, func(t *testing.T) {
		client, f := fake.NewClientset(configMap("shop", "a")), newFactory(t, informer.Options{})
		inf := testkit.Must(informer.For(f, func(namespace string) wrapped { return wrapped{client.CoreV1().ConfigMaps(namespace)} }))
		start(t, f)
		assert.Equal(t, []string{"shop/a"}, inf.GetStore().ListKeys())
	})
}

// informer/health.go relies on this, which upstream does not document: Before v0.36 a fake
// loses what is created between its list and its watch.
func TestAnObjectCreatedRightAfterTheSyncIsSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, f := fake.NewClientset(), newFactory(t, informer.Options{})
		events := listen(testkit.Must(informer.For(f, func(namespace string) slowWatch { return slowWatch{client.CoreV1().ConfigMaps(namespace)} })))
		start(t, f)

		testkit.Must(client.CoreV1().ConfigMaps("shop").Create(t.Context(), configMap("shop", "a"), metav1.CreateOptions{}))
		pass(time.Minute)

		assert.Equal(t, []string{"add a"}, events.take())
	})
}

type slowWatch struct{ typedcorev1.ConfigMapInterface }

func (c slowWatch) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	time.Sleep(time.Second)
	return c.ConfigMapInterface.Watch(ctx, opts)
}

func TestTheExampleOfAListWatchMayHoldAnything(t *testing.T) {
	example := widget("", "")
	example.Object["spec"] = map[string]any{"replicas": 3} // DeepCopy panics on an int.
	_, err := informer.ForListWatch(newFactory(t, informer.Options{}), &cache.ListWatch{}, example)
	require.NoError(t, err)
}

package e2e_test

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// informerRequests holds the queries of the requests that informers have sent.
type informerRequests struct {
	mu      sync.Mutex
	queries []url.Values
}

type recordingTransport struct {
	next     http.RoundTripper
	requests *informerRequests
}

func (t recordingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	t.requests.mu.Lock()
	t.requests.queries = append(t.requests.queries, r.URL.Query())
	t.requests.mu.Unlock()
	return t.next.RoundTrip(r)
}

func recordRequests(config *rest.Config) (*rest.Config, *informerRequests) {
	config, requests := rest.CopyConfig(config), &informerRequests{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return recordingTransport{next, requests} })
	return config, requests
}

func (r *informerRequests) where(match func(url.Values) bool) []url.Values {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.queries), func(query url.Values) bool { return !match(query) })
}

func (r *informerRequests) lists() []url.Values {
	return r.where(func(query url.Values) bool { return !query.Has("watch") })
}

func (r *informerRequests) streams() []url.Values {
	return r.where(func(query url.Values) bool { return query.Has("sendInitialEvents") })
}

// streamedOnly returns a configuration that fails the test if it sends a LIST.
func streamedOnly(t *testing.T) *rest.Config {
	config, requests := recordRequests(server.Config)
	t.Cleanup(func() {
		assert.NotEmpty(t, requests.streams())
		assert.Empty(t, requests.lists())
	})
	return config
}

func TestAnInformerFallsBackToPagedLists(t *testing.T) {
	t.Parallel()
	unstreamed := testkit.Must(cluster.Start("WatchList=false"))
	t.Cleanup(func() { assert.NoError(t, unstreamed.Stop()) })
	namespace := unstreamed.CreateNamespace(t, metav1.ObjectMeta{Name: testkit.Namespace})
	configMaps := unstreamed.Admin().CoreV1().ConfigMaps(namespace)
	cluster.Each(t, 25, func(ctx context.Context, i int) error {
		_, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: testkit.Name(i)}}, metav1.CreateOptions{})
		return err
	})

	config, requests := recordRequests(unstreamed.Config)
	f := newFactory(t, informer.Options{Namespace: namespace, PageSize: 10})
	inf := testkit.Must(informer.For(f, kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps))
	require.NoError(t, startAndWait(t, f, time.Minute))

	require.NoError(t, f.Check())
	assert.Len(t, inf.GetStore().List(), 25)
	assert.Len(t, requests.streams(), 1)
	assert.Len(t, requests.lists(), 3)
	require.NoError(t, configMaps.Delete(t.Context(), testkit.Name(0), metav1.DeleteOptions{}))
	eventually(t, func(t *assert.CollectT) { assert.Len(t, inf.GetStore().List(), 24) })
}

func patchCRD(t *testing.T, gvk schema.GroupVersionKind, patch string) {
	testkit.Must(apiextensions.NewForConfigOrDie(server.Config).ApiextensionsV1().CustomResourceDefinitions().
		Patch(t.Context(), cluster.Mapping(gvk).Resource.GroupResource().String(), types.JSONPatchType, []byte(patch), metav1.PatchOptions{}))
}

func TestAStreamedRelistKeepsWhatDidNotChangeAndSeesANewDefault(t *testing.T) {
	t.Parallel()
	gear, namespace := schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Gear"}, newNamespace(t)
	server.Install(t, cluster.Mapping(gear))
	create(t, gear, namespace, "a", nil)
	proxy := cluster.NewProxy(t, server.Config, 1)
	config, requests := recordRequests(proxy.Config)
	f := newFactory(t, informer.Options{Transform: informer.StripManagedFields})
	inf := testkit.Must(informer.ForDynamic(f, dynamic.NewForConfigOrDie(config), cluster.Mapping(gear)))
	var updates atomic.Int32
	testkit.Must(inf.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { updates.Add(1) }}))
	require.NoError(t, startAndWait(t, f, time.Minute))
	cached := func() *unstructured.Unstructured { return inf.GetStore().List()[0].(*unstructured.Unstructured) }
	relist := func() {
		seen, expired := updates.Load(), proxy.Injected(http.StatusGone)
		eventually(t, func(t *assert.CollectT) {
			expire := proxy.HoldWatches()
			time.Sleep(time.Second) // for the next watch to reach the proxy
			expire()
			time.Sleep(100 * time.Millisecond)
			assert.Greater(t, proxy.Injected(http.StatusGone), expired)
		})
		eventually(t, func(t *assert.CollectT) { assert.Greater(t, updates.Load(), seen) })
	}

	first := cached()
	relist()
	assert.Same(t, first, cached())

	patchCRD(t, gear, `[{"op": "add", "path": "/spec/versions/0/schema/openAPIV3Schema/properties", "value": {"teeth": {"type": "integer", "default": 12}}}]`)
	eventually(t, func(c *assert.CollectT) {
		assert.Contains(c, testkit.Must(resource(gear, namespace).Get(t.Context(), "a", metav1.GetOptions{})).Object, "teeth")
	})
	relist()
	eventually(t, func(t *assert.CollectT) { assert.EqualValues(t, 12, cached().Object["teeth"]) })
	assert.Equal(t, first.GetResourceVersion(), cached().GetResourceVersion())
	assert.Empty(t, requests.lists())
}

func TestAnOptionalCRDIsAbsentOnlyOnceItsObjectsAreDeleted(t *testing.T) {
	t.Parallel()
	lever := schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Lever"}
	server.Install(t, cluster.Mapping(lever))
	create(t, lever, newNamespace(t), "a", nil)
	config, requests := recordRequests(server.Config)
	f := newFactory(t, informer.Options{Kinds: kindOptions{lever.GroupKind(): {Optional: true}}})
	inf := testkit.Must(informer.ForDynamic(f, dynamic.NewForConfigOrDie(config), cluster.Mapping(lever)))
	var deletions atomic.Int32
	testkit.Must(inf.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(any) { deletions.Add(1) }}))
	require.NoError(t, startAndWait(t, f, time.Minute))

	patchCRD(t, lever, `[{"op": "replace", "path": "/spec/versions/0/served", "value": false}]`)
	eventually(t, func(t *assert.CollectT) { assert.True(t, apierrors.IsNotFound(f.Check())) })
	assert.Len(t, inf.GetStore().List(), 1)

	patchCRD(t, lever, `[{"op": "replace", "path": "/spec/versions/0/served", "value": true}]`)
	eventually(t, func(t *assert.CollectT) { assert.NoError(t, f.Check()) })
	assert.Zero(t, deletions.Load())

	require.NoError(t, apiextensions.NewForConfigOrDie(server.Config).ApiextensionsV1().CustomResourceDefinitions().
		Delete(t.Context(), "levers.example.com", metav1.DeleteOptions{}))
	eventually(t, func(t *assert.CollectT) {
		assert.NotEmpty(t, requests.where(func(query url.Values) bool { return query.Get("limit") == "1" }), "it polls for the kind")
	})
	require.NoError(t, f.Check())
	assert.EqualValues(t, 1, deletions.Load())
}

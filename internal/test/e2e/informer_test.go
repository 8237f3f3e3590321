package e2e_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	samplev1alpha1 "k8s.io/sample-controller/pkg/apis/samplecontroller/v1alpha1"
	sampleclient "k8s.io/sample-controller/pkg/generated/clientset/versioned"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/typemeta"
)

type kindOptions = map[schema.GroupKind]informer.KindOptions

func create(t *testing.T, gvk schema.GroupVersionKind, namespace, name string, labels map[string]string) {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(gvk)
	obj.SetName(name)
	obj.SetLabels(labels)
	testkit.Must(resource(gvk, namespace).Create(t.Context(), obj, metav1.CreateOptions{}))
}

func resource(gvk schema.GroupVersionKind, namespace string) dynamic.ResourceInterface {
	return dynamic.NewForConfigOrDie(server.Config).Resource(cluster.Mapping(gvk).Resource).Namespace(namespace)
}

func TestHandlersAndListersSeeTheKind(t *testing.T) {
	foo, configMap := schema.GroupVersion(samplev1alpha1.GroupVersion).WithKind("Foo"), corev1.SchemeGroupVersion.WithKind("ConfigMap")
	server.Install(t, cluster.Mapping(foo))
	tests := map[string]struct {
		kind    schema.GroupVersionKind
		request func(*informer.Factory, *rest.Config) (cache.SharedIndexInformer, error)
	}{
		"built-in": {configMap, func(f *informer.Factory, config *rest.Config) (cache.SharedIndexInformer, error) {
			return informer.For(f, kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps)
		}},
		"custom": {foo, func(f *informer.Factory, config *rest.Config) (cache.SharedIndexInformer, error) {
			return informer.For(f, sampleclient.NewForConfigOrDie(config).SamplecontrollerV1alpha1().Foos)
		}},
		"metadata": {foo, func(f *informer.Factory, config *rest.Config) (cache.SharedIndexInformer, error) {
			return informer.ForMetadata(f, metadata.NewForConfigOrDie(config), cluster.Mapping(foo))
		}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			namespace, seen := newNamespace(t), make(chan any, 10)
			create(t, tt.kind, namespace, "a", nil)
			f := newFactory(t, informer.Options{Namespace: namespace, Transform: informer.Chain(typemeta.New(newScheme()).Transform, informer.Compact())})
			inf := testkit.Must(tt.request(f, streamedOnly(t)))
			testkit.Must(inf.AddEventHandler(cache.ResourceEventHandlerFuncs{
				AddFunc: func(obj any) { seen <- obj }, UpdateFunc: func(_, obj any) { seen <- obj },
			}))
			check := func() {
				eventually(t, func(t *assert.CollectT) { require.Len(t, seen, 1) })
				listed := testkit.Must(cache.NewGenericLister(inf.GetIndexer(), schema.GroupResource{}).ByNamespace(namespace).Get("a"))
				assert.Equal(t, tt.kind, listed.GetObjectKind().GroupVersionKind())
				assert.Equal(t, tt.kind, (<-seen).(runtime.Object).GetObjectKind().GroupVersionKind())
			}

			require.NoError(t, startAndWait(t, f, time.Minute))
			check()
			testkit.Must(resource(tt.kind, namespace).Patch(t.Context(), "a", types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), metav1.PatchOptions{}))
			check()
		})
	}
}

func TestPermissionsShowInWaitForSyncAndCheck(t *testing.T) {
	t.Parallel()
	proxy, f := cluster.NewProxy(t, testkit.Must(server.User("reader")), 1), newFactory(t, informer.Options{})
	testkit.Must(informer.For(f, kubernetes.NewForConfigOrDie(proxy.Config).CoreV1().Secrets))

	err := startAndWait(t, f, 2*time.Second)
	require.ErrorContains(t, err, "Secret v1")
	require.True(t, apierrors.IsForbidden(err), err)

	revoke := server.Grant(t, "reader")
	require.NoError(t, startAndWait(t, f, time.Minute))
	require.NoError(t, f.Check())

	revoke()
	require.NoError(t, f.Check(), "an open watch outlives its permission")
	eventually(t, func(t *assert.CollectT) {
		proxy.CutWatches()
		assert.True(t, apierrors.IsForbidden(f.Check()))
	})

	server.Grant(t, "reader")
	eventually(t, func(t *assert.CollectT) { assert.NoError(t, f.Check()) })
}

func TestAnOptionalCRDSyncsOnceItIsInstalled(t *testing.T) {
	t.Parallel()
	gadget, log := schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Gadget"}, testkit.NewLog(0)
	f := newFactory(t, informer.Options{Kinds: kindOptions{gadget.GroupKind(): {Optional: true}}})
	added := make(chan any, 1)
	inf := testkit.Must(informer.ForDynamic(f, dynamic.NewForConfigOrDie(server.Config), cluster.Mapping(gadget)))
	testkit.Must(inf.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(obj any) { added <- obj }}))
	f.Start(log.In(t.Context()))
	require.NoError(t, startAndWait(t, f, time.Minute))
	require.NoError(t, f.Check())

	server.Install(t, cluster.Mapping(gadget))
	create(t, gadget, newNamespace(t), "a", nil)

	eventually(t, func(t *assert.CollectT) { assert.Len(t, added, 1) })
	require.NoError(t, f.Check())
	assert.Empty(t, log.Entries())
}

func TestSelectorsReachTheServer(t *testing.T) {
	namespace, secret, web := newNamespace(t), corev1.SchemeGroupVersion.WithKind("Secret"), labels.Set{"app": "web"}
	populate := func(suffix string) {
		create(t, secret, namespace, "unlabelled"+suffix, nil)
		create(t, secret, namespace, "excluded"+suffix, web)
		create(t, secret, namespace, "wanted"+suffix, web)
	}
	populate("-listed")
	f := newFactory(t, informer.Options{Kinds: kindOptions{secret.GroupKind(): {
		Namespace: namespace, Labels: web.AsSelector(),
		Fields: fields.ParseSelectorOrDie("metadata.name!=excluded-listed,metadata.name!=excluded-watched"),
	}}})
	inf := testkit.Must(informer.For(f, kubernetes.NewForConfigOrDie(streamedOnly(t)).CoreV1().Secrets))
	require.NoError(t, startAndWait(t, f, time.Minute))
	populate("-watched")

	eventually(t, func(t *assert.CollectT) {
		assert.ElementsMatch(t, []string{namespace + "/wanted-listed", namespace + "/wanted-watched"}, inf.GetStore().ListKeys())
	})
}

func TestAnObjectThatCannotBeDecodedStopsOnlyATypedInformer(t *testing.T) {
	foo, namespace := schema.GroupVersion(samplev1alpha1.GroupVersion).WithKind("Foo"), newNamespace(t)
	server.Install(t, cluster.Mapping(foo))
	create(t, foo, namespace, "a", nil)
	testkit.Must(resource(foo, namespace).Patch(t.Context(), "a", types.MergePatchType, []byte(`{"spec":{"replicas":"many"}}`), metav1.PatchOptions{}))
	defer func() { assert.NoError(t, resource(foo, namespace).Delete(t.Context(), "a", metav1.DeleteOptions{})) }()

	f := newFactory(t, informer.Options{Namespace: namespace})
	typed := testkit.Must(informer.For(f, sampleclient.NewForConfigOrDie(server.Config).SamplecontrollerV1alpha1().Foos))
	untyped := testkit.Must(informer.ForDynamic(f, dynamic.NewForConfigOrDie(server.Config), cluster.Mapping(foo)))
	f.Start(testkit.Silent(t.Context()))

	eventually(t, func(t *assert.CollectT) {
		require.ErrorContains(t, f.Check(), "spec.replicas")
		assert.Len(t, untyped.GetStore().List(), 1)
	})
	assert.False(t, typed.HasSynced())
}

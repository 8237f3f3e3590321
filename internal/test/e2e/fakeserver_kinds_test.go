package e2e_test

import (
	"context"
	"reflect"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	samplev1alpha1 "k8s.io/sample-controller/pkg/apis/samplecontroller/v1alpha1"
	sampleclient "k8s.io/sample-controller/pkg/generated/clientset/versioned"
	samplefake "k8s.io/sample-controller/pkg/generated/clientset/versioned/fake"
	sampleinformers "k8s.io/sample-controller/pkg/generated/informers/externalversions"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// scriptKind says which fields of a kind the script writes.
type scriptKind struct {
	gvk         schema.GroupVersionKind
	required    string // JSON with what the real server insists on
	specField   []string
	statusField string // empty if the kind has no status
	knowsOwners bool
}

func (k scriptKind) newObject(name string, spec int64) *unstructured.Unstructured {
	o := &unstructured.Unstructured{}
	testkit.Must(0, o.UnmarshalJSON([]byte(`{"kind":"a"`+k.required+`}`)))
	o.SetGroupVersionKind(k.gvk)
	o.SetName(name)
	k.setSpec(o, spec)
	return o
}

func (k scriptKind) setSpec(o *unstructured.Unstructured, spec int64) {
	var value any = spec
	if k.gvk.Kind == "ConfigMap" {
		value = strconv.FormatInt(spec, 10)
	}
	testkit.Must(0, unstructured.SetNestedField(o.Object, value, k.specField...))
}

// serverPair is one kind on the real server and on a fake.
type serverPair struct {
	kind scriptKind
	real func(namespace string) scriptAPI
	fake func(t *testing.T, namespace string) scriptAPI
}

func served[C fakeserver.Clientset](t *testing.T, clientset C) C {
	fakeserver.Serve(t, clientset)
	return clientset
}

func serverPairs(t *testing.T) map[string]serverPair {
	foo := cluster.Mapping(schema.GroupVersion(samplev1alpha1.GroupVersion).WithKind("Foo"))
	server.Install(t, foo)
	fooKind := scriptKind{gvk: foo.GroupVersionKind, required: `,"spec":{"deploymentName":"a"}`, specField: []string{"spec", "replicas"}, statusField: "availableReplicas"}
	deploymentKind := scriptKind{
		gvk: appsv1.SchemeGroupVersion.WithKind("Deployment"), specField: []string{"spec", "replicas"}, statusField: "observedGeneration",
		required: `,"spec":{"selector":{"matchLabels":{"a":"b"}},"template":{"metadata":{"labels":{"a":"b"}},"spec":{"containers":[{"name":"a","image":"a"}]}}}`,
	}
	ownedDeploymentKind := deploymentKind
	ownedDeploymentKind.knowsOwners = true

	ctx := t.Context()
	builtIn := func(kind scriptKind, api func(kubernetes.Interface, string) scriptAPI, newFake func(...runtime.Object) *fake.Clientset) serverPair {
		return serverPair{kind,
			func(ns string) scriptAPI { return api(server.Admin(), ns) },
			func(t *testing.T, ns string) scriptAPI { return api(served(t, newFake()), ns) },
		}
	}
	deployments := func(c kubernetes.Interface, ns string) scriptAPI { return typedAPI(ctx, c.AppsV1().Deployments(ns)) }
	configMaps := func(c kubernetes.Interface, ns string) scriptAPI { return typedAPI(ctx, c.CoreV1().ConfigMaps(ns)) }
	foos := func(c sampleclient.Interface, ns string) scriptAPI {
		return typedAPI(ctx, c.SamplecontrollerV1alpha1().Foos(ns))
	}
	unstructuredFoos := func(c dynamic.Interface, ns string) scriptAPI {
		return dynamicAPI(ctx, c.Resource(foo.Resource).Namespace(ns))
	}
	return map[string]serverPair{
		"Deployments on NewClientset":       builtIn(ownedDeploymentKind, deployments, fake.NewClientset),
		"Deployments on NewSimpleClientset": builtIn(deploymentKind, deployments, fake.NewSimpleClientset),
		"ConfigMaps on NewClientset": builtIn(
			scriptKind{gvk: corev1.SchemeGroupVersion.WithKind("ConfigMap"), specField: []string{"data", "a"}, knowsOwners: true}, configMaps, fake.NewClientset),
		"a custom resource on its generated fake": {fooKind,
			func(ns string) scriptAPI { return foos(sampleclient.NewForConfigOrDie(server.Config), ns) },
			func(t *testing.T, ns string) scriptAPI { return foos(served(t, samplefake.NewSimpleClientset()), ns) },
		},
		"a custom resource on the dynamic fake": {fooKind,
			func(ns string) scriptAPI { return unstructuredFoos(dynamic.NewForConfigOrDie(server.Config), ns) },
			func(t *testing.T, ns string) scriptAPI {
				return unstructuredFoos(served(t, dynamicfake.NewSimpleDynamicClient(runtime.NewScheme())), ns)
			},
		},
	}
}

// scriptAPI is a client of any kind, in terms of unstructured objects.
type scriptAPI struct {
	get    func(name string) (*unstructured.Unstructured, error)
	create func(*unstructured.Unstructured, metav1.CreateOptions) (*unstructured.Unstructured, error)
	update func(o *unstructured.Unstructured, opts metav1.UpdateOptions, subresource ...string) (*unstructured.Unstructured, error)
	patch  func(name string, pt types.PatchType, patch []byte, opts metav1.PatchOptions, subresource ...string) (*unstructured.Unstructured, error)
	delete func(name string, opts metav1.DeleteOptions) error
	watch  func(metav1.ListOptions) (watch.Interface, error)
}

func dynamicAPI(ctx context.Context, c dynamic.ResourceInterface) scriptAPI {
	return scriptAPI{
		get: func(name string) (*unstructured.Unstructured, error) { return c.Get(ctx, name, metav1.GetOptions{}) },
		create: func(o *unstructured.Unstructured, opts metav1.CreateOptions) (*unstructured.Unstructured, error) {
			return c.Create(ctx, o, opts)
		},
		update: func(o *unstructured.Unstructured, opts metav1.UpdateOptions, subresource ...string) (*unstructured.Unstructured, error) {
			return c.Update(ctx, o, opts, subresource...)
		},
		patch: func(name string, pt types.PatchType, patch []byte, opts metav1.PatchOptions, subresource ...string) (*unstructured.Unstructured, error) {
			return c.Patch(ctx, name, pt, patch, opts, subresource...)
		},
		delete: func(name string, opts metav1.DeleteOptions) error { return c.Delete(ctx, name, opts) },
		watch:  func(opts metav1.ListOptions) (watch.Interface, error) { return c.Watch(ctx, opts) },
	}
}

type typedClient[T runtime.Object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func typedAPI[T runtime.Object](ctx context.Context, c typedClient[T]) scriptAPI {
	typed := func(o *unstructured.Unstructured) T {
		result := reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T)
		return testkit.Must(result, runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, result))
	}
	reply := func(o T, err error) (*unstructured.Unstructured, error) { return toUnstructured(o), err }
	return scriptAPI{
		get: func(name string) (*unstructured.Unstructured, error) {
			return reply(c.Get(ctx, name, metav1.GetOptions{}))
		},
		create: func(o *unstructured.Unstructured, opts metav1.CreateOptions) (*unstructured.Unstructured, error) {
			return reply(c.Create(ctx, typed(o), opts))
		},
		update: func(o *unstructured.Unstructured, opts metav1.UpdateOptions, subresource ...string) (*unstructured.Unstructured, error) {
			if len(subresource) == 0 {
				return reply(c.Update(ctx, typed(o), opts))
			}
			return reply(c.(interface {
				UpdateStatus(context.Context, T, metav1.UpdateOptions) (T, error)
			}).UpdateStatus(ctx, typed(o), opts))
		},
		patch: func(name string, pt types.PatchType, patch []byte, opts metav1.PatchOptions, subresource ...string) (*unstructured.Unstructured, error) {
			return reply(c.Patch(ctx, name, pt, patch, opts, subresource...))
		},
		delete: func(name string, opts metav1.DeleteOptions) error { return c.Delete(ctx, name, opts) },
		watch:  func(opts metav1.ListOptions) (watch.Interface, error) { return c.Watch(ctx, opts) },
	}
}

func toUnstructured(o runtime.Object) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: testkit.Must(runtime.DefaultUnstructuredConverter.ToUnstructured(o))}
}

func TestFakeserverFeedsTheGeneratedInformerOfACustomResource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := samplefake.NewSimpleClientset(&samplev1alpha1.Foo{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
		fakeserver.Serve(t, client).Lag("foos", time.Second)
		generated := sampleinformers.NewSharedInformerFactory(client, time.Hour)
		foos := generated.Samplecontroller().V1alpha1().Foos().Lister().Foos("shop")
		generated.Start(t.Context().Done())
		synctest.Wait()

		edited := testkit.Must(foos.Get("web")).DeepCopy()
		edited.Spec.DeploymentName = "a"
		_, err := client.SamplecontrollerV1alpha1().Foos("shop").Update(t.Context(), edited, metav1.UpdateOptions{})
		require.NoError(t, err)
		synctest.Wait()
		assert.EqualValues(t, 1, testkit.Must(foos.Get("web")).Generation)
		time.Sleep(2 * time.Second)
		assert.EqualValues(t, 2, testkit.Must(foos.Get("web")).Generation)
	})
}

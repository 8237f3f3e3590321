package informer

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
)

// Client is the part of a generated typed client that an informer needs. T is
// the object type and L its list type; the compiler infers both.
type Client[T, L runtime.Object] interface {
	// Get is never called. It is here so that T can be inferred.
	Get(context.Context, string, metav1.GetOptions) (T, error)
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// For returns the informer for a namespaced kind, given the method of a
// clientset that returns its client:
//
//	deployments, err := informer.For(factory, kube.AppsV1().Deployments)
//
// The type must be in the factory's scheme. Asking again for the same kind,
// version and form gives the same informer. One that is requested after
// [Factory.Start] starts at once; after [Factory.Shutdown] that is an error.
func For[T, L runtime.Object, C Client[T, L]](f *Factory, client func(namespace string) C) (cache.SharedIndexInformer, error) {
	if client == nil {
		return nil, errNilClient()
	}
	return forType[T](f, true, func(namespace string) endpoint { return endpointOf[L](client(namespace)) })
}

// ForCluster is [For] for a cluster-scoped kind:
//
//	nodes, err := informer.ForCluster(factory, kube.CoreV1().Nodes)
func ForCluster[T, L runtime.Object, C Client[T, L]](f *Factory, client func() C) (cache.SharedIndexInformer, error) {
	if client == nil {
		return nil, errNilClient()
	}
	return forType[T](f, false, func(string) endpoint { return endpointOf[L](client()) })
}

// ForDynamic is [For] for a kind that has no Go type: the informer holds
// *unstructured.Unstructured. A RESTMapper gives the mapping; for an optional
// kind, which the mapper may not know, write it out.
func ForDynamic(f *Factory, client dynamic.Interface, m *meta.RESTMapping) (cache.SharedIndexInformer, error) {
	if client == nil {
		return nil, errNilClient()
	}
	return forMapping(f, dynamicForm, m, func(namespace string) endpoint {
		return endpointOf(client.Resource(m.Resource).Namespace(namespace)).fakeIf(client)
	})
}

// ForMetadata is [ForDynamic] for metadata alone: the informer holds
// *metav1.PartialObjectMetadata, each with the apiVersion and kind of m.
func ForMetadata(f *Factory, client metadata.Interface, m *meta.RESTMapping) (cache.SharedIndexInformer, error) {
	if client == nil {
		return nil, errNilClient()
	}
	return forMapping(f, metadataForm, m, func(namespace string) endpoint {
		return endpointOf(client.Resource(m.Resource).Namespace(namespace)).fakeIf(client)
	})
}

func errNilClient() error { return errors.New("informer: request informer: the client is nil") }

// form is the Go type in which an informer holds its objects.
type form string

const (
	typedForm    form = ""
	dynamicForm  form = " (dynamic)"
	metadataForm form = " (metadata)"
)

// identity is what requests must have in common to share an informer.
type identity struct {
	gvk  schema.GroupVersionKind
	form form
}

func (id identity) String() string {
	return fmt.Sprintf("%s %s%s", id.gvk.GroupKind(), id.gvk.Version, id.form)
}

type request struct {
	identity
	namespaced bool
	connect    func(namespace string) endpoint
}

func forType[T runtime.Object](f *Factory, namespaced bool, connect func(string) endpoint) (cache.SharedIndexInformer, error) {
	t := reflect.TypeFor[T]()
	if t.Kind() != reflect.Pointer {
		return nil, fmt.Errorf("informer: find kind of %v: it is not a pointer to an API type", t)
	}
	gvks, _, err := f.scheme.ObjectKinds(reflect.New(t.Elem()).Interface().(runtime.Object))
	if err != nil {
		return nil, fmt.Errorf("informer: find kind of %v: %w; add it to the factory's scheme", t, err)
	}
	gvks = slices.DeleteFunc(slices.Clone(gvks), func(gvk schema.GroupVersionKind) bool {
		return gvk.Version == runtime.APIVersionInternal
	})
	if len(gvks) != 1 {
		return nil, fmt.Errorf("informer: find kind of %v: the scheme has it as %q; give the factory a scheme with exactly one", t, gvks)
	}
	return f.acquire(request{identity{gvks[0], typedForm}, namespaced, connect})
}

func forMapping(f *Factory, as form, m *meta.RESTMapping, connect func(string) endpoint) (cache.SharedIndexInformer, error) {
	if m == nil {
		return nil, errors.New("informer: request informer: the RESTMapping is nil")
	}
	gvk := m.GroupVersionKind
	if gvk.Kind == "" || gvk.Version == "" || m.Resource.Resource == "" || m.Resource.GroupVersion() != gvk.GroupVersion() || m.Scope == nil {
		return nil, fmt.Errorf("informer: request informer: the RESTMapping has GroupVersionKind %q, Resource %q and Scope %v; "+
			"set all three, with one group and version", gvk, m.Resource, m.Scope)
	}
	return f.acquire(request{identity{gvk, as}, m.Scope.Name() == meta.RESTScopeNameNamespace, connect})
}

// endpoint is a client of any form, bound to one kind and namespace.
type endpoint struct {
	list  cache.ListWithContextFunc
	watch cache.WatchFuncWithContext
	fake  bool
}

type listWatcher[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func endpointOf[L runtime.Object](client listWatcher[L]) endpoint {
	list := func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, opts)
	}
	return endpoint{list: list, watch: client.Watch}.fakeIf(client)
}

// fakeIf recognises client-go's fakes by a method that they all inherit, so
// that this package need not link their code.
func (e endpoint) fakeIf(client any) endpoint {
	_, fake := client.(interface{ ClearActions() })
	e.fake = e.fake || fake
	return e
}

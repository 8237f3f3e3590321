package informer

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
)

// Client is the part of a generated typed client that an informer needs. T is
// the object type and L its list type; the compiler infers both.
type Client[T, L runtime.Object] interface {
	// Get is called only by an [OnDemand]. Elsewhere it lets T be inferred.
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
	return forMapping(f, &unstructured.Unstructured{}, m, func(namespace string) endpoint {
		return endpointOf(client.Resource(m.Resource).Namespace(namespace)).withTraitsOf(client)
	})
}

// ForMetadata is [ForDynamic] for metadata alone: the informer holds
// *metav1.PartialObjectMetadata, each with the apiVersion and kind of m.
func ForMetadata(f *Factory, client metadata.Interface, m *meta.RESTMapping) (cache.SharedIndexInformer, error) {
	if client == nil {
		return nil, errNilClient()
	}
	return forMapping(f, &metav1.PartialObjectMetadata{}, m, func(namespace string) endpoint {
		return endpointOf(client.Resource(m.Resource).Namespace(namespace)).withTraitsOf(client)
	})
}

// ForListWatch returns a new informer over lw, which is never shared with another
// request. The example has the Go type of lw's objects. Their kind is the one
// that it carries, or else the one that the factory's scheme gives its type.
// Nothing else is read from the example, and it is not kept.
//
// The kind's transforms and resync period, Optional and PageSize apply.
// Namespaces and selectors are lw's own, and those in the options are not used.
// Give lw the methods that take a context, or a call that hangs cannot be ended.
func ForListWatch(f *Factory, lw cache.ListerWatcher, example runtime.Object) (cache.SharedIndexInformer, error) {
	r, err := f.listWatchRequest(lw, example)
	if err != nil {
		return nil, err
	}
	return f.acquire(r)
}

func (f *Factory) listWatchRequest(lw cache.ListerWatcher, example runtime.Object) (request, error) {
	if nilcheck.IsNil(lw) {
		return request{}, errors.New("informer: request informer: the ListerWatcher is nil")
	}
	if _, ok := example.(object); !ok || nilcheck.IsNil(example) {
		return request{}, fmt.Errorf("informer: request informer: the example is %#v; pass an object with metadata, such as &corev1.Pod{}", example)
	}
	id := identity{example.GetObjectKind().GroupVersionKind(), formOf(example)}
	if id.gvk.Kind == "" || id.gvk.Version == "" {
		if id.form != typedForm {
			return request{}, fmt.Errorf("informer: find kind of %T: set the example's apiVersion and kind", example)
		}
		var err error
		if id.gvk, err = f.kindOf(example); err != nil {
			return request{}, err
		}
	}
	return request{identity: id, example: emptyLike(example), exclusive: true, connect: func(KindOptions) (endpoint, error) {
		calls := cache.ToListerWatcherWithContext(lw)
		return endpoint{list: calls.ListWithContext, watch: calls.WatchWithContext}.withTraitsOf(lw), nil
	}}, nil
}

// emptyLike returns an object of the same Go type that the caller cannot reach. A
// DeepCopy would panic on an Unstructured that holds, say, a Go int.
func emptyLike(example runtime.Object) runtime.Object {
	t := reflect.TypeOf(example)
	if t.Kind() != reflect.Pointer {
		return example
	}
	empty := reflect.New(t.Elem()).Interface().(runtime.Object)
	if formOf(example) == dynamicForm {
		empty.GetObjectKind().SetGroupVersionKind(example.GetObjectKind().GroupVersionKind())
	}
	return empty
}

func errNilClient() error { return errors.New("informer: request informer: the client is nil") }

// form is the Go type in which an informer holds its objects.
type form string

const (
	typedForm    form = ""
	dynamicForm  form = " (dynamic)"
	metadataForm form = " (metadata)"
	onDemandForm form = " (on demand)"
)

func (f form) isMetadata() bool { return f == metadataForm || f == onDemandForm }

func formOf(example runtime.Object) form {
	switch example.(type) {
	case *unstructured.Unstructured:
		return dynamicForm
	case *metav1.PartialObjectMetadata:
		return metadataForm
	}
	return typedForm
}

// identity is what requests must have in common to share an informer.
type identity struct {
	gvk  schema.GroupVersionKind
	form form
}

func (id identity) String() string {
	return fmt.Sprintf("%s %s%s", id.gvk.GroupKind(), id.gvk.Version, id.form)
}

// request is what a Factory needs to find an informer, or to make one.
type request struct {
	identity
	example   runtime.Object // has the type of the objects that a watch must send
	exclusive bool           // the informer is not shared with other requests
	connect   func(KindOptions) (endpoint, error)
	getBody   getBodyFunc // only in onDemandForm
}

func forType[T runtime.Object](f *Factory, namespaced bool, connect func(string) endpoint) (cache.SharedIndexInformer, error) {
	example, gvk, err := exampleOf[T](f)
	if err != nil {
		return nil, err
	}
	return f.acquire(request{identity: identity{gvk, typedForm}, example: example, connect: f.scoped(namespaced, connect)})
}

// exampleOf returns an empty T, and its kind.
func exampleOf[T runtime.Object](f *Factory) (runtime.Object, schema.GroupVersionKind, error) {
	t := reflect.TypeFor[T]()
	if t.Kind() != reflect.Pointer {
		return nil, schema.GroupVersionKind{}, fmt.Errorf("informer: find kind of %v: it is not a pointer to an API type", t)
	}
	example := reflect.New(t.Elem()).Interface().(runtime.Object)
	gvk, err := f.kindOf(example)
	return example, gvk, err
}

func (f *Factory) kindOf(example runtime.Object) (schema.GroupVersionKind, error) {
	gvks, _, err := f.scheme.ObjectKinds(example)
	if err != nil {
		return schema.GroupVersionKind{}, fmt.Errorf("informer: find kind of %T: %w; add it to the factory's scheme", example, err)
	}
	gvks = slices.DeleteFunc(slices.Clone(gvks), func(gvk schema.GroupVersionKind) bool {
		return gvk.Version == runtime.APIVersionInternal
	})
	if len(gvks) != 1 {
		return schema.GroupVersionKind{}, fmt.Errorf("informer: find kind of %T: the scheme has it as %q; give the factory a scheme with exactly one", example, gvks)
	}
	return gvks[0], nil
}

func forMapping(f *Factory, example runtime.Object, m *meta.RESTMapping, connect func(string) endpoint) (cache.SharedIndexInformer, error) {
	if m == nil {
		return nil, errors.New("informer: request informer: the RESTMapping is nil")
	}
	gvk := m.GroupVersionKind
	if gvk.Kind == "" || gvk.Version == "" || m.Resource.Resource == "" || m.Resource.GroupVersion() != gvk.GroupVersion() || m.Scope == nil {
		return nil, fmt.Errorf("informer: request informer: the RESTMapping has GroupVersionKind %q, Resource %q and Scope %v; "+
			"set all three, with one group and version", gvk, m.Resource, m.Scope)
	}
	namespaced := m.Scope.Name() == meta.RESTScopeNameNamespace
	return f.acquire(request{identity: identity{gvk, formOf(example)}, example: example, connect: f.scoped(namespaced, connect)})
}

// scoped returns a request's connect function, which applies the namespace and
// the selectors that the options give the kind.
func (f *Factory) scoped(namespaced bool, connect func(namespace string) endpoint) func(KindOptions) (endpoint, error) {
	return func(own KindOptions) (endpoint, error) {
		namespace := namespaceOf(own.Namespace)
		if namespaced {
			namespace = namespaceOf(own.Namespace, f.opts.Namespace)
		} else if namespace != "" {
			return endpoint{}, fmt.Errorf("its KindOptions.Namespace is %q, but the kind is cluster-scoped; leave it empty", own.Namespace)
		}
		return connect(namespace).selecting(own.Labels, own.Fields), nil
	}
}

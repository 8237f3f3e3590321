package crsync

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlsync/ctrlsync/informer"
)

// listFetchers is how many bodies one List fetches at a time.
const listFetchers = 8

// onDemandInformer is the manager's informer for the metadata of an on-demand
// kind, in one namespace or in all, with the bodies that belong to it.
type onDemandInformer struct {
	toolscache.SharedIndexInformer
	owner     *managedInformer
	example   client.Object // example has the Go type of the bodies that are kept.
	bodies    *informer.OnDemand[client.Object]
	transform toolscache.TransformFunc
}

func newOnDemandInformer(owner *managedInformer, lw toolscache.ListerWatcher, example client.Object) (*onDemandInformer, error) {
	i := &onDemandInformer{owner: owner, example: example}
	bodies, err := informer.ForOnDemandListWatch(owner.factory, lw, metadataOf(owner.kind), func(ctx context.Context, name toolscache.ObjectName) (client.Object, error) {
		return i.fetch(ctx, name, example)
	})
	if err != nil {
		return nil, err
	}
	i.SharedIndexInformer, i.bodies = bodies.Informer(), bodies
	return i, nil
}

func (i *onDemandInformer) SetTransform(transform toolscache.TransformFunc) error {
	i.transform = transform
	return i.SharedIndexInformer.SetTransform(transform)
}

// fetch reads from the server a body of the same Go type as like.
func (i *onDemandInformer) fetch(ctx context.Context, name toolscache.ObjectName, like client.Object) (client.Object, error) {
	body := emptyLike(like, i.owner.kind)
	if err := i.owner.caches.liveReader.Get(ctx, client.ObjectKey(name), body); isVagueNotFound(err) {
		return nil, errors.New(err.Error()) // The reconciler would take the object for deleted.
	} else if err != nil {
		return nil, err
	}
	// The body can be ahead of the metadata, and so may be another owner's by now.
	if scope := i.owner.scope.Load(); scope != nil && !scope.labels.Matches(labels.Set(body.GetLabels())) {
		return nil, notFound(i.owner.kind, name)
	}
	return body, nil
}

// body returns an object of the same Go type as like, which the caller must not change.
func (i *onDemandInformer) body(ctx context.Context, name toolscache.ObjectName, like client.Object) (client.Object, error) {
	var body any
	var err error
	if reflect.TypeOf(like) == reflect.TypeOf(i.example) {
		body, err = i.bodies.Get(ctx, name)
	} else if body, err = i.fetch(ctx, name, like); err == nil {
		// To convert a kept body would lose the fields that its Go type lacks.
		body, err = i.transform(body)
	}
	if err != nil {
		return nil, err
	}
	if reflect.TypeOf(body) != reflect.TypeOf(like) {
		return nil, fmt.Errorf("crsync: get %s %s: a transform has made a %T of it; it must return a %T", i.owner.name, name, body, like)
	}
	return body.(client.Object), nil
}

// onDemandCache serves the on-demand kinds. It asks the cache below it for their
// metadata, which applies the namespaces, selectors and indexes, and then the
// informer that has that metadata for the body.
type onDemandCache struct {
	cache.Cache
	caches *Caches
	scheme *runtime.Scheme
}

// wholeKind reports whether obj, which may be a list, is more than the metadata
// of an on-demand kind.
func (c *onDemandCache) wholeKind(obj runtime.Object) (schema.GroupVersionKind, bool) {
	kind := kindOf(obj, c.scheme)
	return kind, c.caches.onDemand.examples[kind] != nil && !isMetadata(obj)
}

func (c *onDemandCache) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	kind, whole := c.wholeKind(obj)
	if !whole {
		return c.Cache.Get(ctx, key, obj, opts...)
	}
	metadata := metadataOf(kind)
	if err := c.Cache.Get(ctx, key, metadata, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	body, err := c.body(ctx, kind, metadata, obj)
	if err != nil {
		return err
	}
	if !ptr.Deref((&client.GetOptions{}).ApplyOptions(opts).UnsafeDisableDeepCopy, false) {
		body = body.DeepCopyObject().(client.Object)
	}
	reflect.ValueOf(obj).Elem().Set(reflect.ValueOf(body).Elem())
	return nil
}

func (c *onDemandCache) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	kind, whole := c.wholeKind(list)
	if !whole {
		return c.Cache.List(ctx, list, opts...)
	}
	like, err := c.itemOf(list, kind)
	if err != nil {
		return err
	}
	metadata := &metav1.PartialObjectMetadataList{}
	metadata.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err := c.Cache.List(ctx, metadata, append(slices.Clip(opts), client.UnsafeDisableDeepCopy)...); err != nil {
		return err
	}
	bodies, err := c.bodies(ctx, kind, metadata.Items, like)
	if err != nil {
		return err
	}

	options := (&client.ListOptions{}).ApplyOptions(opts)
	var items []runtime.Object
	for _, body := range bodies {
		switch {
		case body == nil, options.LabelSelector != nil && !options.LabelSelector.Matches(labels.Set(body.GetLabels())):
			// It has gone, or changed, since its metadata.
		case ptr.Deref(options.UnsafeDisableDeepCopy, false):
			items = append(items, body)
		default:
			items = append(items, body.DeepCopyObject())
		}
	}
	list.SetContinue(metadata.Continue)
	return meta.SetList(list, items)
}

// itemOf returns an object of the Go type that list holds.
func (c *onDemandCache) itemOf(list client.ObjectList, kind schema.GroupVersionKind) (client.Object, error) {
	if _, ok := list.(runtime.Unstructured); ok {
		return &unstructured.Unstructured{}, nil
	}
	return newObject(kind, c.scheme)
}

// bodies returns the body of each item, or nil for one that has gone.
func (c *onDemandCache) bodies(ctx context.Context, kind schema.GroupVersionKind, items []metav1.PartialObjectMetadata, like client.Object) ([]client.Object, error) {
	// The first failure ends the rest. An end of ctx is one only where a body must be fetched.
	work, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	bodies := make([]client.Object, len(items))
	workqueue.ParallelizeUntil(work, listFetchers, len(items), func(i int) {
		var err error
		if bodies[i], err = c.body(ctx, kind, &items[i], like); client.IgnoreNotFound(err) != nil {
			fail(err)
		}
	})
	return bodies, context.Cause(work)
}

func (c *onDemandCache) body(ctx context.Context, kind schema.GroupVersionKind, metadata metav1.Object, like client.Object) (client.Object, error) {
	name := toolscache.MetaObjectToName(metadata)
	informers := c.caches.informersOf(kind, reflect.TypeOf(metadata))
	for _, inf := range informers {
		if withBodies, ok := inf.SharedIndexInformer.(*onDemandInformer); ok && inf.cached(name) != nil {
			return withBodies.body(ctx, name, like)
		}
	}
	if len(informers) == 0 {
		return nil, fmt.Errorf("crsync: get %s %s: its informer has been removed, or NewCache has replaced the NewInformer that Install has set", kindName(kind), name)
	}
	return nil, notFound(kind, name) // It was deleted just now.
}

func (c *onDemandCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	if kind, whole := c.wholeKind(obj); whole {
		return nil, errWholeKind("watch", kind)
	}
	return c.Cache.GetInformer(ctx, obj, opts...)
}

func (c *onDemandCache) GetInformerForKind(ctx context.Context, kind schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	if c.caches.onDemand.examples[kind] != nil {
		return nil, errWholeKind("watch", kind)
	}
	return c.Cache.GetInformerForKind(ctx, kind, opts...)
}

func (c *onDemandCache) IndexField(ctx context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	if kind, whole := c.wholeKind(obj); whole {
		return errWholeKind("index", kind)
	}
	return c.Cache.IndexField(ctx, obj, field, extract)
}

func (c *onDemandCache) RemoveInformer(ctx context.Context, obj client.Object) error {
	if kind, whole := c.wholeKind(obj); whole {
		obj = metadataOf(kind)
	}
	return c.Cache.RemoveInformer(ctx, obj)
}

func errWholeKind(verb string, kind schema.GroupVersionKind) error {
	return fmt.Errorf("crsync: %s %s: it is in CacheOptions.OnDemand, so only its metadata is cached; "+
		"use builder.OnlyMetadata, or pass a PartialObjectMetadata that has its kind set", verb, kindName(kind))
}

func metadataOf(kind schema.GroupVersionKind) *metav1.PartialObjectMetadata {
	return emptyLike(&metav1.PartialObjectMetadata{}, kind)
}

// notFound is worded as the manager's cache words it.
func notFound(kind schema.GroupVersionKind, name toolscache.ObjectName) error {
	return apierrors.NewNotFound(schema.GroupResource{Group: kind.Group, Resource: kind.Kind}, name.Name)
}

// isVagueNotFound reports a 404 in which the server does not name an object. It is the
// rule of [informer.OnDemand.Get], for the bodies that are fetched past that.
func isVagueNotFound(err error) bool {
	var status apierrors.APIStatus
	return apierrors.IsNotFound(err) && errors.As(err, &status) &&
		(apierrors.IsUnexpectedServerError(err) || ptr.Deref(status.Status().Details, metav1.StatusDetails{}).Name == "")
}

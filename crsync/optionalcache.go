package crsync

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlsync/ctrlsync/informer"
)

// optionalCache sends the calls for each optional kind to its optionalKind, and
// all others, and WaitForCacheSync, to the main cache.
type optionalCache struct {
	cache.Cache
	scheme *runtime.Scheme
	kinds  map[schema.GroupVersionKind]*optionalKind

	// standIn is an informer of nothing, which is synced once the cache has started.
	// Embedding it and its registration gives the deferred ones the methods that
	// later releases add, whose types cannot be named here.
	standIn             toolscache.SharedIndexInformer
	standInRegistration toolscache.ResourceEventHandlerRegistration
	standInFactory      *informer.Factory
}

// withOptionalKinds returns the main cache, inside an optionalCache if there is any such kind.
func withOptionalKinds(caches *Caches, opts cache.Options, newCache func(cache.Options) (cache.Cache, error)) (cache.Cache, error) {
	if len(caches.optional.examples) == 0 {
		return newCache(opts)
	}
	// withByObject keeps the entries for which keep is true.
	withByObject := func(keep func(schema.GroupVersionKind) bool) cache.Options {
		narrowed := opts
		narrowed.ByObject = maps.Clone(opts.ByObject)
		maps.DeleteFunc(narrowed.ByObject, func(obj client.Object, _ cache.ByObject) bool { return !keep(kindOf(obj, opts.Scheme)) })
		return narrowed
	}
	c := &optionalCache{scheme: opts.Scheme, kinds: map[schema.GroupVersionKind]*optionalKind{}}
	for kind := range caches.optional.examples {
		own := withByObject(func(other schema.GroupVersionKind) bool { return other == kind })
		c.kinds[kind] = &optionalKind{
			caches: caches, kind: kind, mapper: opts.Mapper, newCache: func() (cache.Cache, error) { return newCache(own) },
			mapped: make(chan struct{}), appeared: make(chan struct{}, 1), watchers: sets.Set[*deferredRegistration]{},
		}
	}
	caches.optionalKinds = c.kinds
	var err error
	if c.Cache, err = newCache(withByObject(func(kind schema.GroupVersionKind) bool { return c.kinds[kind] == nil })); err != nil {
		return nil, err
	}
	return c, c.makeStandIn()
}

func (c *optionalCache) makeStandIn() (err error) {
	if c.standInFactory, err = informer.NewFactory(runtime.NewScheme(), informer.Options{}); err != nil {
		return err
	}
	c.standIn, err = informer.ForListWatch(c.standInFactory, &toolscache.ListWatch{
		ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
			return &metav1.PartialObjectMetadataList{}, nil
		},
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return watch.NewFake(), nil },
	}, metadataOf(metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata")))
	if err != nil {
		return err
	}
	c.standInRegistration, err = c.standIn.AddEventHandler(toolscache.ResourceEventHandlerFuncs{})
	return err
}

// Start ends when the first of the caches does.
func (c *optionalCache) Start(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	c.standInFactory.Start(ctx)
	defer c.standInFactory.Shutdown()

	runs := []func(context.Context) error{c.Cache.Start}
	for _, k := range c.kinds {
		runs = append(runs, k.run)
	}
	errs := make([]error, len(runs))
	var running sync.WaitGroup
	for i, run := range runs {
		running.Go(func() {
			defer stop()
			errs[i] = run(ctx)
		})
	}
	running.Wait()
	return errors.Join(errs...)
}

func (c *optionalCache) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	k := c.kinds[kindOf(obj, c.scheme)]
	if k == nil {
		return c.Cache.Get(ctx, key, obj, opts...)
	}
	return k.read(ctx, func(own cache.Cache) (bool, error) {
		err := own.Get(ctx, key, obj, opts...)
		return err == nil, err
	})
}

func (c *optionalCache) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	k := c.kinds[kindOf(list, c.scheme)]
	if k == nil {
		return c.Cache.List(ctx, list, opts...)
	}
	return k.read(ctx, func(own cache.Cache) (bool, error) {
		err := own.List(ctx, list, opts...)
		return err == nil && meta.LenList(list) > 0, err
	})
}

func (c *optionalCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	k := c.kinds[kindOf(obj, c.scheme)]
	if k == nil {
		return c.Cache.GetInformer(ctx, obj, opts...)
	}
	// The kind is looked for before the caller's first reconcile, so that an absence
	// which that reconcile meets is known here too. check reports any other failure.
	_, _ = k.find()
	deferred := &deferredInformer{Informer: c.standIn, standInRegistration: c.standInRegistration, kind: k}
	obj = emptyLike(obj, k.kind)
	if err := k.setUp(func(own cache.Cache, _ bool) (err error) {
		deferred.real, err = own.GetInformer(context.WithoutCancel(ctx), obj, cache.BlockUntilSynced(false))
		return err
	}); err != nil {
		return nil, err
	}
	return deferred, nil
}

func (c *optionalCache) GetInformerForKind(ctx context.Context, kind schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	if c.kinds[kind] == nil {
		return c.Cache.GetInformerForKind(ctx, kind, opts...)
	}
	obj, err := newObject(kind, c.scheme)
	if err != nil {
		return nil, err
	}
	return c.GetInformer(ctx, obj, opts...)
}

func (c *optionalCache) IndexField(ctx context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	k := c.kinds[kindOf(obj, c.scheme)]
	if k == nil {
		return c.Cache.IndexField(ctx, obj, field, extract)
	}
	_, _ = k.find() // With the CRD there, the caller hears at once of a second index on a field.
	obj = emptyLike(obj, k.kind)
	return k.setUp(func(own cache.Cache, late bool) error {
		if late { // The caller has long gone.
			return own.IndexField(context.WithoutCancel(ctx), obj, field, extract)
		}
		return own.IndexField(ctx, obj, field, extract)
	})
}

func (c *optionalCache) RemoveInformer(ctx context.Context, obj client.Object) error {
	k := c.kinds[kindOf(obj, c.scheme)]
	if k == nil {
		return c.Cache.RemoveInformer(ctx, obj)
	}
	obj = emptyLike(obj, k.kind)
	return k.setUp(func(own cache.Cache, _ bool) error { return own.RemoveInformer(context.WithoutCancel(ctx), obj) })
}

// deferredInformer is what a watch on an optional kind gets. It is always synced,
// so that nothing waits for the kind, and passes its handlers on once that is there.
type deferredInformer struct {
	cache.Informer
	standInRegistration toolscache.ResourceEventHandlerRegistration
	kind                *optionalKind
	real                cache.Informer // real is set by a step that comes before any of this informer's own.
}

type deferredRegistration struct {
	toolscache.ResourceEventHandlerRegistration
	handler toolscache.ResourceEventHandler
	real    toolscache.ResourceEventHandlerRegistration
	removed bool // The kind's mu guards removed, and is held while deferred steps run.
}

func (d *deferredInformer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return d.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{})
}

func (d *deferredInformer) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return d.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (d *deferredInformer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, opts toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	registration := &deferredRegistration{ResourceEventHandlerRegistration: d.standInRegistration, handler: handler}
	if err := d.kind.setUp(func(_ cache.Cache, late bool) (err error) {
		if registration.removed {
			return nil // A cache of several namespaces would wait for ever for its sync.
		}
		added := handler
		if late {
			added = lateHandler{handler}
		}
		registration.real, err = d.real.AddEventHandlerWithOptions(added, opts)
		return err
	}); err != nil {
		return nil, err
	}
	d.kind.mu.Lock()
	defer d.kind.mu.Unlock()
	d.kind.watchers.Insert(registration)
	return registration, nil
}

func (d *deferredInformer) RemoveEventHandler(handle toolscache.ResourceEventHandlerRegistration) error {
	registration, ok := handle.(*deferredRegistration)
	if !ok {
		return fmt.Errorf("crsync: remove handler of %s: the %T is another informer's", kindName(d.kind.kind), handle)
	}
	d.kind.mu.Lock()
	d.kind.watchers.Delete(registration)
	registration.removed = true
	wasAdded := d.kind.cache != nil && registration.real != nil
	d.kind.mu.Unlock()
	if !wasAdded {
		return nil
	}
	return d.real.RemoveEventHandler(registration.real)
}

func (d *deferredInformer) AddIndexers(indexers toolscache.Indexers) error {
	indexers = maps.Clone(indexers)
	return d.kind.setUp(func(cache.Cache, bool) error { return d.real.AddIndexers(indexers) })
}

// lateHandler is the handler of a kind that came after it. The first list then holds
// new objects, whose owners must not wait as they do for an initial list.
type lateHandler struct {
	toolscache.ResourceEventHandler
}

func (h lateHandler) OnAdd(obj any, _ bool) { h.ResourceEventHandler.OnAdd(obj, false) }

package crsync

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/queue"
)

// managedInformer is an informer of the manager's cache. That has one for each
// kind, form and namespace, and starts and stops each by itself, so each gets a
// Factory of its own.
type managedInformer struct {
	cache.SharedIndexInformer
	caches  *Caches
	name    string
	goType  reflect.Type
	kind    schema.GroupVersionKind    // kind is empty if the Go type stands for several.
	factory *informer.Factory          // factory is nil if the user's NewInformer has made it.
	scope   atomic.Pointer[watchScope] // scope is nil until its first request.

	mu                sync.Mutex
	listErr, watchErr error // These are from the latest call of each sort.
	ended             bool
	errAtEnd          error
	handlers          handlerSet
	storeRequests     int

	trackMu sync.Mutex // trackMu is held while a handler is added, which waits for the informer.
	writes  map[*queue.Queue[reconcile.Request]]*queue.Writes[reconcile.Request]
}

type newInformerFunc = func(cache.ListerWatcher, runtime.Object, time.Duration, cache.Indexers) cache.SharedIndexInformer

func (c *Caches) newInformer(
	own newInformerFunc, scheme *runtime.Scheme,
	lw cache.ListerWatcher, example runtime.Object, period time.Duration, indexers cache.Indexers,
) (*managedInformer, error) {
	kind, err := apiutil.GVKForObject(example, scheme)
	if err != nil && own == nil {
		// For a List, the example has no kind set, and its Go type may stand for
		// several. A Factory needs to know which; client-go's informer does not.
		own = cache.NewSharedIndexInformer
	}
	m := &managedInformer{
		caches: c, name: nameOf(example, scheme), goType: reflect.TypeOf(example), kind: kind,
		handlers: handlerSet{},
		writes:   map[*queue.Queue[reconcile.Request]]*queue.Writes[reconcile.Request]{},
	}
	lw = m.observed(cache.ToListerWatcherWithContext(lw))

	resync := c.opts.Resync
	// An even resync costs memory for each object and handler, so a kind gets it
	// only with a period from CacheOptions.
	inBursts := resync.Period(kind.GroupKind()) == 0
	if resync.Default == 0 && period > 0 {
		resync.Default = max(period, time.Second) // client-go raises a shorter one too.
	}
	period = resync.Period(kind.GroupKind())
	if own != nil {
		m.SharedIndexInformer = own(lw, example, period, indexers)
		return m, nil
	}

	opts := informer.Options{Resync: informer.Resync{Default: period}, ResyncInBursts: inBursts, PageSize: c.opts.PageSize}
	if k := c.optionalKinds[kind]; k != nil {
		opts.Kinds = map[schema.GroupKind]informer.KindOptions{kind.GroupKind(): {Optional: true}}
		lw = k.observed(cache.ToListerWatcherWithContext(lw))
	}
	if m.factory, err = informer.NewFactory(runtime.NewScheme(), opts); err != nil {
		return nil, err
	}
	if body := c.onDemand.examples[kind]; body != nil && isMetadata(example) {
		m.SharedIndexInformer, err = newOnDemandInformer(m, lw, body)
	} else {
		m.SharedIndexInformer, err = informer.ForListWatch(m.factory, lw, emptyLike(example, kind))
	}
	if err != nil {
		return nil, err
	}
	indexers = maps.Clone(indexers)
	delete(indexers, cache.NamespaceIndex) // A Factory's informers have that one.
	return m, m.AddIndexers(indexers)
}

// emptyLike returns a new object of the same Go type. The example is the caller's
// own and may hold anything, and some contents make DeepCopyObject panic.
func emptyLike[T runtime.Object](example T, kind schema.GroupVersionKind) T {
	empty := reflect.New(reflect.TypeOf(example).Elem()).Interface().(T)
	empty.GetObjectKind().SetGroupVersionKind(kind)
	return empty
}

type informerKey struct{}

// observed names the informer in the context of each call, for listTransport, and
// notes how the call ends.
func (m *managedInformer) observed(lw cache.ListerWatcherWithContext) *cache.ListWatch {
	note := func(ctx context.Context, latest *error, err error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if ctx.Err() == nil {
			*latest = err
		}
	}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			list, err := lw.ListWithContext(context.WithValue(ctx, informerKey{}, m), opts)
			note(ctx, &m.listErr, err)
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			w, err := lw.WatchWithContext(context.WithValue(ctx, informerKey{}, m), opts)
			if err == nil && m.scope.Load() == nil {
				m.caches.reportBypass("HTTPClient")
			}
			switch {
			case opts.SendInitialEvents == nil:
				note(ctx, &m.watchErr, err)
			case err == nil: // A streamed list that fails is followed by a plain one.
				note(ctx, &m.listErr, nil)
				note(ctx, &m.watchErr, nil)
			}
			return w, err
		},
	}
}

// SetTransform is called by the manager's cache for every informer, even with nil.
// The kind is set on both sides of transform, which may read it or drop it.
func (m *managedInformer) SetTransform(transform cache.TransformFunc) error {
	return m.SharedIndexInformer.SetTransform(informer.Chain(m.setKind, transform, m.setKind))
}

func (m *managedInformer) setKind(item any) (any, error) {
	if obj, ok := item.(runtime.Object); ok && obj.GetObjectKind().GroupVersionKind().Empty() {
		obj.GetObjectKind().SetGroupVersionKind(m.kind)
	}
	return item, nil
}

func (m *managedInformer) Run(stop <-chan struct{}) { m.RunWithContext(wait.ContextForChannel(stop)) }

func (m *managedInformer) RunWithContext(ctx context.Context) {
	m.caches.register(m)
	if m.factory == nil {
		m.SharedIndexInformer.RunWithContext(ctx)
	} else {
		// The Factory outlives ctx for a moment: once stopped, it calls every kind unhealthy.
		m.factory.Start(context.WithoutCancel(ctx))
		defer m.factory.Shutdown()
		<-ctx.Done()
	}
	m.caches.noteEnd(m)
	err := m.check()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ended, m.errAtEnd = true, err
}

// check says why the informer is out of date or, once it has ended, why it was.
func (m *managedInformer) check() error {
	var err error
	if m.factory != nil {
		err = m.factory.Check()
	} else if !m.HasSynced() {
		err = fmt.Errorf("%s: not synced", m.name)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	cause := errors.Join(m.listErr, m.watchErr)
	switch {
	case m.ended:
		return m.errAtEnd
	case m.factory == nil && cause != nil:
		return fmt.Errorf("%s: cannot list or watch: %w", m.name, cause)
	}
	return err
}

// hasNeverListed reports an informer that has never been able to list, and may
// never be. It has no stale object to show, and its first list will have the write.
func (m *managedInformer) hasNeverListed() bool {
	m.mu.Lock()
	failed := m.listErr != nil
	m.mu.Unlock()
	return failed && !m.HasSynced()
}

// isRefused reports an informer whose latest list or watch met a refusal that will
// last until someone acts. A 429 passes by itself, and so does not count.
func (m *managedInformer) isRefused() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc([]error{m.listErr, m.watchErr}, func(err error) bool {
		return apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err)
	})
}

// writesOf returns nil if the informer has stopped.
func (m *managedInformer) writesOf(q *queue.Queue[reconcile.Request]) *queue.Writes[reconcile.Request] {
	m.trackMu.Lock()
	defer m.trackMu.Unlock()
	if m.writes[q] == nil {
		// An operator may start and stop controllers for as long as it runs.
		maps.DeleteFunc(m.writes, func(other *queue.Queue[reconcile.Request], _ *queue.Writes[reconcile.Request]) bool {
			return other.ShuttingDown()
		})
		// The queue gets the inner informer, so that its handler and its use of the store
		// are not taken for the user's. Track fails only if that has stopped.
		m.writes[q], _ = q.Track(m.SharedIndexInformer)
	}
	return m.writes[q]
}

// cached returns nil if the store has no such object.
func (m *managedInformer) cached(name cache.ObjectName) metav1.Object {
	item, _, _ := m.SharedIndexInformer.GetStore().GetByKey(name.String()) // An informer's store never fails.
	obj, _ := item.(metav1.Object)
	return obj
}

package crsync

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// A write is worth a long hold only if the next reconcile may depend on the cache
// that will show it. This file notes the three ways to depend on one: a read
// through the manager's cache, a handler, and direct access to the store.

// handlerSet holds an informer's handlers, less those that track writes. The value is
// zero for one that is not a source's.
type handlerSet map[cache.ResourceEventHandlerRegistration]sourceHandler

// noteRead notes that the controller of the reconcile in ctx, if there is one,
// reads the kind of obj, which may be a list.
func noteRead(ctx context.Context, obj runtime.Object, scheme *runtime.Scheme) {
	if writes := reconcileWritesFrom(ctx); writes != nil {
		writes.queue.readKinds.LoadOrStore(kindOf(obj, scheme).GroupKind(), nil)
	}
}

// isUsedBy reports whether a reconcile from q may depend on this informer.
func (m *managedInformer) isUsedBy(q *requestQueue) bool {
	_, hasRead := q.readKinds.Load(m.kind.GroupKind())
	m.mu.Lock()
	defer m.mu.Unlock()
	// The manager's cache takes the store once, for its own reads.
	return hasRead || m.kind.Empty() || len(m.handlers) > 0 || m.storeRequests > 1
}

func (m *managedInformer) GetStore() cache.Store { return m.GetIndexer() }

func (m *managedInformer) GetIndexer() cache.Indexer {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.storeRequests++
	return m.SharedIndexInformer.GetIndexer()
}

func (m *managedInformer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return m.AddEventHandlerWithOptions(handler, cache.HandlerOptions{})
}

func (m *managedInformer) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, period time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return m.AddEventHandlerWithOptions(handler, cache.HandlerOptions{ResyncPeriod: &period})
}

func (m *managedInformer) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, opts cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	source, isSource := asSourceHandler(handler)
	handler = withCauses(handler, source, m.kind.GroupKind())
	if isSource && len(m.caches.optionalKinds) > 0 {
		source.calls = make(chan struct{}, 1)
		handler = serialHandler{handler, source.calls}
	}
	registration, err := m.SharedIndexInformer.AddEventHandlerWithOptions(handler, opts)
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.handlers[registration] = source
	}
	return registration, err
}

func (m *managedInformer) RemoveEventHandler(registration cache.ResourceEventHandlerRegistration) error {
	m.mu.Lock()
	delete(m.handlers, registration)
	m.mu.Unlock()
	return m.SharedIndexInformer.RemoveEventHandler(registration)
}

package crsync

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
)

// sourceHandler is a handler that one of controller-runtime's sources has added.
// The details come from its unexported fields. A release that hides them only
// makes resyncControllers replay more than it needs to.
type sourceHandler struct {
	toolscache.ResourceEventHandler
	queue     uintptr // queue tells the controllers apart, and is zero if it is unknown.
	isPrimary bool    // isPrimary says that it enqueues the object itself, as the handler of For does.

	// calls is nil unless the handler may be replayed to. It is full during each call,
	// since a handler and its predicates expect to be called by one goroutine.
	calls chan struct{}
}

func asSourceHandler(handler toolscache.ResourceEventHandler) (sourceHandler, bool) {
	if late, ok := handler.(lateHandler); ok {
		handler = late.ResourceEventHandler
	}
	v := reflect.Indirect(reflect.ValueOf(handler))
	if v.Kind() != reflect.Struct || !strings.HasPrefix(v.Type().PkgPath(), "sigs.k8s.io/controller-runtime/") {
		return sourceHandler{}, false
	}
	h := sourceHandler{ResourceEventHandler: handler}
	if queue := v.FieldByName("queue"); queue.Kind() == reflect.Interface && queue.Elem().Kind() == reflect.Pointer {
		h.queue = queue.Elem().Pointer()
	}
	if inner := v.FieldByName("handler"); h.queue != 0 && inner.Kind() == reflect.Interface && !inner.IsNil() {
		h.isPrimary = strings.Contains(inner.Elem().Type().String(), "EnqueueRequestForObject")
	}
	return h, true
}

// resyncControllers has every object of the controllers that own these handlers
// reconciled. A handler of the user's own may be any controller's.
//
// It replays the initial list, as a restart would. That keeps to the controller's
// predicates, which adding keys to its queue would not, and gets past
// GenerationChangedPredicate, which a resync would not. Only a controller with no
// primary watch has its other watches replayed, since their handlers may count
// the creations of children.
func (c *Caches) resyncControllers(ctx context.Context, watchers []toolscache.ResourceEventHandler) {
	queues := sets.Set[uintptr]{}
	for _, watcher := range watchers {
		h, _ := asSourceHandler(watcher)
		queues.Insert(h.queue)
	}
	handlers, hasPrimary := map[*managedInformer][]sourceHandler{}, sets.Set[uintptr]{}
	for _, inf := range c.allInformers() {
		inf.mu.Lock()
		added := slices.Collect(maps.Values(inf.handlers))
		inf.mu.Unlock()
		for _, h := range added {
			if h.calls != nil && queues.HasAny(0, h.queue) {
				handlers[inf] = append(handlers[inf], h)
				if h.isPrimary {
					hasPrimary.Insert(h.queue)
				}
			}
		}
	}
	for inf, ofInformer := range handlers {
		for _, h := range ofInformer {
			if h.isPrimary || !hasPrimary.Has(h.queue) {
				replayList(ctx, inf.SharedIndexInformer.GetStore(), h)
			}
		}
	}
}

func replayList(ctx context.Context, store toolscache.Store, h sourceHandler) {
	for _, key := range store.ListKeys() {
		h.calls <- struct{}{}
		// Each is read at the last moment, so that the handler is not given one that it has seen deleted.
		if obj, exists, _ := store.GetByKey(key); exists && ctx.Err() == nil {
			h.OnAdd(obj, true)
		}
		<-h.calls
	}
}

// serialHandler keeps an informer's events from overlapping with replayList.
type serialHandler struct {
	handler toolscache.ResourceEventHandler
	calls   chan struct{}
}

func (h serialHandler) OnAdd(obj any, isInInitialList bool) {
	h.call(func() { h.handler.OnAdd(obj, isInInitialList) })
}

func (h serialHandler) OnUpdate(old, updated any) {
	h.call(func() { h.handler.OnUpdate(old, updated) })
}

func (h serialHandler) OnDelete(obj any) { h.call(func() { h.handler.OnDelete(obj) }) }

func (h serialHandler) call(deliver func()) {
	h.calls <- struct{}{}
	defer func() { <-h.calls }()
	deliver()
}

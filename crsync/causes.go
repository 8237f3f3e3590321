package crsync

import (
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/queue"
)

// eventsInDelivery holds the events that informers are delivering to one controller's
// handlers at this moment. A handler gives the queue a bare key, so the cause of an add
// can only be looked for here. Nothing but the queue's record may depend on it.
type eventsInDelivery struct {
	primary schema.GroupKind

	mu     sync.Mutex
	events []*deliveredEvent
}

// deliveredEvent has no old object for a creation, and no updated one for a deletion.
type deliveredEvent struct {
	old, updated metav1.Object
	isPrimary    bool // isPrimary says that the object is of the controller's primary kind.

	compared sync.Once
	cause    queue.Cause
}

// causeFor returns the zero Cause if it cannot tell.
func (d *eventsInDelivery) causeFor(request reconcile.Request) queue.Cause {
	d.mu.Lock()
	events := slices.Clone(d.events)
	d.mu.Unlock()
	if len(events) > 1 {
		events = slices.DeleteFunc(events, func(e *deliveredEvent) bool { return !e.isOf(request) && !e.isOwnedBy(request) })
	}
	if len(events) != 1 {
		return queue.Cause{}
	}
	e := events[0]
	e.compared.Do(func() { e.cause = queue.CauseOf(e.old, e.updated) })
	if e.isOf(request) {
		return e.cause.OfPrimary()
	}
	return e.cause
}

func (e *deliveredEvent) object() metav1.Object {
	if e.updated != nil {
		return e.updated
	}
	return e.old
}

func (e *deliveredEvent) isOf(request reconcile.Request) bool {
	return e.isPrimary && cache.MetaObjectToName(e.object()) == cache.NamespacedNameAsObjectName(request.NamespacedName)
}

func (e *deliveredEvent) isOwnedBy(request reconcile.Request) bool {
	return slices.ContainsFunc(e.object().GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.Name == request.Name })
}

// withCauses returns handler so that the adds which it makes have their causes on
// record. One that feeds no queue of crsync's is returned as it is.
func withCauses(handler cache.ResourceEventHandler, source sourceHandler, kind schema.GroupKind) cache.ResourceEventHandler {
	q := runningQueues.at(source.queue)
	if q == nil {
		return handler
	}
	return &causeHandler{handler: handler, delivery: &q.delivery, isPrimary: kind == q.delivery.primary}
}

// causeHandler keeps each event in delivery for as long as its handler has it.
type causeHandler struct {
	handler   cache.ResourceEventHandler
	delivery  *eventsInDelivery
	isPrimary bool
}

func (h *causeHandler) OnAdd(obj any, isInInitialList bool) {
	if !isInInitialList {
		defer h.end(h.begin(nil, obj))
	}
	h.handler.OnAdd(obj, isInInitialList)
}

func (h *causeHandler) OnUpdate(old, updated any) {
	defer h.end(h.begin(old, updated))
	h.handler.OnUpdate(old, updated)
}

func (h *causeHandler) OnDelete(obj any) {
	last := obj
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		last = tombstone.Obj
	}
	defer h.end(h.begin(last, nil))
	h.handler.OnDelete(obj)
}

func (h *causeHandler) begin(old, updated any) *deliveredEvent {
	e := &deliveredEvent{isPrimary: h.isPrimary}
	e.old, _ = old.(metav1.Object)
	e.updated, _ = updated.(metav1.Object)
	if e.object() != nil { // A tombstone may have none.
		h.delivery.mu.Lock()
		defer h.delivery.mu.Unlock()
		h.delivery.events = append(h.delivery.events, e)
	}
	return e
}

func (h *causeHandler) end(e *deliveredEvent) {
	h.delivery.mu.Lock()
	defer h.delivery.mu.Unlock()
	h.delivery.events = slices.DeleteFunc(h.delivery.events, func(other *deliveredEvent) bool { return other == e })
}

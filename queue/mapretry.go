package queue

import (
	"fmt"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/internal/backoff"
	"github.com/ctrlsync/ctrlsync/internal/shrinkmap"
)

const (
	mapRetryBase    = 100 * time.Millisecond
	mapRetryLimit   = time.Minute
	mapRetryTimeout = time.Hour // It counts from the object's latest event that failed.
)

// mapRetries calls a handler's MapFunc again for the objects on which it failed.
// Without that, the keys that it would have returned would miss the event.
type mapRetries[K comparable] struct {
	handler *relatedHandler[K]
	gate    *handlerGate

	// mu is for a handler that serves several informers at once. A retry runs
	// alone, behind the gate, and needs no lock.
	mu      sync.Mutex
	pending shrinkmap.Map[objectID, *mapRetry]
}

type objectID struct {
	name cache.ObjectName
	uid  types.UID
}

// mapRetry is the one retry of an object.
type mapRetry struct {
	// versions holds the first version that failed, which says what depended on
	// the object before, and the last, which says what does now.
	versions []metav1.Object
	how      relatedWake
	enqueued sets.Set[cache.ObjectName] // These have been enqueued since the last event.
	failures int
	deadline time.Duration
}

func newMapRetries[K comparable](handler *relatedHandler[K]) *mapRetries[K] {
	return &mapRetries[K]{handler: handler, gate: newHandlerGate()}
}

// add must be called from inside the gate.
func (m *mapRetries[K]) add(obj metav1.Object, how relatedWake, enqueued sets.Set[cache.ObjectName], cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	id := objectID{cache.MetaObjectToName(obj), obj.GetUID()}
	retry := m.pending.Get(id)
	if retry == nil {
		m.handler.enqueuer.opts.Logger.Error(cause, "Cannot find what depends on an object; trying again for up to an hour",
			"type", fmt.Sprintf("%T", obj), "object", klog.KObj(obj))
		retry = &mapRetry{}
		m.pending.Set(id, retry)
		m.schedule(id, retry)
	}
	retry.versions = append(retry.versions[:min(len(retry.versions), 1)], obj)
	if how.lane >= retry.how.lane {
		retry.how = how
	}
	retry.enqueued = enqueued
	retry.deadline = m.handler.enqueuer.clock.In(mapRetryTimeout)
}

func (m *mapRetries[K]) schedule(id objectID, retry *mapRetry) {
	delay := backoff.Jittered(mapRetryBase, retry.failures, mapRetryLimit)
	retry.failures++
	m.handler.enqueuer.clock.AfterFunc(delay, func() { m.run(id, retry) })
}

func (m *mapRetries[K]) run(id objectID, retry *mapRetry) {
	m.gate.enterRetry()
	defer m.gate.leaveRetry()
	e := m.handler.enqueuer
	if e.queue.ShuttingDown() || e.clock.Elapsed() > retry.deadline {
		m.pending.Delete(id)
		return
	}
	retry.versions = slices.DeleteFunc(retry.versions, func(obj metav1.Object) bool {
		return m.handler.enqueueDependents(obj, retry.how, retry.enqueued) == nil
	})
	if len(retry.versions) == 0 {
		m.pending.Delete(id)
	} else {
		m.schedule(id, retry)
	}
}

// handlerGate lets in any number of calls to the handler, or else one retry. An
// informer never calls a handler twice at once, and a MapFunc may rely on that.
//
// It is no sync.RWMutex for two reasons. An event must wait for one retry at
// most, however many are due. And waiting for a mutex stops the clock of
// testing/synctest, while a MapFunc may sleep.
type handlerGate struct {
	retrySlot chan struct{} // retrySlot is held by the one retry that is in, or is next.

	changed  sync.Cond
	handlers int // handlers counts the calls that are in, or wait to be.
	retrying bool
}

func newHandlerGate() *handlerGate {
	return &handlerGate{retrySlot: make(chan struct{}, 1), changed: sync.Cond{L: &sync.Mutex{}}}
}

func (g *handlerGate) enterHandler() {
	g.changed.L.Lock()
	defer g.changed.L.Unlock()
	g.handlers++
	for g.retrying {
		g.changed.Wait()
	}
}

func (g *handlerGate) leaveHandler() {
	g.changed.L.Lock()
	defer g.changed.L.Unlock()
	g.handlers--
	g.changed.Broadcast()
}

func (g *handlerGate) enterRetry() {
	g.retrySlot <- struct{}{}
	g.changed.L.Lock()
	defer g.changed.L.Unlock()
	for g.handlers > 0 {
		g.changed.Wait()
	}
	g.retrying = true
}

func (g *handlerGate) leaveRetry() {
	g.changed.L.Lock()
	defer g.changed.L.Unlock()
	g.retrying = false
	g.changed.Broadcast()
	<-g.retrySlot
}

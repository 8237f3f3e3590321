package queue

import (
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
)

// Adder is the part of a workqueue that an [Enqueuer] uses.
type Adder[K comparable] interface {
	Add(K)
	AddAfter(K, time.Duration)
}

// Options configures an [Enqueuer]. The zero value delays nothing.
type Options struct {
	_ struct{}

	// Window is the time over which routine work is spread: delays lie in
	// [0, Window). Divide the number of objects by the syncs per second that you
	// can afford. Zero means no delay.
	Window time.Duration

	// SpreadUpdates spreads new generations too, for a fleet whose specs all
	// change at once. A user's edit then also waits for up to Window.
	SpreadUpdates bool

	// Settled says whether an object in the initial list can wait its turn. It is
	// not asked about an object that is being deleted, which never waits.
	//
	// Nil means: the object has no Ready condition that is False, and its
	// generation is above zero and equals status.observedGeneration or, without
	// that, the lowest observedGeneration in its conditions. Kinds that report
	// neither, such as ConfigMap and Ingress, are spread only if you set Settled.
	Settled func(metav1.Object) bool

	// Changed says whether an update that keeps the generation needs a sync.
	//
	// Nil means: labels, annotations, finalizers or owners differ or, for a kind
	// without generations, anything but the status does.
	Changed func(old, new metav1.Object) bool

	// Seed makes the delays repeatable, for tests. Zero means random.
	Seed uint64

	// Logger gets the events that cannot be handled. Zero means klog.Background.
	Logger klog.Logger

	// Clock must be the queue's clock. Nil means the real clock.
	Clock clock.PassiveClock
}

// Enqueuer is the [cache.ResourceEventHandler] for the kind that a controller
// owns; the package comment lists what it does with each event. It is safe for
// concurrent use, and has no goroutine to stop.
type Enqueuer[K comparable] struct {
	queue    Adder[K]
	key      func(cache.ObjectName) K
	opts     Options
	spreader *spreader[K]
	fields   fieldReader
	hint     sync.Once
}

// NewEnqueuer returns an Enqueuer that feeds q. For key, pass
// cache.ObjectName.String if the queue holds "namespace/name" strings, and
// [ByName] if it holds cache.ObjectName.
func NewEnqueuer[K comparable](q Adder[K], key func(cache.ObjectName) K, opts Options) (*Enqueuer[K], error) {
	switch {
	case isNil(q):
		return nil, errors.New("queue: NewEnqueuer: the queue is nil")
	case key == nil:
		return nil, errors.New("queue: NewEnqueuer: the key function is nil; pass cache.ObjectName.String or ByName")
	case opts.Window < 0:
		return nil, fmt.Errorf("queue: Options.Window is %v; use a positive duration, or zero for no delay", opts.Window)
	}
	if opts.Logger.IsZero() {
		opts.Logger = klog.Background()
	}
	if opts.Clock == nil {
		opts.Clock = clock.RealClock{}
	}
	return &Enqueuer[K]{queue: q, key: key, opts: opts, spreader: newSpreader[K](opts)}, nil
}

// ByName is the key function for a queue of cache.ObjectName.
func ByName(name cache.ObjectName) cache.ObjectName { return name }

// Spread enqueues key at its turn in the window, and returns the time until
// then. A key that is already waiting keeps its turn.
func (e *Enqueuer[K]) Spread(key K) time.Duration {
	delay := e.spreader.timeLeft(key)
	e.queue.AddAfter(key, delay)
	return delay
}

// urgency is what an event calls for.
type urgency uint8

const (
	never urgency = iota
	inTurn
	atOnce
)

func (e *Enqueuer[K]) enqueue(name cache.ObjectName, when urgency) {
	switch when {
	case atOnce:
		e.queue.Add(e.key(name))
	case inTurn:
		e.Spread(e.key(name))
	case never:
	}
}

// OnAdd implements [cache.ResourceEventHandler].
func (e *Enqueuer[K]) OnAdd(obj any, isInInitialList bool) {
	added, ok := e.metadata(obj)
	if !ok {
		return
	}
	when := atOnce
	if isInInitialList && e.settled(added) {
		when = inTurn
	}
	e.enqueue(cache.MetaObjectToName(added), when)
}

// OnUpdate implements [cache.ResourceEventHandler].
func (e *Enqueuer[K]) OnUpdate(oldObj, newObj any) {
	updated, ok := e.metadata(newObj)
	if !ok {
		return
	}
	when := atOnce
	if old, ok := e.metadata(oldObj); ok {
		when = e.urgencyOfUpdate(old, updated)
	}
	e.enqueue(cache.MetaObjectToName(updated), when)
}

// OnDelete implements [cache.ResourceEventHandler].
func (e *Enqueuer[K]) OnDelete(obj any) {
	if name, ok := e.deletedName(obj); ok {
		e.enqueue(name, atOnce)
	}
}

func (e *Enqueuer[K]) urgencyOfUpdate(old, updated metav1.Object) urgency {
	changed := e.opts.Changed
	if changed == nil {
		changed = e.fields.changedOutsideStatus
	}
	switch {
	case isReplay(old, updated):
		return inTurn
	case e.fields.cannotWait(old, updated):
		return atOnce
	case old.GetGeneration() != updated.GetGeneration():
		if e.opts.SpreadUpdates {
			return inTurn
		}
		return atOnce
	case changed(old, updated):
		return atOnce
	}
	return never
}

func (e *Enqueuer[K]) settled(obj metav1.Object) bool {
	if obj.GetDeletionTimestamp() != nil {
		return false
	}
	if e.opts.Settled != nil {
		return e.opts.Settled(obj)
	}
	p := e.fields.progressOf(obj)
	if e.opts.Window > 0 && (obj.GetGeneration() == 0 || !p.reported) {
		e.hint.Do(func() {
			e.opts.Logger.Info("An object reports no observed generation, so it is not spread at start; if its kind never does, set Options.Settled",
				"type", fmt.Sprintf("%T", obj), "object", klog.KObj(obj))
		})
	}
	return !p.unready && obj.GetGeneration() > 0 && obj.GetGeneration() == p.observed
}

func (e *Enqueuer[K]) metadata(obj any) (metav1.Object, bool) {
	metadata, ok := metadataOf(obj)
	if !ok {
		e.opts.Logger.Error(nil, "Cannot enqueue for a value that has no object metadata", "type", fmt.Sprintf("%T", obj))
	}
	return metadata, ok
}

// deletedName trusts a tombstone's key, because its object may be missing.
func (e *Enqueuer[K]) deletedName(obj any) (cache.ObjectName, bool) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		name, err := cache.ParseObjectName(tombstone.Key)
		if err != nil {
			e.opts.Logger.Error(err, "Cannot enqueue for a tombstone")
		}
		return name, err == nil
	}
	deleted, ok := e.metadata(obj)
	if !ok {
		return cache.ObjectName{}, false
	}
	return cache.MetaObjectToName(deleted), true
}

func metadataOf(obj any) (metav1.Object, bool) {
	if isNil(obj) {
		return nil, false
	}
	metadata, err := meta.Accessor(obj)
	return metadata, err == nil
}

// isNil also sees a nil pointer inside an interface.
func isNil[T any](value T) bool {
	v := reflect.ValueOf(value)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

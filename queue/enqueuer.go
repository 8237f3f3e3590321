package queue

import (
	"errors"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
	"github.com/ctrlsync/ctrlsync/internal/stopwatch"
	"github.com/ctrlsync/ctrlsync/queue/internal/change"
	"github.com/ctrlsync/ctrlsync/queue/internal/spread"
)

// Adder is the part of a workqueue that an [Enqueuer] needs. It also calls
// Forget and ShuttingDown on a queue that has them.
type Adder[K comparable] interface {
	Add(K)
	AddAfter(K, time.Duration)
}

// Options configures an [Enqueuer]. The zero value spreads nothing.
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
	// Nil means the function [Settled]. Kinds that report no observed generation,
	// such as ConfigMap and Ingress, are spread only if you set this.
	Settled func(metav1.Object) bool

	// Changed says whether an update that keeps the generation needs a sync. What
	// it accepts is never paced. See [ChangedOutsideStatus] for one.
	//
	// Nil means that every update does, those to the status alone under
	// StatusPace. The exception is a status in which only times that were already
	// set, or the messages of conditions, have changed: a controller that writes
	// those in each sync would wake itself for ever.
	Changed func(old, new metav1.Object) bool

	// StatusPace limits how often changes to an object's status alone wake it.
	// Zero means 50 at once, and then one each 10 seconds.
	StatusPace Pace

	// Seed makes the delays repeatable, for tests. Zero means random.
	Seed uint64

	// Logger gets the events that cannot be handled. Zero means klog.Background.
	Logger klog.Logger

	// Clock must be the queue's clock. Nil means the real clock. Timers use its
	// AfterFunc if it has one, and otherwise the real clock's.
	Clock clock.PassiveClock
}

// Enqueuer is the [cache.ResourceEventHandler] for a controller's primary kind,
// the one that its keys name. The package comment lists what it does with each
// event. It is safe for concurrent use, and has no goroutine to stop.
type Enqueuer[K comparable] struct {
	queue       Adder[K]
	key         func(cache.ObjectName) K
	opts        Options
	clock       stopwatch.Clock
	window      *spread.Window[K]
	statusPacer *pacer[K]
	hint        sync.Once

	// These two take the queue's better way where it has one.
	addRoutine func(K, time.Duration)
	forget     func(K)

	mu     sync.Mutex
	pacers []*pacer[K] // pacers only grows; it holds statusPacer and those of Related.
}

// NewEnqueuer returns an Enqueuer that feeds q. For key, pass
// cache.ObjectName.String if the queue holds "namespace/name" strings, and
// [ByName] if it holds cache.ObjectName.
func NewEnqueuer[K comparable](q Adder[K], key func(cache.ObjectName) K, opts Options) (*Enqueuer[K], error) {
	switch {
	case nilcheck.IsNil(q):
		return nil, errors.New("queue: NewEnqueuer: the queue is nil")
	case key == nil:
		return nil, errors.New("queue: NewEnqueuer: the key function is nil; pass cache.ObjectName.String or ByName")
	case opts.Window < 0:
		return nil, fmt.Errorf("queue: Options.Window is %v; use a positive duration, or zero for no delay", opts.Window)
	}
	if err := opts.StatusPace.validate("Options.StatusPace"); err != nil {
		return nil, err
	}
	if opts.StatusPace == (Pace{}) {
		opts.StatusPace = Pace{Burst: 50, Interval: 10 * time.Second}
	}
	if opts.Logger.IsZero() {
		opts.Logger = klog.Background()
	}

	e := &Enqueuer[K]{
		queue: q, key: key, opts: opts, clock: stopwatch.New(opts.Clock),
		addRoutine: q.AddAfter, forget: func(K) {},
	}
	e.window = spread.NewWindow[K](opts.Window, opts.Seed, e.clock)
	e.statusPacer = e.newPacer(opts.StatusPace)
	// The concrete type is asked for, so that a wrapper which embeds a Queue to
	// replace its AddAfter is not bypassed.
	switch q := q.(type) {
	case *Queue[K]:
		e.addRoutine = func(key K, d time.Duration) { q.change(key, func(e *entry[K]) { q.addRoutine(e, d) }) }
		e.forget = func(key K) { q.forget(key, false) }
	case interface{ Forget(K) }:
		e.forget = q.Forget
	}
	return e, nil
}

// ByName is the key function for a queue of cache.ObjectName.
func ByName(name cache.ObjectName) cache.ObjectName { return name }

// Spread enqueues key at its turn in the window, and returns the time until
// then. A key that is already waiting keeps its turn.
func (e *Enqueuer[K]) Spread(key K) time.Duration {
	delay := e.window.TimeLeft(key)
	e.addRoutine(key, delay)
	return delay
}

// OnAdd implements [cache.ResourceEventHandler].
func (e *Enqueuer[K]) OnAdd(obj any, isInInitialList bool) {
	added, ok := e.metadata(obj)
	if !ok {
		return
	}
	key := e.key(cache.MetaObjectToName(added))
	switch {
	case !isInInitialList:
		e.startAfresh(key)
		e.queue.Add(key)
	case added.GetDeletionTimestamp() != nil:
		e.queue.Add(key)
	case e.settled(added):
		e.Spread(key)
	case change.EditedSinceObserved(added):
		e.queue.Add(key)
	default:
		// Nothing shows that a user waits for it, so it must not hold up one who does.
		e.addRoutine(key, 0)
	}
}

// OnUpdate implements [cache.ResourceEventHandler].
func (e *Enqueuer[K]) OnUpdate(oldObj, newObj any) {
	updated, ok := e.metadata(newObj)
	if !ok {
		return
	}
	key := e.key(cache.MetaObjectToName(updated))
	old, ok := e.metadata(oldObj)
	if !ok {
		e.queue.Add(key)
		return
	}
	c := change.Classify(old, updated, e.opts.Changed)
	if c.FreshStart {
		e.startAfresh(key)
	}
	switch newGeneration := c.Kind == change.Edited || c.Kind == change.StatusAndGeneration; {
	case c.Kind == change.Replayed, newGeneration && e.opts.SpreadUpdates:
		e.Spread(key)
	case c.Kind == change.Rejected, c.Kind == change.TimesAndMessages, c.Kind == change.Nothing:
	case c.Kind == change.Status, c.Kind == change.StatusAndGeneration && e.opts.Changed == nil:
		e.statusPacer.wake(key)
	default:
		e.queue.Add(key)
	}
}

// OnDelete implements [cache.ResourceEventHandler].
func (e *Enqueuer[K]) OnDelete(obj any) {
	if name, ok := e.deletedName(obj); ok {
		key := e.key(name)
		e.startAfresh(key)
		e.queue.Add(key)
	}
}

// startAfresh keeps a user's edit from inheriting the backoff and the paces
// that the object's earlier troubles have earned.
func (e *Enqueuer[K]) startAfresh(key K) {
	e.mu.Lock()
	pacers := e.pacers
	e.mu.Unlock()
	for _, p := range pacers {
		p.reset(key)
	}
	e.forget(key)
}

func (e *Enqueuer[K]) newPacer(pace Pace) *pacer[K] {
	p := &pacer[K]{pace: pace, clock: e.clock, add: e.queue.Add}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pacers = append(e.pacers, p)
	return p
}

func (e *Enqueuer[K]) settled(obj metav1.Object) bool {
	if e.opts.Settled != nil {
		return e.opts.Settled(obj)
	}
	if Settled(obj) {
		return true
	}
	if e.opts.Window > 0 && !change.ReportsObservedGeneration(obj) {
		e.hint.Do(func() {
			e.opts.Logger.Info("An object reports no observed generation, so it is not spread at start; if its kind never does, set Options.Settled",
				"type", fmt.Sprintf("%T", obj), "object", klog.KObj(obj))
		})
	}
	return false
}

// metadata reads the object of an event, and logs a value that is none.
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

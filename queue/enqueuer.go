package queue

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
	"github.com/ctrlsync/ctrlsync/internal/stopwatch"
	"github.com/ctrlsync/ctrlsync/queue/internal/change"
	"github.com/ctrlsync/ctrlsync/queue/internal/record"
	"github.com/ctrlsync/ctrlsync/queue/internal/spread"
)

// Adder is the part of a workqueue that an [Enqueuer] needs. It also calls
// Forget, NumRequeues and ShuttingDown on a queue that has them. A queue that has
// Done is taken to keep one delay for each key, as client-go's does, so the Enqueuer
// times its spreads itself and then calls AddAfter with no delay.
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

	// Settled says whether an object in the initial list can wait for its time in the
	// window. It is not asked about an object that is being deleted, which never waits.
	//
	// Nil means [DefaultSettled], under which Kubernetes' own kinds, and kinds that
	// report no observed generation, are not spread at start.
	Settled func(metav1.Object) bool

	// Changed says whether an update that keeps the generation needs a sync. What it
	// accepts is never paced. See [ChangedOutsideStatus] for one. Nil means that every
	// update does, those to the status alone under StatusPace.
	//
	// On a custom resource with no status subresource each write of the status raises
	// the generation. Changed is not asked about those, and turns their pace off.
	Changed func(old, new metav1.Object) bool

	// StatusPace limits how often changes to an object's status alone wake it. Zero
	// means 50 at once, and then one each 10 seconds. No such change is dropped:
	//
	//   - Most changes wake the key under this pace. If it is left zero, a healthy key
	//     has a Burst of 2,000, except on a custom resource with no status subresource.
	//   - If only times that were set, or the messages of conditions, have changed, a
	//     healthy key is under this pace too. Once the Burst is used up, each wait in a
	//     row is twice as long, up to 5 minutes, and lets two wake-ups through. The waits
	//     do not grow while someone else changes the status during them, nor for a key
	//     that rests between its writes for longer than a sync takes.
	//   - A failing key leaves such times and messages to its retry. It is woken within
	//     a second of its recovery, or after 5 minutes.
	//
	// A key is failing if the queue's NumRequeues says so or, on a [Queue], if
	// [Queue.NoteResult] did. If a time in the status drives your controller more often
	// than once an Interval, accept it with Changed.
	StatusPace Pace

	// Seed makes the delays repeatable, for tests. Zero means random.
	Seed uint64

	// Logger gets the events that cannot be handled, and one line on how many objects
	// were spread at start. Zero means klog.Background.
	Logger klog.Logger

	// Clock must be the queue's clock. Nil means the real clock. Timers use its
	// AfterFunc if it has one, and otherwise the real clock's.
	Clock clock.PassiveClock
}

// Enqueuer is the [cache.ResourceEventHandler] for a controller's primary kind,
// the one that its keys name. The package comment lists what it does with each
// event. It is safe for concurrent use, and has no goroutine to stop.
type Enqueuer[K comparable] struct {
	queue  target[K]
	key    func(cache.ObjectName) K
	opts   Options
	clock  stopwatch.Clock
	window *spread.Window[K]
	status *statusWaker[K]
	hint   sync.Once

	spreadAtStart atomic.Int64

	mu     sync.Mutex
	pacers []*pacer[K] // pacers only grows; it holds those of status and of Related.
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
	if opts.Logger.IsZero() {
		opts.Logger = klog.Background()
	}

	c := stopwatch.New(opts.Clock)
	e := &Enqueuer[K]{queue: targetOf(q, c), key: key, opts: opts, clock: c, window: spread.NewWindow[K](opts.Window, opts.Seed, c)}
	e.status = newStatusWaker(e, opts.StatusPace)
	return e, nil
}

// ByName is the key function for a queue of cache.ObjectName.
func ByName(name cache.ObjectName) cache.ObjectName { return name }

// Spread enqueues key at its time in the window, and returns the time until
// then. A key that is already waiting keeps its time.
func (e *Enqueuer[K]) Spread(key K) time.Duration { return e.spread(key, record.BySpread) }

func (e *Enqueuer[K]) spread(key K, reason record.Wake) time.Duration {
	delay := e.window.TimeLeft(key)
	e.queue.AddSpread(key, delay, reason)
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
		e.add(key, func() Cause { return CauseOf(nil, added).OfPrimary() })
	case added.GetDeletionTimestamp() != nil:
		e.add(key, initialListCause)
	case e.settled(added):
		e.spread(key, record.ByInitialList)
		e.countSpreadAtStart()
	case change.EditedSinceObserved(added):
		e.add(key, initialListCause)
	default:
		// Nothing shows that a user waits for it, so it must not hold up one who does.
		e.queue.AddSpread(key, 0, record.ByInitialList)
	}
}

func initialListCause() Cause { return Cause{reason: record.ByInitialList} }

func (e *Enqueuer[K]) add(key K, cause func() Cause) {
	e.queue.NoteLazyCause(key, cause)
	e.queue.Add(key)
}

// countSpreadAtStart leads to one log line. A handler is not told when the initial list
// ends, so that is taken to be when a second has brought no more.
func (e *Enqueuer[K]) countSpreadAtStart() {
	var logAfter func(counted int64)
	logAfter = func(counted int64) {
		e.clock.AfterFunc(time.Second, func() {
			if now := e.spreadAtStart.Load(); now > counted {
				logAfter(now)
			} else {
				e.opts.Logger.Info("Spreading the first syncs of settled objects", "objects", counted, "window", e.opts.Window)
			}
		})
	}
	if e.opts.Window > 0 && e.spreadAtStart.Add(1) == 1 {
		logAfter(1)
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
	if c.Kind != change.Replayed && c.Kind != change.Rejected && c.Kind != change.Nothing {
		e.queue.NoteLazyCause(key, func() Cause { return causeOfUpdate(old, updated, c.Diff).OfPrimary() })
	}
	switch c.Kind {
	case change.Replayed:
		e.spread(key, record.ByResync)
	case change.Replaced, change.StatusLost, change.Accepted, change.OutsideStatus:
		e.queue.Add(key)
	case change.Edited, change.StatusAndGeneration:
		e.onNewGeneration(key, c.Kind)
	case change.Status:
		e.status.statusChanged(key)
	case change.TimesAndMessages:
		e.status.timesChanged(key)
	case change.Rejected, change.Nothing:
	}
}

func (e *Enqueuer[K]) onNewGeneration(key K, kind change.Kind) {
	switch {
	case e.opts.SpreadUpdates:
		e.spread(key, record.ByAdd) // The event is its cause, and no resync.
	case kind == change.StatusAndGeneration && e.opts.Changed == nil:
		e.status.strict.wake(key)
	default:
		e.queue.Add(key)
	}
}

// OnDelete implements [cache.ResourceEventHandler].
func (e *Enqueuer[K]) OnDelete(obj any) {
	if name, ok := e.deletedName(obj); ok {
		key := e.key(name)
		e.startAfresh(key)
		e.add(key, func() Cause {
			deleted, _ := lastKnownState(obj)
			return CauseOf(deleted, nil).OfPrimary()
		})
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
	e.queue.ForgetFailures(key)
}

func (e *Enqueuer[K]) newPacer(pace Pace, longestWait time.Duration) *pacer[K] {
	p := &pacer[K]{pace: pace, longestWait: longestWait, clock: e.clock, queue: e.queue}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pacers = append(e.pacers, p)
	return p
}

func (e *Enqueuer[K]) settled(obj metav1.Object) bool {
	if e.opts.Settled != nil {
		return e.opts.Settled(obj)
	}
	if DefaultSettled(obj) {
		return true
	}
	if e.opts.Window > 0 && (change.IsBuiltIn(obj) || !change.ReportsObservedGeneration(obj)) {
		e.hint.Do(func() {
			e.opts.Logger.Info("An object is not spread at start, since it has no observed generation or that is Kubernetes' own; to spread such a kind, set Options.Settled",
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

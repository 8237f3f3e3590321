package informer

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/internal/indexheap"
	"github.com/ctrlsync/ctrlsync/internal/spacing"
)

const (
	// Replays that fall within one tick share a wake-up.
	replayTick = 20 * time.Millisecond

	// maxCatchUp is how far behind a handler may be and still catch up. Beyond
	// it the whole schedule slides, so that a stall is not followed by a burst.
	maxCatchUp = 100 * time.Millisecond
)

// replayer wraps one handler, and replays to it each object that it has seen,
// once a period. It never reads the store, which may be ahead of the handler.
type replayer struct {
	handler  cache.ResourceEventHandler
	period   time.Duration
	logger   klog.Logger
	stopping <-chan struct{} // the informer's
	running  *sync.WaitGroup // the informer's
	removed  chan struct{}
	wake     chan struct{} // signalled when the earliest due time changes

	// mutex is held across each call to the handler, and guards the fields below.
	// A channel serves waiters in order, so a real event waits for one replay at
	// most; and waiting on it, unlike on a sync.Mutex, lets testing/synctest's clock run.
	mutex   chan struct{}
	epoch   time.Time // due times count from here; zero until the first object
	spacing spacing.Even
	byName  map[cache.ObjectName]*seenObject
	byDue   indexheap.Heap[*seenObject]
}

type seenObject struct {
	indexheap.Position
	obj any
	due time.Duration
}

func (o *seenObject) Before(other *seenObject) bool { return o.due < other.due }

func newReplayer(handler cache.ResourceEventHandler, period time.Duration, logger klog.Logger, stopping <-chan struct{}, running *sync.WaitGroup) *replayer {
	return &replayer{
		handler: handler, period: period, logger: logger, stopping: stopping, running: running,
		removed: make(chan struct{}), wake: make(chan struct{}, 1), mutex: make(chan struct{}, 1),
		spacing: spacing.New(0), byName: map[cache.ObjectName]*seenObject{},
	}
}

func (r *replayer) lock()   { r.mutex <- struct{}{} }
func (r *replayer) unlock() { <-r.mutex }

func (r *replayer) OnAdd(obj any, isInInitialList bool) {
	r.lock()
	defer r.unlock()
	r.remember(obj)
	r.handler.OnAdd(obj, isInInitialList)
}

func (r *replayer) OnUpdate(oldObj, newObj any) {
	r.lock()
	defer r.unlock()
	r.remember(newObj)
	r.handler.OnUpdate(oldObj, newObj)
}

func (r *replayer) OnDelete(obj any) {
	r.lock()
	defer r.unlock()
	// The store has already made a key of this object, so there is no error.
	name, _ := cache.DeletionHandlingObjectToName(obj)
	if seen := r.byName[name]; seen != nil {
		r.byDue.Remove(seen)
		delete(r.byName, name)
	}
	r.handler.OnDelete(obj)
}

func (r *replayer) remember(obj any) {
	metadata, err := meta.Accessor(obj)
	if err != nil {
		return // the store would not have taken it
	}
	name := cache.MetaObjectToName(metadata)
	if seen := r.byName[name]; seen != nil {
		seen.obj = obj
		return
	}
	if r.epoch.IsZero() {
		r.epoch = time.Now()
		r.running.Go(r.run)
	}

	due := time.Since(r.epoch) + r.spacing.Next(r.period)
	seen := &seenObject{obj: obj, due: due.Truncate(replayTick) + replayTick}
	r.byName[name] = seen
	r.byDue.Push(seen)
	if r.byDue.First() == seen {
		select {
		case r.wake <- struct{}{}:
		default:
		}
	}
}

func (r *replayer) run() {
	timer := time.NewTimer(r.period)
	defer timer.Stop()
	for !r.ended() {
		pause := r.replayOne()
		if pause <= 0 {
			continue
		}
		timer.Reset(pause)
		select {
		case <-timer.C:
		case <-r.wake:
		case <-r.removed:
		case <-r.stopping:
		}
	}
}

func (r *replayer) ended() bool { return isClosed(r.removed) || isClosed(r.stopping) }

// replayOne replays the first object if it is due, and otherwise returns the
// time until it is.
func (r *replayer) replayOne() time.Duration {
	r.lock()
	defer r.unlock()
	if r.byDue.Len() == 0 || r.ended() {
		return r.period
	}
	first := r.byDue.First()
	late := time.Since(r.epoch) - first.due
	if late < 0 {
		return -late
	}
	if late > maxCatchUp {
		r.epoch = r.epoch.Add(late - maxCatchUp)
	}
	first.due += r.period
	r.byDue.Fix(first)

	defer utilruntime.HandleCrashWithLogger(r.logger) // as for a real event
	r.handler.OnUpdate(first.obj, first.obj)
	return 0
}

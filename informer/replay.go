package informer

import (
	"container/heap"
	"math/bits"
	"math/rand/v2"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const (
	// goldenStep is 2^64 divided by the golden ratio: steps of this size around
	// a circle stay evenly spaced however many are taken.
	goldenStep = 0x9E3779B97F4A7C15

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

	// turn is held across each call to the handler, and guards the fields below.
	// A channel serves waiters in order, so a real event waits for one replay at
	// most; and waiting on it, unlike on a mutex, lets testing/synctest's clock run.
	turn     chan struct{}
	epoch    time.Time // due times count from here; zero until the first object
	position uint64
	byName   map[cache.ObjectName]*seenObject
	byDue    schedule
}

type seenObject struct {
	obj   any
	due   time.Duration
	index int
}

func newReplayer(handler cache.ResourceEventHandler, period time.Duration, logger klog.Logger, stopping <-chan struct{}, running *sync.WaitGroup) *replayer {
	return &replayer{
		handler: handler, period: period, logger: logger, stopping: stopping, running: running,
		removed: make(chan struct{}), wake: make(chan struct{}, 1), turn: make(chan struct{}, 1),
		position: rand.Uint64(), byName: map[cache.ObjectName]*seenObject{},
	}
}

func (r *replayer) lock()   { r.turn <- struct{}{} }
func (r *replayer) unlock() { <-r.turn }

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
		heap.Remove(&r.byDue, seen.index)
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

	r.position += goldenStep
	phase, _ := bits.Mul64(r.position, uint64(r.period))
	due := time.Since(r.epoch) + time.Duration(phase)
	seen := &seenObject{obj: obj, due: due.Truncate(replayTick) + replayTick}
	r.byName[name] = seen
	heap.Push(&r.byDue, seen)
	if seen.index == 0 {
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
	if len(r.byDue) == 0 || r.ended() {
		return r.period
	}
	first := r.byDue[0]
	late := time.Since(r.epoch) - first.due
	if late < 0 {
		return -late
	}
	if late > maxCatchUp {
		r.epoch = r.epoch.Add(late - maxCatchUp)
	}
	first.due += r.period
	heap.Fix(&r.byDue, 0)

	defer utilruntime.HandleCrashWithLogger(r.logger) // as for a real event
	r.handler.OnUpdate(first.obj, first.obj)
	return 0
}

// schedule is a container/heap with the earliest due time first.
type schedule []*seenObject

func (s schedule) Len() int           { return len(s) }
func (s schedule) Less(i, j int) bool { return s[i].due < s[j].due }

func (s schedule) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (s *schedule) Push(x any) {
	seen := x.(*seenObject)
	seen.index = len(*s)
	*s = append(*s, seen)
}

func (s *schedule) Pop() any {
	n := len(*s) - 1
	last := (*s)[n]
	(*s)[n], *s = nil, (*s)[:n]
	return last
}

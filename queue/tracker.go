package queue

import (
	"cmp"
	"container/list"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/internal/indexheap"
	"github.com/ctrlsync/ctrlsync/internal/shrinkmap"
	"github.com/ctrlsync/ctrlsync/internal/stalewatch"
	"github.com/ctrlsync/ctrlsync/internal/stopwatch"
	"github.com/ctrlsync/ctrlsync/queue/internal/change"
	"github.com/ctrlsync/ctrlsync/queue/internal/record"
	"github.com/ctrlsync/ctrlsync/queue/internal/seen"
)

const (
	// trackerPoll is how often a tracker looks for progress that reaches no handler,
	// as bookmarks and some relists do. It polls only while writes are pending.
	trackerPoll = time.Second

	// silentAfter is how long a write may go unseen before its watch is suspected. A watch
	// that has gone silent is otherwise noticed only after minutes, when the key has run
	// with a stale cache.
	silentAfter = 15 * time.Second
)

// pendingWrite is a write that holds a key, because the cache does not show it yet.
type pendingWrite[K comparable] struct {
	seen.Write
	indexheap.Position
	tracker         *cacheTracker[K] // tracker is nil for the hold that a shutdown leaves.
	held            *entry[K]
	inName          *list.Element
	since, deadline time.Duration
	order           uint64 // order ranks the writes that have one deadline.
	brief           bool   // brief says that the cache may never show it, so a timeout is no fault.
}

func (w *pendingWrite[K]) Before(other *pendingWrite[K]) bool {
	return w.deadline < other.deadline || w.deadline == other.deadline && w.order < other.order
}

// cacheTracker watches one informer for the writes that hold keys.
//
// No event can slip between a look at the store and the noting of a write: both
// happen under mu, which the handler takes too, and an informer updates its
// store before it calls a handler. mu is taken before Queue.mu.
type cacheTracker[K comparable] struct {
	queue    *Queue[K]
	informer cache.SharedInformer
	store    cache.Store

	mu           sync.Mutex
	registration cache.ResourceEventHandlerRegistration // registration is nil once the handler is removed.
	progress     seen.Progress
	byDeadline   indexheap.Heap[*pendingWrite[K]]
	byName       shrinkmap.Map[string, *list.List] // Each list holds *pendingWrite, the lowest version first.
	writes       uint64
	polling      bool
	kind         seen.Kind
	wrongKinds   sets.Set[string] // wrongKinds holds those that have been logged.
	replaceWatch func()
}

var (
	_ stalewatch.Handler     = (*cacheTracker[string])(nil)
	_ stalewatch.KindHandler = (*cacheTracker[string])(nil)
)

func newCacheTracker[K comparable](q *Queue[K], inf cache.SharedInformer) (*cacheTracker[K], error) {
	t := &cacheTracker[K]{
		queue: q, informer: inf, store: inf.GetStore(),
		kind: seen.KindOfInformer(inf), wrongKinds: sets.Set[string]{}, replaceWatch: func() {},
	}
	registration, err := inf.AddEventHandlerWithResyncPeriod(t, 0)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.registration = registration
	return t, err
}

func (t *cacheTracker[K]) SetWatchReplacer(replace func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.replaceWatch = replace
}

func (t *cacheTracker[K]) SetKind(kind string, goType reflect.Type) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kind = seen.NewKind(kind, goType)
}

func (t *cacheTracker[K]) OnAdd(obj any, _ bool) { t.onEvent(obj, false) }
func (t *cacheTracker[K]) OnUpdate(_, obj any)   { t.onEvent(obj, false) }
func (t *cacheTracker[K]) OnDelete(obj any)      { t.onEvent(obj, true) }

// await holds key until the cache shows a write of obj.
func (t *cacheTracker[K]) await(key K, obj metav1.Object, write seen.Write, brief bool) {
	// These take the informer's lock, which must not be waited for under mu.
	stopped, received := t.informer.IsStopped(), seen.ParseVersion(t.informer.LastSyncResourceVersion())
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queue.noteWrite(key, record.ObjectOf(obj, t.kind.Name), write.Deletes())
	if write.Version == seen.NoVersion || stopped {
		return
	}
	t.progress.NoteReceived(received)
	w := &pendingWrite[K]{Write: write, tracker: t, brief: t.reportWrongKind(key, obj) || brief}
	if t.shows(w, t.progress.Passed(t.store)) {
		return
	}
	t.writes++
	w.since, w.order = t.queue.clock.Elapsed(), t.writes
	w.deadline = stopwatch.Later(w.since, t.queue.longestHold(w.brief))
	if !t.queue.hold(key, w) {
		return
	}
	t.add(w)
	if !t.polling {
		t.polling = true
		go t.poll()
	}
}

// reportWrongKind logs a write that was reported to the Writes of another kind.
func (t *cacheTracker[K]) reportWrongKind(key K, obj metav1.Object) (wrong bool) {
	if t.kind.MayInclude(obj) {
		return false
	}
	kind := change.KindOf(obj)
	if !t.wrongKinds.Has(kind) {
		t.wrongKinds.Insert(kind)
		t.queue.logger.Error(nil, "A write was reported to the Writes of another kind, so its key cannot wait for it; call Track for each kind",
			"key", key, "object", klog.KObj(obj), "writtenKind", kind, "trackedKind", t.kind.Name)
	}
	return true
}

func (t *cacheTracker[K]) add(w *pendingWrite[K]) {
	t.byDeadline.Push(w)
	writes := t.byName.Get(w.Name)
	if writes == nil {
		writes = list.New()
		t.byName.Set(w.Name, writes)
	}
	for earlier := writes.Back(); earlier != nil; earlier = earlier.Prev() {
		if w.Version.AtLeast(earlier.Value.(*pendingWrite[K]).Version) {
			w.inName = writes.InsertAfter(w, earlier)
			return
		}
	}
	w.inName = writes.PushFront(w)
}

func (t *cacheTracker[K]) onEvent(obj any, deletion bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.removeHandlerAfterShutdown()
	metadata, ok := lastKnownState(obj)
	if ok && t.kind.Name == "" {
		t.kind = seen.NewKind(change.KindOf(metadata), reflect.TypeOf(metadata))
	}
	_, fromRelist := obj.(cache.DeletedFinalStateUnknown)
	if t.progress.NoteEvent(seen.VersionOf(metadata), deletion && !fromRelist) {
		t.releaseAllShown()
	}
	if t.byDeadline.Len() == 0 {
		return
	}

	// The store has made a key of this object already, so there is no error.
	name, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(obj)
	writes, passed := t.byName.Get(name), t.progress.Passed(t.store)
	if writes == nil {
		return
	}
	// It stops at the first write that is still to come, so that many writes to one object
	// cost linear time.
	for next := writes.Front(); next != nil; {
		w := next.Value.(*pendingWrite[K])
		next = next.Next()
		w.NoteEvent(metadata, deletion)
		if t.shows(w, passed) {
			t.release(w)
		} else if !w.Reached() {
			return
		}
	}
}

// removeHandlerAfterShutdown keeps an informer from holding on to a queue that
// has ended. The queue cannot do it, because a list of its trackers would in
// turn keep the caches of informers that have ended.
func (t *cacheTracker[K]) removeHandlerAfterShutdown() {
	if registration := t.registration; registration != nil && t.queue.ShuttingDown() {
		t.registration = nil
		// An informer that is stopping holds its lock until its handlers return.
		go func() { _ = t.informer.RemoveEventHandler(registration) }() // It fails only for another informer's handler.
	}
}

func (t *cacheTracker[K]) shows(w *pendingWrite[K], passed seen.Version) bool {
	return w.Shown(t.cached(w.Name), passed)
}

// cached returns nil if the store has no such object.
func (t *cacheTracker[K]) cached(name string) metav1.Object {
	obj, _, _ := t.store.GetByKey(name) // An informer's store never fails.
	metadata, _ := metadataOf(obj)
	return metadata
}

func (t *cacheTracker[K]) release(w *pendingWrite[K]) {
	t.byDeadline.Remove(w)
	writes := t.byName.Get(w.Name)
	if writes.Remove(w.inName); writes.Len() == 0 {
		t.byName.Delete(w.Name)
	}
	t.queue.release(w)
}

func (t *cacheTracker[K]) releaseAllShown() {
	passed := t.progress.Passed(t.store)
	for _, w := range t.byDeadline.Items() {
		if t.shows(w, passed) {
			t.release(w)
		}
	}
}

// poll runs while writes are pending, and until the queue shuts down.
func (t *cacheTracker[K]) poll() {
	var nextLook time.Duration
	// The writes of one sync time out together, and one line is enough for them.
	logged := sets.Set[K]{}
	for !t.queue.ShuttingDown() {
		now := t.queue.clock.Elapsed()
		if now >= nextLook {
			t.look(nextLook == 0)
			nextLook = stopwatch.Later(now, trackerPoll)
			clear(logged)
		}
		deadline, pending := t.expire(now, logged)
		if !pending {
			return
		}
		t.queue.clock.SleepUntil(min(nextLook, deadline), nil, t.queue.stop)
	}
}

func (t *cacheTracker[K]) look(first bool) {
	// These take the informer's lock, which must not be waited for under mu.
	stopped, received := t.informer.IsStopped(), seen.ParseVersion(t.informer.LastSyncResourceVersion())
	t.mu.Lock()
	defer t.mu.Unlock()
	for stopped && t.byDeadline.Len() > 0 {
		t.release(t.byDeadline.First())
	}
	t.progress.NotePoll(received, first)
	t.releaseAllShown()
	now := t.queue.clock.Elapsed()
	if slices.ContainsFunc(t.byDeadline.Items(), func(w *pendingWrite[K]) bool { return now-w.since >= silentAfter }) {
		t.replaceWatch()
	}
}

// expire lets go of the writes whose time is up, and returns when the next is.
// If none is left it ends the polling.
func (t *cacheTracker[K]) expire(now time.Duration, logged sets.Set[K]) (next time.Duration, pending bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.byDeadline.Len() > 0 {
		w := t.byDeadline.First()
		if w.deadline > now {
			return w.deadline, true
		}
		if key := w.held.key; !w.brief && !logged.Has(key) {
			logged.Insert(key)
			t.logTimeout(w)
			t.queue.cacheTimeouts.Add(1)
		}
		t.release(w)
	}
	t.polling = false
	return 0, false
}

func (t *cacheTracker[K]) logTimeout(w *pendingWrite[K]) {
	t.queue.logger.Error(nil, "A cache has not shown a write in time, so its key runs anyway; either the watch is down or it leaves the object out",
		"key", w.held.key, "object", w.Name, "deleted", w.Deletes(), "writtenVersion", string(w.Version),
		"cachedVersion", string(seen.VersionOf(t.cached(w.Name))), "cacheHasPassed", string(t.progress.Passed(t.store)), "timeout", t.queue.cacheTimeout)
}

// describe says what the cache must show for w to end.
func (t *cacheTracker[K]) describe(w *pendingWrite[K]) string {
	received := t.informer.LastSyncResourceVersion()
	t.mu.Lock()
	defer t.mu.Unlock()
	cacheName := strings.TrimSpace(t.kind.Name + " cache")
	if w.Deletes() {
		return fmt.Sprintf("the %s shows the deletion of %s (it has reached version %s)", cacheName, w.Name, cmp.Or(received, "none"))
	}
	return fmt.Sprintf("the %s shows %s at version %s (it has reached %s)", cacheName, w.Name, w.Version, cmp.Or(received, "none"))
}

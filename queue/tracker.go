package queue

import (
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/internal/indexheap"
	"github.com/ctrlsync/ctrlsync/internal/shrinkmap"
	"github.com/ctrlsync/ctrlsync/internal/stopwatch"
	"github.com/ctrlsync/ctrlsync/queue/internal/seen"
)

// trackerPoll is how often a tracker looks for progress that reaches no handler,
// as bookmarks and some relists do. It polls only while writes are pending.
const trackerPoll = time.Second

// pendingWrite is a write that holds a key, because the cache does not show it yet.
type pendingWrite[K comparable] struct {
	seen.Write
	indexheap.Position
	held     *entry[K]
	deadline time.Duration
	order    uint64 // order ranks the writes that have one deadline.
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
	byName       shrinkmap.Map[string, []*pendingWrite[K]]
	writes       uint64
	polling      bool
}

func newCacheTracker[K comparable](q *Queue[K], inf cache.SharedInformer) (*cacheTracker[K], error) {
	t := &cacheTracker[K]{queue: q, informer: inf, store: inf.GetStore()}
	registration, err := inf.AddEventHandlerWithResyncPeriod(t, 0)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.registration = registration
	return t, err
}

func (t *cacheTracker[K]) OnAdd(obj any, _ bool) { t.onEvent(obj, false) }
func (t *cacheTracker[K]) OnUpdate(_, obj any)   { t.onEvent(obj, false) }

func (t *cacheTracker[K]) OnDelete(obj any) {
	_, fromRelist := obj.(cache.DeletedFinalStateUnknown)
	t.onEvent(obj, !fromRelist)
}

// await holds key until the cache shows the write.
func (t *cacheTracker[K]) await(key K, write seen.Write) {
	if write.Version == seen.NoVersion || t.informer.IsStopped() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	w := &pendingWrite[K]{Write: write}
	if t.shows(w, t.progress.Passed(t.store)) {
		return
	}
	if w.held = t.queue.hold(key); w.held == nil {
		return
	}
	t.writes++
	w.deadline, w.order = t.queue.clock.In(t.queue.cacheTimeout), t.writes
	t.byDeadline.Push(w)
	t.byName.Set(w.Name, append(t.byName.Get(w.Name), w))
	if !t.polling {
		t.polling = true
		go t.poll()
	}
}

// onEvent is told whether the event can only have come from a watch.
func (t *cacheTracker[K]) onEvent(obj any, watched bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.removeHandlerAfterShutdown()
	metadata, _ := lastKnownState(obj)
	at := seen.VersionOf(metadata)
	if t.progress.NoteEvent(at, watched) {
		t.releaseAllShown()
	}
	if t.byDeadline.Len() == 0 {
		return
	}

	// The store has made a key of this object already, so there is no error.
	name, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(obj)
	passed := t.progress.Passed(t.store)
	for _, w := range slices.Clone(t.byName.Get(name)) {
		w.NoteEvent(at)
		if t.shows(w, passed) {
			t.release(w)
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
	if others := slices.DeleteFunc(t.byName.Get(w.Name), func(other *pendingWrite[K]) bool { return other == w }); len(others) > 0 {
		t.byName.Set(w.Name, others)
	} else {
		t.byName.Delete(w.Name)
	}
	t.queue.release(w.held)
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
		if key := w.held.key; !logged.Has(key) {
			logged.Insert(key)
			t.logTimeout(w)
		}
		t.release(w)
	}
	t.polling = false
	return 0, false
}

func (t *cacheTracker[K]) logTimeout(w *pendingWrite[K]) {
	klog.Background().Error(nil, "A cache has not shown a write in time, so its key runs anyway; either the watch is down or it leaves the object out",
		"key", w.held.key, "object", w.Name, "deleted", w.Deletes(), "writtenVersion", string(w.Version),
		"cachedVersion", string(seen.VersionOf(t.cached(w.Name))), "cacheHasPassed", string(t.progress.Passed(t.store)), "timeout", t.queue.cacheTimeout)
}

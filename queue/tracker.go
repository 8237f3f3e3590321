package queue

import (
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// trackerPoll is how often a tracker looks for progress that reaches no handler,
// as bookmarks and some relists do. It polls only while writes are pending.
const trackerPoll = time.Second

// outcome is what a write did to its object, and so what the cache must show.
type outcome uint8

const (
	stored outcome = iota
	deleted
	// When an update removes the last finalizer, the server deletes the object
	// and answers with the version that it had before. That version alone would
	// pass for seen while the cache still shows the finalizer.
	finalizersRemoved
)

// pendingWrite is a write that the cache does not show yet.
type pendingWrite[K comparable] struct {
	held     *entry[K]
	name     string // name is the object's key in the store.
	uid      types.UID
	version  version
	outcome  outcome
	reached  bool // reached says that the cache has been at version or later.
	deadline time.Duration
	node     listNode[*pendingWrite[K]]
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
	progress     cacheProgress
	byAge        list[*pendingWrite[K]]
	byName       shrinkingMap[string, []*pendingWrite[K]]
	polling      bool
}

func newCacheTracker[K comparable](q *Queue[K], inf cache.SharedInformer) (*cacheTracker[K], error) {
	t := &cacheTracker[K]{queue: q, informer: inf, store: inf.GetStore()}
	registration, err := inf.AddEventHandlerWithResyncPeriod(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { t.onEvent(obj, false) },
		UpdateFunc: func(_, obj any) { t.onEvent(obj, false) },
		DeleteFunc: func(obj any) {
			_, fromRelist := obj.(cache.DeletedFinalStateUnknown)
			t.onEvent(obj, !fromRelist)
		},
	}, 0)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.registration = registration
	return t, err
}

// await holds key until the cache shows what a write did to obj.
func (t *cacheTracker[K]) await(key K, obj metav1.Object, did outcome) {
	w := &pendingWrite[K]{
		name: cache.MetaObjectToName(obj).String(), uid: obj.GetUID(),
		version: parseVersion(obj.GetResourceVersion()), outcome: did,
	}
	if w.version == noVersion || t.informer.IsStopped() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isSeen(w, t.progress.passed(t.store)) {
		return
	}
	if w.held = t.queue.hold(key); w.held == nil {
		return
	}
	w.deadline, w.node.value = t.queue.clock.after(t.queue.cacheTimeout), w
	t.byAge.pushBack(&w.node)
	t.byName.set(w.name, append(t.byName.get(w.name), w))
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
	at := noVersion
	if metadata, ok := lastKnownState(obj); ok {
		at = parseVersion(metadata.GetResourceVersion())
	}
	if t.progress.noteEvent(at, watched) {
		t.releaseAllSeen()
	}
	if t.byAge.empty() {
		return
	}

	// The store has made a key of this object already, so there is no error.
	name, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(obj)
	passed := t.progress.passed(t.store)
	for _, w := range slices.Clone(t.byName.get(name)) {
		// The store may have moved on, and even lost the object, since this event.
		w.reached = w.reached || at.atLeast(w.version)
		if t.isSeen(w, passed) {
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

// isSeen must be given a version that the cache had passed before the call.
func (t *cacheTracker[K]) isSeen(w *pendingWrite[K], passed version) bool {
	cached, exists := t.cached(w.name)
	w.reached = w.reached || passed.atLeast(w.version) || exists && parseVersion(cached.GetResourceVersion()).atLeast(w.version)
	if !w.reached || !exists || cached.GetUID() != w.uid {
		return w.reached
	}
	switch w.outcome {
	case deleted:
		return cached.GetDeletionTimestamp() != nil
	case finalizersRemoved:
		return len(cached.GetFinalizers()) == 0
	case stored:
	}
	return true
}

func (t *cacheTracker[K]) cached(name string) (metav1.Object, bool) {
	obj, _, _ := t.store.GetByKey(name) // An informer's store never fails.
	return metadataOf(obj)
}

func (t *cacheTracker[K]) release(w *pendingWrite[K]) {
	t.byAge.remove(&w.node)
	if others := slices.DeleteFunc(t.byName.get(w.name), func(other *pendingWrite[K]) bool { return other == w }); len(others) > 0 {
		t.byName.set(w.name, others)
	} else {
		t.byName.delete(w.name)
	}
	t.queue.release(w.held)
}

func (t *cacheTracker[K]) releaseAllSeen() {
	passed := t.progress.passed(t.store)
	for w := range t.byAge.all() {
		if t.isSeen(w, passed) {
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
		now := t.queue.clock.now()
		if now >= nextLook {
			t.look(nextLook == 0)
			nextLook = later(now, trackerPoll)
			clear(logged)
		}
		deadline, pending := t.expire(now, logged)
		if !pending {
			return
		}
		t.queue.clock.sleepUntil(min(nextLook, deadline), nil, t.queue.stop)
	}
}

func (t *cacheTracker[K]) look(first bool) {
	// These take the informer's lock, which must not be waited for under mu.
	stopped, received := t.informer.IsStopped(), parseVersion(t.informer.LastSyncResourceVersion())
	t.mu.Lock()
	defer t.mu.Unlock()
	for stopped && !t.byAge.empty() {
		t.release(t.byAge.first())
	}
	t.progress.notePoll(received, first)
	t.releaseAllSeen()
}

// expire lets go of the writes whose time is up, and returns when the next is.
// If none is left it ends the polling.
func (t *cacheTracker[K]) expire(now time.Duration, logged sets.Set[K]) (next time.Duration, pending bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for w := range t.byAge.all() {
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
	var cachedVersion string
	if cached, ok := t.cached(w.name); ok {
		cachedVersion = cached.GetResourceVersion()
	}
	klog.Background().Error(nil, "A cache has not shown a write in time, so its key runs anyway; either the watch is down or it leaves the object out",
		"key", w.held.key, "object", w.name, "deleted", w.outcome != stored, "writtenVersion", string(w.version),
		"cachedVersion", cachedVersion, "cacheHasPassed", string(t.progress.passed(t.store)), "timeout", t.queue.cacheTimeout)
}

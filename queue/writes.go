package queue

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
	"github.com/ctrlsync/ctrlsync/queue/internal/seen"
)

// briefHold is how long a key is held for a write that the cache may never show, such as
// one that may not have been stored. It is a guess at the lag.
const briefHold = 5 * time.Second

// Writes holds keys in a [Queue] until one informer's cache shows what their
// syncs have written. [Queue.Track] makes one. It is safe for concurrent use.
// A nil *Writes does nothing, so a test can call a sync without a queue.
//
// Do not report a dry run of a deletion, or a write that the informer will never
// show because it is outside its namespace or selector. The key could then wait
// for [Config.CacheTimeout]. Where you cannot tell, use [Writes.Briefly]. An object
// of another kind is logged, and holds its key for five seconds at most.
type Writes[K comparable] struct {
	queue   *Queue[K]
	tracker *cacheTracker[K]
	brief   bool
}

// Track lets syncs read their own writes from the cache of inf. Call it once for
// each kind that syncs write and read back, and report each write:
//
//	pod, err := kube.CoreV1().Pods(ns).Create(ctx, want, metav1.CreateOptions{})
//	podWrites.Wrote(key, pod, err)
//
// Get then does not hand out the key until every tracked cache shows its writes.
// No worker waits and no sync is dropped: the key keeps its backoff and its lane,
// and other keys go on. Edits and deletions of a held key wait too. A write alone
// enqueues nothing.
//
// After 15 seconds an informer of an informer.Factory replaces its watch, in case that
// has gone silent. After [Config.CacheTimeout] the key runs anyway, and that is logged.
// A stopped informer holds nothing, and a shutdown does not wait for a held key.
func (q *Queue[K]) Track(inf cache.SharedInformer) (*Writes[K], error) {
	if nilcheck.IsNil(inf) {
		return nil, errors.New("queue: Track: the informer is nil")
	}
	tracker, err := newCacheTracker(q, inf)
	if err != nil {
		return nil, fmt.Errorf("queue: Track: %w", err)
	}
	return &Writes[K]{queue: q, tracker: tracker}, nil
}

// Briefly returns a Writes for the same cache whose holds end after five seconds at
// most, with no log line. It is for writes that the cache may never show.
func (w *Writes[K]) Briefly() *Writes[K] {
	if w == nil {
		return nil
	}
	return &Writes[K]{queue: w.queue, tracker: w.tracker, brief: true}
}

// Wrote reports what Create, Update, UpdateStatus, Patch or Apply returned in the
// sync of key. Call it before that sync's Done.
//
// The key is held until the cache has obj at its resourceVersion or later, or
// has passed that version. An object without a decimal version, as a plain fake
// returns, holds nothing.
//
// A write that was refused holds nothing either. After an error that leaves the
// outcome open, such as a timeout, a lost connection or a 5xx, the key is held
// for five seconds; only a fixed name rules out a duplicate then.
func (w *Writes[K]) Wrote(key K, obj metav1.Object, err error) {
	switch {
	case w == nil:
	case err != nil:
		w.failed(key, err)
	case !nilcheck.IsNil(obj):
		w.tracker.await(key, obj, seen.Stored(obj), w.brief)
	}
}

// Deleted reports the object that the sync of key deleted, and Delete's error.
// NotFound counts as deleted, and other errors as in [Writes.Wrote].
//
// The key is held until the cache has reached the resourceVersion of obj, and
// lacks its UID or shows it as being deleted.
func (w *Writes[K]) Deleted(key K, obj metav1.Object, err error) {
	switch {
	case w == nil:
	case err != nil && !apierrors.IsNotFound(err):
		w.failed(key, err)
	case !nilcheck.IsNil(obj):
		w.tracker.await(key, obj, seen.Deleted(obj), w.brief)
	}
}

func (w *Writes[K]) failed(key K, err error) {
	if !mayHaveBeenStored(err) || w.tracker.informer.IsStopped() {
		return
	}
	q := w.queue
	q.change(key, func(e *entry[K]) {
		q.dropTimer(e, openWriteTimer)
		q.setTimer(e, openWriteTimer, q.clock.In(q.longestHold(true)), wakeUp{})
	})
}

// mayHaveBeenStored reports whether err leaves the outcome of a write open.
func mayHaveBeenStored(err error) bool {
	var answer apierrors.APIStatus
	if errors.As(err, &answer) && !nilcheck.IsNil(answer) {
		code := answer.Status().Code
		return code >= http.StatusInternalServerError || code == http.StatusRequestTimeout
	}
	return !utilnet.IsConnectionRefused(err)
}

func (q *Queue[K]) longestHold(brief bool) time.Duration {
	if brief {
		return min(briefHold, q.cacheTimeout)
	}
	return q.cacheTimeout
}

// hold keeps key from being handed out until release is called, unless the queue is shut down.
func (q *Queue[K]) hold(key K, w *pendingWrite[K]) (accepted bool) {
	return q.change(key, func(e *entry[K]) { e.addHold(w) })
}

func (e *entry[K]) addHold(w *pendingWrite[K]) {
	if e.holds == nil {
		e.holds = sets.Set[*pendingWrite[K]]{}
	}
	e.holds.Insert(w)
	w.held = e
}

func (q *Queue[K]) release(w *pendingWrite[K]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w.held.holds.Delete(w)
	q.place(w.held)
}

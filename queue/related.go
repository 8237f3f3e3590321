package queue

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/queue/internal/change"
	"github.com/ctrlsync/ctrlsync/queue/internal/record"
)

// RelatedOptions configures [Enqueuer.Related].
type RelatedOptions struct {
	_ struct{}

	// Changed says whether an update matters to the primary objects. It is not
	// asked about a replay, a new UID, the start of a deletion, or an observed
	// generation that went back. Nil means that every update matters.
	Changed func(old, new metav1.Object) bool

	// Resync spreads the primary objects on this kind's resyncs and relists too. Without
	// it they are spread only if a replayed object differs from the cached one.
	Resync bool

	// Pace limits how often this kind's creations, updates and deletions wake each
	// primary object. An edit of that object never waits, and resets the pace.
	// Zero means no limit.
	Pace Pace
}

// Related returns the handler for a kind that the primary objects depend on,
// such as their children. It enqueues the names that to returns, for both sides
// of an update. It panics if to is nil or opts is invalid.
func (e *Enqueuer[K]) Related(to MapFunc, opts RelatedOptions) cache.ResourceEventHandler {
	if to == nil {
		panic("queue: Related: the MapFunc is nil")
	}
	if err := opts.Pace.validate("RelatedOptions.Pace"); err != nil {
		panic(err.Error())
	}
	r := &relatedHandler[K]{enqueuer: e, to: to, opts: opts, wake: e.queue.Add}
	r.retries = newMapRetries(r)
	if opts.Pace != (Pace{}) {
		r.wake = e.newPacer(opts.Pace, 0).wake
	}
	return r
}

type relatedHandler[K comparable] struct {
	enqueuer *Enqueuer[K]
	to       MapFunc
	opts     RelatedOptions
	wake     func(K) // wake is the queue's Add, under the pace if there is one.
	retries  *mapRetries[K]
}

// relatedWake is how one event wakes the keys that depend on its object.
type relatedWake struct {
	wakeUp
	cause func() Cause // cause is set in the urgent lane.
}

func spreadFor(reason record.Wake) relatedWake {
	return relatedWake{wakeUp: wakeUp{background, reason}}
}

// wakeNowFor compares the objects once at most, and only if a key is woken.
func wakeNowFor(old, updated metav1.Object) relatedWake {
	return relatedWake{wakeUp{lane: urgent}, sync.OnceValue(func() Cause { return CauseOf(old, updated) })}
}

func (r *relatedHandler[K]) OnAdd(obj any, isInInitialList bool) {
	added, ok := r.enqueuer.metadata(obj)
	switch {
	case !ok:
	case isInInitialList:
		r.handle(spreadFor(record.ByInitialList), added)
	default:
		r.handle(wakeNowFor(nil, added), added)
	}
}

func (r *relatedHandler[K]) OnUpdate(oldObj, newObj any) {
	updated, ok := r.enqueuer.metadata(newObj)
	if !ok {
		return
	}
	old, ok := r.enqueuer.metadata(oldObj)
	switch {
	case !ok:
		r.handle(wakeNowFor(nil, nil), updated)
	case change.IsReplay(old, updated):
		// After a restore from backup, a version that was used before can have new content.
		if change.HasNewContent(old, updated) {
			r.handle(spreadFor(record.ByResync), old, updated)
		} else if r.opts.Resync {
			r.handle(spreadFor(record.ByResync), updated)
		}
	case r.opts.Changed == nil, change.ReplacedOrDeleted(old, updated), change.LostStatus(old, updated), r.opts.Changed(old, updated):
		r.handle(wakeNowFor(old, updated), old, updated)
	}
}

func (r *relatedHandler[K]) OnDelete(obj any) {
	deleted, ok := lastKnownState(obj)
	if !ok {
		name, ok := r.enqueuer.deletedName(obj)
		if !ok {
			return
		}
		deleted = &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}}
	}
	r.handle(wakeNowFor(deleted, nil), deleted)
}

// handle enqueues what depends on the versions of one object in one event.
func (r *relatedHandler[K]) handle(how relatedWake, versions ...metav1.Object) {
	r.retries.gate.enterHandler()
	defer r.retries.gate.leaveHandler()
	enqueued := sets.Set[cache.ObjectName]{}
	for _, obj := range versions {
		if err := r.enqueueDependents(obj, how, enqueued); err != nil {
			r.retries.add(obj, how, enqueued, err)
		}
	}
}

// enqueueDependents passes over the names in enqueued, and adds the others to
// it: a second Add could land during the first one's sync and cause another.
func (r *relatedHandler[K]) enqueueDependents(obj metav1.Object, how relatedWake, enqueued sets.Set[cache.ObjectName]) error {
	names, err := r.to(obj)
	for _, name := range names {
		if enqueued.Has(name) {
			continue
		}
		enqueued.Insert(name)
		if key := r.enqueuer.key(name); how.lane == urgent {
			r.enqueuer.queue.NoteLazyCause(key, how.cause)
			r.wake(key)
		} else {
			r.enqueuer.spread(key, how.reason)
		}
	}
	return err
}

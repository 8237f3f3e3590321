package crsync

import (
	"context"
	"errors"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/crsync/internal/apiwrite"
	"github.com/ctrlsync/ctrlsync/queue"
)

// errNoVersion makes the queue hold a key as it does for any write whose outcome
// is open: for a few seconds.
var errNoVersion = errors.New("the reply has no version to wait for")

// reconcileWrites is what one reconcile has written. Its context carries it to
// writeTransport.
type reconcileWrites struct {
	queue *requestQueue
	key   reconcile.Request

	mu    sync.Mutex
	ended bool
	// expected is what informers will have once they show this reconcile's writes.
	// A nil value says that the object will not be there.
	expected map[cachedName]metav1.Object
}

type cachedName struct {
	informer *managedInformer
	name     cache.ObjectName
}

type reconcileWritesKey struct{}

func newReconcileWrites(q *requestQueue, key reconcile.Request) *reconcileWrites {
	return &reconcileWrites{queue: q, key: key}
}

func (r *reconcileWrites) into(ctx context.Context) context.Context {
	return context.WithValue(ctx, reconcileWritesKey{}, r)
}

// reconcileWritesFrom returns nil outside a reconcile. That includes a goroutine
// which has kept the context, since its writes could hold the key without end.
func reconcileWritesFrom(ctx context.Context) *reconcileWrites {
	r, ok := ctx.Value(reconcileWritesKey{}).(*reconcileWrites)
	if !ok {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return nil
	}
	return r
}

func (r *reconcileWrites) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended, r.expected = true, nil
}

// known returns the object as the informer has it or is about to, or else nil.
func (r *reconcileWrites) known(inf *managedInformer, name cache.ObjectName) metav1.Object {
	r.mu.Lock()
	obj, written := r.expected[cachedName{inf, name}]
	r.mu.Unlock()
	if written {
		return obj
	}
	return inf.cached(name)
}

func (r *reconcileWrites) expect(inf *managedInformer, obj metav1.Object, present bool) {
	var identity metav1.Object
	if present {
		identity = &metav1.ObjectMeta{Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(), ResourceVersion: obj.GetResourceVersion()}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.expected == nil {
		r.expected = map[cachedName]metav1.Object{}
	}
	r.expected[cachedName{inf, cache.MetaObjectToName(obj)}] = identity
}

// write is one request of a reconcile.
type write struct {
	*reconcileWrites
	request apiwrite.Request

	// before is what each informer knew of the target when the request was sent. By
	// the time of the reply, it may have a new object of that name.
	before map[*managedInformer]metav1.Object
}

func (r *reconcileWrites) begin(request apiwrite.Request, informers []*managedInformer) *write {
	w := &write{reconcileWrites: r, request: request, before: map[*managedInformer]metav1.Object{}}
	for _, inf := range informers {
		// The queue must be watching by the time that the write's event can come.
		inf.writesOf(r.queue.Queue)
		if request.Name != "" {
			w.before[inf] = r.known(inf, cache.NewObjectName(request.Namespace, request.Name))
		}
	}
	return w
}

// hold holds the key until inf shows the write, if it will.
func (w *write) hold(inf *managedInformer, reply apiwrite.Reply) {
	holds, before := inf.writesOf(w.queue.Queue), w.before[inf]
	if holds == nil {
		return
	}
	if reply.Outcome == apiwrite.PerhapsGone || inf.isRefused() || !inf.isUsedBy(w.queue) {
		holds = holds.Briefly()
	}
	switch reply.Outcome {
	case apiwrite.Failed:
		holds.Wrote(w.key, nil, reply.Err)
	case apiwrite.Bound:
		if before != nil {
			holds.Wrote(w.key, nil, errNoVersion)
		}
	case apiwrite.Gone, apiwrite.PerhapsGone:
		if before != nil {
			holds.Deleted(w.key, before, nil)
			w.expect(inf, before, false)
		}
	case apiwrite.Written:
		for _, obj := range reply.Objects {
			w.holdForObject(inf, holds, obj, reply.Detail)
		}
	}
}

// knownBefore returns obj as inf knew it before the write, or else nil.
func (w *write) knownBefore(inf *managedInformer, obj metav1.Object) metav1.Object {
	if !w.request.Deletes || w.request.Name != "" {
		return w.before[inf]
	}
	// Only the reply tells which objects of a collection were deleted.
	if known := w.known(inf, cache.MetaObjectToName(obj)); known != nil && known.GetUID() == obj.GetUID() {
		return known
	}
	return nil
}

// holdForObject is for a reply that has the object's version.
func (w *write) holdForObject(inf *managedInformer, holds *queue.Writes[reconcile.Request], obj *unstructured.Unstructured, detail apiwrite.Detail) {
	membership, before := inf.scope.Load().membershipOf(obj, detail), w.knownBefore(inf, obj)
	if membership <= perhapsStillInside && before == nil {
		return
	}
	w.expect(inf, obj, membership != outside)
	if membership == outside {
		// The object may have left before this write, whose version the informer then
		// never sees. Either way the cache will drop it.
		holds.Deleted(w.key, before, nil)
		// That hold ends at once if the cache shows the object as being deleted.
		if w.request.Deletes || obj.GetDeletionTimestamp() == nil {
			return
		}
	}
	if membership != inside {
		holds = holds.Briefly()
	}
	if w.request.Deletes {
		holds.Deleted(w.key, obj, nil)
	} else {
		holds.Wrote(w.key, obj, nil)
	}
}

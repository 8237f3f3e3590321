package crsync

import (
	"context"
	"errors"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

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
	target  apiPath
	deletes bool

	// before is what each informer knew of the target when the request was sent. By
	// the time of the reply, it may have a new object of that name.
	before map[*managedInformer]metav1.Object
}

func (r *reconcileWrites) begin(target apiPath, deletes bool, informers []*managedInformer) *write {
	w := &write{reconcileWrites: r, target: target, deletes: deletes, before: map[*managedInformer]metav1.Object{}}
	for _, inf := range informers {
		// The queue must be watching by the time that the write's event can come.
		inf.writesOf(r.queue.Queue)
		if target.name != "" {
			w.before[inf] = r.known(inf, cache.NewObjectName(target.namespace, target.name))
		}
	}
	return w
}

// finish holds the key for each informer that will show the write.
func (w *write) finish(informers []*managedInformer, reply *unstructured.Unstructured, err error) {
	for _, inf := range informers {
		holds := inf.writesOf(w.queue.Queue)
		if holds == nil {
			continue
		}
		if inf.isRefused() || !inf.isUsedBy(w.queue) {
			holds = holds.Briefly()
		}
		switch {
		case w.deletes && (apierrors.IsNotFound(err) || err == nil && reply.GetKind() == "Status"):
			// There is no version in the reply. Whatever had that name before is gone,
			// unless the 404 is about something else, such as a version that is not served.
			if err != nil && !namesObject(err, w.target.name) {
				holds = holds.Briefly()
			}
			if before := w.before[inf]; before != nil {
				holds.Deleted(w.key, before, nil)
				w.expect(inf, before, false)
			}
		case err != nil:
			holds.Wrote(w.key, nil, err)
		case w.deletes && w.target.name == "":
			_ = reply.EachListItem(func(item runtime.Object) error { // It fails only if nothing was deleted.
				w.holdForListed(inf, holds, item.(*unstructured.Unstructured), detailOf(reply))
				return nil
			})
		case w.target.subresource == "binding":
			if w.before[inf] != nil {
				holds.Wrote(w.key, nil, errNoVersion)
			}
		case reply.GetResourceVersion() != "":
			w.holdForObject(inf, holds, reply, detailOf(reply), w.before[inf])
		}
	}
}

func namesObject(err error, name string) bool {
	var refusal *apierrors.StatusError
	return errors.As(err, &refusal) && refusal.ErrStatus.Details != nil && refusal.ErrStatus.Details.Name == name
}

// holdForListed is for one of the objects that DeleteAllOf has deleted.
func (w *write) holdForListed(inf *managedInformer, holds *queue.Writes[reconcile.Request], obj *unstructured.Unstructured, detail replyDetail) {
	before := w.known(inf, cache.MetaObjectToName(obj))
	if before != nil && before.GetUID() != obj.GetUID() {
		before = nil
	}
	w.holdForObject(inf, holds, obj, detail, before)
}

// holdForObject is for a reply that has the object's version.
func (w *write) holdForObject(inf *managedInformer, holds *queue.Writes[reconcile.Request], obj *unstructured.Unstructured, detail replyDetail, before metav1.Object) {
	membership := inf.scope.Load().membershipOf(obj, detail)
	if membership <= perhapsStillInside && before == nil {
		return
	}
	w.expect(inf, obj, membership != outside)
	if membership == outside {
		// The object may have left before this write, whose version the informer then
		// never sees. Either way the cache will drop it.
		holds.Deleted(w.key, before, nil)
		// That hold ends at once if the cache shows the object as being deleted.
		if w.deletes || obj.GetDeletionTimestamp() == nil {
			return
		}
	}
	if membership != inside {
		holds = holds.Briefly()
	}
	if w.deletes {
		holds.Deleted(w.key, obj, nil)
	} else {
		holds.Wrote(w.key, obj, nil)
	}
}

func detailOf(reply *unstructured.Unstructured) replyDetail {
	switch reply.GetAPIVersion() + " " + reply.GetKind() {
	case "autoscaling/v1 Scale":
		return identityOnly
	case "meta.k8s.io/v1 PartialObjectMetadata", "meta.k8s.io/v1 PartialObjectMetadataList":
		return metadataOnly
	}
	return wholeObject
}

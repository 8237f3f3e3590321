package queue

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// MapFunc returns the names of the owned objects that depend on an object of
// another kind. An error is logged, and any names beside it are still enqueued.
//
// When a deletion was missed and the object is lost, the argument is a
// *metav1.PartialObjectMetadata with only a name and a namespace, so check any
// type assertion.
type MapFunc func(metav1.Object) ([]cache.ObjectName, error)

// RelatedOptions configures [Enqueuer.Related].
type RelatedOptions struct {
	_ struct{}

	// Changed says whether an update matters to the owned objects. It is not
	// asked about a replay, a new UID, the start of a deletion, or an observed
	// generation that went back. Nil means that every update matters.
	Changed func(old, new metav1.Object) bool

	// Resync spreads the owned objects on this kind's resyncs and relists too.
	Resync bool
}

// Related returns the handler for a kind that the owned objects depend on. It
// enqueues the names that to returns, for both sides of an update. It panics if
// to is nil.
func (e *Enqueuer[K]) Related(to MapFunc, opts RelatedOptions) cache.ResourceEventHandler {
	if to == nil {
		panic("queue: Related: the MapFunc is nil")
	}
	return &related[K]{enqueuer: e, to: to, opts: opts}
}

type related[K comparable] struct {
	enqueuer *Enqueuer[K]
	to       MapFunc
	opts     RelatedOptions
}

func (r *related[K]) OnAdd(obj any, isInInitialList bool) {
	when := atOnce
	if isInInitialList {
		when = inTurn
	}
	if added, ok := r.enqueuer.metadata(obj); ok {
		r.enqueue(when, added)
	}
}

func (r *related[K]) OnUpdate(oldObj, newObj any) {
	updated, ok := r.enqueuer.metadata(newObj)
	if !ok {
		return
	}
	old, ok := r.enqueuer.metadata(oldObj)
	switch {
	case !ok:
		r.enqueue(atOnce, updated)
	case isReplay(old, updated):
		if r.opts.Resync {
			r.enqueue(inTurn, updated)
		}
	case r.opts.Changed == nil, r.enqueuer.fields.cannotWait(old, updated), r.opts.Changed(old, updated):
		r.enqueue(atOnce, old, updated)
	}
}

func (r *related[K]) OnDelete(obj any) {
	last := obj
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		last = tombstone.Obj
	}
	if deleted, ok := metadataOf(last); ok {
		r.enqueue(atOnce, deleted)
	} else if name, ok := r.enqueuer.deletedName(obj); ok {
		r.enqueue(atOnce, &metav1.PartialObjectMetadata{
			ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name},
		})
	}
}

// enqueue adds each name once: a second Add could land during the first one's
// sync and cause another.
func (r *related[K]) enqueue(when urgency, objects ...metav1.Object) {
	seen := sets.Set[cache.ObjectName]{}
	for _, obj := range objects {
		names, err := r.to(obj)
		if err != nil {
			r.enqueuer.opts.Logger.Error(err, "Cannot find what depends on an object",
				"type", fmt.Sprintf("%T", obj), "object", klog.KObj(obj))
		}
		for _, name := range names {
			if !seen.Has(name) {
				seen.Insert(name)
				r.enqueuer.enqueue(name, when)
			}
		}
	}
}

// Owner maps an object to its controller, if that is of the given namespaced
// kind, in any version.
func Owner(kind schema.GroupKind) MapFunc {
	return func(obj metav1.Object) ([]cache.ObjectName, error) {
		return controllerOf(obj, kind, obj.GetNamespace())
	}
}

// ClusterOwner is [Owner] for a cluster-scoped kind of controller.
func ClusterOwner(kind schema.GroupKind) MapFunc {
	return func(obj metav1.Object) ([]cache.ObjectName, error) {
		return controllerOf(obj, kind, metav1.NamespaceNone)
	}
}

func controllerOf(obj metav1.Object, kind schema.GroupKind, namespace string) ([]cache.ObjectName, error) {
	ref := metav1.GetControllerOfNoCopy(obj)
	if ref == nil || ref.Kind != kind.Kind {
		return nil, nil
	}
	version, err := schema.ParseGroupVersion(ref.APIVersion)
	if err != nil {
		return nil, fmt.Errorf("queue: read owner reference to %s %s: %w", ref.Kind, ref.Name, err)
	}
	if version.Group != kind.Group {
		return nil, nil
	}
	return []cache.ObjectName{{Namespace: namespace, Name: ref.Name}}, nil
}

// Referrers maps an object to the owned objects that refer to it. The named
// index of owners must list, for each owned object, what it uses as
// "namespace/name", or as "name" for a cluster-scoped kind. Use one index for
// each kind. It is an error if the index has not been added yet.
func Referrers(owners cache.Indexer, index string) (MapFunc, error) {
	if isNil(owners) {
		return nil, errors.New("queue: Referrers: the indexer is nil")
	}
	if indexes := sets.List(sets.KeySet(owners.GetIndexers())); !slices.Contains(indexes, index) {
		return nil, fmt.Errorf("queue: Referrers: there is no index %q, only %q; call AddIndexers first", index, indexes)
	}
	return func(obj metav1.Object) ([]cache.ObjectName, error) {
		keys, err := owners.IndexKeys(index, cache.MetaObjectToName(obj).String())
		errs := []error{err}
		names := make([]cache.ObjectName, 0, len(keys))
		for _, key := range keys {
			if name, err := cache.ParseObjectName(key); err != nil {
				errs = append(errs, err)
			} else {
				names = append(names, name)
			}
		}
		if err := errors.Join(errs...); err != nil {
			return names, fmt.Errorf("queue: read index %q: %w", index, err)
		}
		return names, nil
	}, nil
}

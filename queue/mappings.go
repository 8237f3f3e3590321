package queue

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
)

// MapFunc returns the names of the primary objects that depend on an object of
// another kind.
//
// After an error, any names beside it are still enqueued. The error is logged
// once, and the function is called again with backoff, for up to an hour or
// until the queue shuts down, but never while the handler is calling it.
//
// When a deletion was missed and the object is lost, the argument is a
// *metav1.PartialObjectMetadata with only a name and a namespace, so check any
// type assertion.
type MapFunc func(metav1.Object) ([]cache.ObjectName, error)

// Owner maps an object to its controller, if that is of the given namespaced
// kind, in any version.
func Owner(kind schema.GroupKind) MapFunc {
	return func(obj metav1.Object) ([]cache.ObjectName, error) {
		return controllerName(obj, kind, obj.GetNamespace())
	}
}

// ClusterOwner is [Owner] for a cluster-scoped kind of controller.
func ClusterOwner(kind schema.GroupKind) MapFunc {
	return func(obj metav1.Object) ([]cache.ObjectName, error) {
		return controllerName(obj, kind, metav1.NamespaceNone)
	}
}

// ViaOwner maps an object to its controller in store, by kind, name and UID,
// and maps that with next. It leads from a Pod through its Job to the CronJob.
//
// A controller that is not in the store maps to nothing. Its own event follows,
// so give that kind a [Enqueuer.Related] handler too. ViaOwner panics if store
// or next is nil.
func ViaOwner(kind schema.GroupKind, store cache.Store, next MapFunc) MapFunc {
	switch {
	case nilcheck.IsNil(store):
		panic("queue: ViaOwner: the store is nil")
	case next == nil:
		panic("queue: ViaOwner: the next MapFunc is nil")
	}
	return func(obj metav1.Object) ([]cache.ObjectName, error) {
		ref, err := controllerRef(obj, kind)
		if ref == nil {
			return nil, err
		}
		// A reference does not say whether its kind has namespaces.
		for _, namespace := range []string{obj.GetNamespace(), metav1.NamespaceNone} {
			stored, _, err := store.GetByKey(cache.NewObjectName(namespace, ref.Name).String())
			if err != nil {
				return nil, fmt.Errorf("queue: look up %s %s: %w", ref.Kind, ref.Name, err)
			}
			if owner, ok := metadataOf(stored); ok && owner.GetUID() == ref.UID {
				return next(owner)
			}
		}
		return nil, nil
	}
}

func controllerName(obj metav1.Object, kind schema.GroupKind, namespace string) ([]cache.ObjectName, error) {
	ref, err := controllerRef(obj, kind)
	if ref == nil {
		return nil, err
	}
	return []cache.ObjectName{{Namespace: namespace, Name: ref.Name}}, nil
}

// controllerRef returns nil unless obj has a controller of the given kind.
func controllerRef(obj metav1.Object, kind schema.GroupKind) (*metav1.OwnerReference, error) {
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
	return ref, nil
}

// Referrers maps an object to the primary objects that refer to it. owners is
// their cache, and its named index must list what each of them uses, as
// "namespace/name", or as "name" for a cluster-scoped kind. Use one index for
// each kind. It is an error if the index has not been added yet.
func Referrers(owners cache.Indexer, index string) (MapFunc, error) {
	if nilcheck.IsNil(owners) {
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

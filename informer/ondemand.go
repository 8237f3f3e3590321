package informer

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
)

// OnDemand is a cache that watches only the metadata of a kind, and keeps the
// bodies, which are the whole objects, of those that are read. It suits a kind
// with many large objects of which a controller reads few, such as Secrets. It is
// safe for concurrent use.
type OnDemand[T runtime.Object] struct {
	informer cache.SharedIndexInformer
	bodies   *bodyCache
}

// ForOnDemand returns the on-demand cache for a kind, given what [For] takes and
// the metadata client of the same resource:
//
//	secrets, err := informer.ForOnDemand(factory, kube.CoreV1().Secrets,
//		metadataClient.Resource(corev1.SchemeGroupVersion.WithResource("secrets")))
//
// It needs the permission to get the kind, as well as to list and watch it. The
// kind's settings apply as for any informer, except that every transform gets the
// bodies and none gets the metadata. A transform must return a T.
//
// Asking again for the kind gives the same cache, which shares nothing with an
// informer from [For] or [ForMetadata]. For a cluster-scoped kind, pass a function
// that ignores its namespace, and give the kind the namespace "*".
func ForOnDemand[T, L runtime.Object, C Client[T, L]](f *Factory, client func(namespace string) C, metadata metadata.Getter) (*OnDemand[T], error) {
	if client == nil || nilcheck.IsNil(metadata) {
		return nil, errNilClient()
	}
	_, gvk, err := exampleOf[T](f)
	if err != nil {
		return nil, err
	}
	own, _ := lookUp(f.opts.Kinds, gvk.GroupKind())
	return acquireOnDemand(f, request{
		identity: identity{gvk, onDemandForm},
		example:  &metav1.PartialObjectMetadata{},
		connect:  f.scoped(true, func(namespace string) endpoint { return endpointOf(metadata.Namespace(namespace)) }),
	}, func(ctx context.Context, name cache.ObjectName) (T, error) {
		body, err := client(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		// The body can be ahead of the metadata, and so may be another owner's by now.
		if obj, ok := any(body).(metav1.Object); ok && err == nil && own.Labels != nil && !own.Labels.Matches(labels.Set(obj.GetLabels())) {
			err = notFound(gvk, name)
		}
		return body, err
	})
}

// ForOnDemandListWatch is to [ForOnDemand] what [ForListWatch] is to [For]. lw
// serves the metadata of the kind that example carries, and get reads one body
// from the server, never from a cache. If lw selects by labels, get should return
// NotFound for a body that does not match them.
func ForOnDemandListWatch[T runtime.Object](
	f *Factory, lw cache.ListerWatcher, example *metav1.PartialObjectMetadata, get func(context.Context, cache.ObjectName) (T, error),
) (*OnDemand[T], error) {
	if get == nil {
		return nil, errors.New("informer: request informer: the function that gets a body is nil")
	}
	r, err := f.listWatchRequest(lw, example)
	if err != nil {
		return nil, err
	}
	r.form = onDemandForm
	return acquireOnDemand(f, r, get)
}

func acquireOnDemand[T runtime.Object](f *Factory, r request, get func(context.Context, cache.ObjectName) (T, error)) (*OnDemand[T], error) {
	r.getBody = func(ctx context.Context, name cache.ObjectName) (runtime.Object, error) { return get(ctx, name) }
	s, err := f.acquireShared(r)
	if err != nil {
		return nil, err
	}
	return &OnDemand[T]{s.outer, s.bodies}, nil
}

// Informer returns the informer of the metadata, for handlers, indexes, a queue's
// Track and [Factory.Release]. It holds *metav1.PartialObjectMetadata, each with
// its real kind. They lack managedFields and kubectl's last-applied annotation,
// which can hold the whole payload; the bodies have both.
func (o *OnDemand[T]) Informer() cache.SharedIndexInformer { return o.informer }

// Get returns an object that is at least as new as its metadata in the informer.
// As with a lister, the caller must not change it.
//
// A name that the metadata lacks is NotFound, with no request. Any other body is
// fetched at its first read, and serves until the metadata shows another version
// or UID, or until nobody has read it for an hour. If a fetch fails, Get returns
// the error and never an older body. That is NotFound only if the server names the
// object in it. Readers that see the same metadata share one fetch, which goes on
// for up to 30 seconds even if their contexts end.
//
// A body can be newer than the metadata. It is NotFound if it no longer matches
// the kind's label selector, but a field selector applies only to the metadata.
//
// Before the informer has synced, Get returns an error that is not NotFound. Once
// it has stopped, and for an object with no resourceVersion, as in a fake
// clientset, each call sends a request.
func (o *OnDemand[T]) Get(ctx context.Context, name cache.ObjectName) (T, error) {
	body, err := o.bodies.get(ctx, name)
	typed, ok := body.(T)
	if err == nil && !ok {
		err = fmt.Errorf("informer: get %s %s: a transform has made a %T of it; it must return a %T", o.bodies.informer.source.id, name, body, typed)
	}
	return typed, err
}

// stripPayload is the one transform of an on-demand cache's metadata.
func stripPayload(obj any) (any, error) {
	if metadata, ok := obj.(*metav1.PartialObjectMetadata); ok {
		metadata.ManagedFields = nil
		delete(metadata.Annotations, corev1.LastAppliedConfigAnnotation)
		if len(metadata.Annotations) == 0 {
			metadata.Annotations = nil // an emptied map keeps its slots
		}
	}
	return obj, nil
}

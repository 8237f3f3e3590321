package crsync

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
)

// refusalPoll is also how often the manager's cache looks for the sync itself.
const refusalPoll = 100 * time.Millisecond

// refusingCache ends a reconcile's wait for an informer whose first list the server
// refuses. The cache below it would wait for as long as the context lasts.
type refusingCache struct {
	cache.Cache
	caches *Caches
	scheme *runtime.Scheme
}

func (c *refusingCache) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	return c.read(ctx, obj, key.Namespace, func(ctx context.Context) error { return c.Cache.Get(ctx, key, obj, opts...) })
}

func (c *refusingCache) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	namespace := (&client.ListOptions{}).ApplyOptions(opts).Namespace
	return c.read(ctx, list, namespace, func(ctx context.Context) error { return c.Cache.List(ctx, list, opts...) })
}

func (c *refusingCache) read(ctx context.Context, obj runtime.Object, namespace string, read func(context.Context) error) error {
	if !isInReconcile(ctx) {
		return read(ctx)
	}
	kind := kindOf(obj, c.scheme)
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	// Nearly every read returns before this timer, and so costs no goroutine.
	defer time.AfterFunc(refusalPoll, func() {
		_ = wait.PollUntilContextCancel(ctx, refusalPoll, true, func(context.Context) (bool, error) { // It ends with ctx.
			if err := c.refusal(kind, obj, namespace); err != nil && isInReconcile(ctx) {
				end(refusedRead{err})
			}
			return false, nil
		})
	}).Stop()

	err := read(ctx)
	if refused := (refusedRead{}); err != nil && errors.As(context.Cause(ctx), &refused) {
		return refused.error
	}
	return err
}

// refusedRead marks the cause with which a read's context was ended.
type refusedRead struct{ error }

// isInReconcile is false for a goroutine that has kept the context of a wrapped
// reconcile, since nothing would try its read again.
func isInReconcile(ctx context.Context) bool {
	if ctx.Value(reconcileWritesKey{}) != nil {
		return reconcileWritesFrom(ctx) != nil
	}
	return controller.ReconcileIDFromContext(ctx) != ""
}

// refusal returns nil unless an informer that the read waits for has been refused.
// It reads only the Go type of obj, which the read may be filling.
func (c *refusingCache) refusal(kind schema.GroupVersionKind, obj runtime.Object, namespace string) error {
	for _, inf := range servingNamespace(c.caches.informersOf(kind, c.informerType(kind, obj)), namespace) {
		inf.mu.Lock()
		err := inf.listErr
		inf.mu.Unlock()
		if !isRefusal(err) || inf.HasSynced() {
			continue
		}
		if apierrors.IsNotFound(err) {
			err = errors.New(err.Error()) // The reconciler would take its object for deleted.
		}
		return fmt.Errorf("crsync: read %s: the cache cannot list it: %w", inf.name, err)
	}
	return nil
}

// informerType returns the Go type of the informer that serves obj, which may be a list.
func (c *refusingCache) informerType(kind schema.GroupVersionKind, obj runtime.Object) reflect.Type {
	switch obj.(type) {
	case metav1.Object:
		return reflect.TypeOf(obj)
	case *metav1.PartialObjectMetadataList:
		return reflect.TypeFor[*metav1.PartialObjectMetadata]()
	case runtime.Unstructured:
		return reflect.TypeFor[*unstructured.Unstructured]()
	}
	item, _ := c.scheme.New(kind) // Without one the read fails at once.
	return reflect.TypeOf(item)
}

// servingNamespace returns those informers of one kind that a read in namespace
// waits for: the namespace's own, else the one for the rest, else all of them.
func servingNamespace(informers []*managedInformer, namespace string) []*managedInformer {
	if namespace == "" {
		return informers
	}
	for _, watched := range []string{namespace, metav1.NamespaceAll} {
		if i := slices.IndexFunc(informers, func(inf *managedInformer) bool {
			scope := inf.scope.Load()
			return scope != nil && scope.namespace == watched
		}); i >= 0 {
			return informers[i : i+1]
		}
	}
	return informers
}

// isRefusal reports an answer that will stand until someone acts. The informer gets
// past any other by itself, and a read that waits then goes on sooner than a retry would.
func isRefusal(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return false
	}
	code := int(status.Status().Code)
	return code >= http.StatusBadRequest && code < http.StatusInternalServerError &&
		!slices.Contains([]int{http.StatusRequestTimeout, http.StatusGone, http.StatusTooManyRequests}, code)
}

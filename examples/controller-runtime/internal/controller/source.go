package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/queue"
)

// SpreadSource feeds a controller through a queue.Enqueuer. Pass it to
// WatchesRawSource in place of For and Owns, which would enqueue every object
// at once. This file depends on nothing else in the example: copy it as it is.
//
// controller-runtime starts a source when its replica becomes the leader, so
// that is when the window begins.
type SpreadSource struct {
	Cache   cache.Cache
	For     client.Object
	Related []Related
	Options queue.Options

	handlers []toolscache.ResourceEventHandlerRegistration
}

// Related is a kind that the controller's objects depend on.
type Related struct {
	Object  client.Object
	To      queue.MapFunc
	Options queue.RelatedOptions
}

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Start implements source.Source.
func (s *SpreadSource) Start(ctx context.Context, q requestQueue) error {
	enqueuer, err := queue.NewEnqueuer(lowPriorityDelays{q}, func(name toolscache.ObjectName) reconcile.Request {
		return reconcile.Request{NamespacedName: name.AsNamespacedName()}
	}, s.Options)
	if err != nil {
		return err
	}
	for _, r := range s.Related {
		if err := s.watch(ctx, r.Object, enqueuer.Related(r.To, r.Options)); err != nil {
			return err
		}
	}
	return s.watch(ctx, s.For, enqueuer)
}

func (s *SpreadSource) watch(ctx context.Context, obj client.Object, h toolscache.ResourceEventHandler) error {
	informer, err := s.Cache.GetInformer(ctx, obj, cache.BlockUntilSynced(false))
	if err != nil {
		return fmt.Errorf("watch %T: %w", obj, err)
	}
	registration, err := informer.AddEventHandler(h)
	if err != nil {
		return fmt.Errorf("watch %T: %w", obj, err)
	}
	s.handlers = append(s.handlers, registration)
	return nil
}

// WaitForSync implements source.SyncingSource.
func (s *SpreadSource) WaitForSync(ctx context.Context) error {
	err := wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(s.handlers, func(h toolscache.ResourceEventHandlerRegistration) bool { return !h.HasSynced() }), nil
	})
	if errors.Is(err, context.Canceled) {
		return nil // the manager is stopping
	}
	return err
}

func (s *SpreadSource) String() string { return fmt.Sprintf("spread source: %T", s.For) }

// lowPriorityDelays gives spread keys the priority that controller-runtime
// gives its own initial list, so that real changes pass them.
type lowPriorityDelays struct{ requestQueue }

func (q lowPriorityDelays) AddAfter(request reconcile.Request, d time.Duration) {
	if pq, ok := q.requestQueue.(priorityqueue.PriorityQueue[reconcile.Request]); ok {
		pq.AddWithOpts(priorityqueue.AddOpts{After: d, Priority: new(handler.LowPriority)}, request)
		return
	}
	q.requestQueue.AddAfter(request, d)
}

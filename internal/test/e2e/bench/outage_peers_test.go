//go:build bench

package bench_test

import (
	"context"
	"fmt"
	"math"
	"testing"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func clientGoLoop(ctx context.Context, keys []reconcile.Request, work func() error) {
	q := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
	context.AfterFunc(ctx, q.ShutDown)
	for _, key := range keys {
		q.Add(key)
	}
	for key, stop := q.Get(); !stop; key, stop = q.Get() {
		if work() != nil {
			q.AddRateLimited(key)
		} else {
			q.Forget(key)
		}
		q.Done(key)
	}
}

// controllerRuntimeLoop runs on the priority queue. A nil limiter means the default.
func controllerRuntimeLoop(limiter func() workqueue.TypedRateLimiter[reconcile.Request]) retryLoop {
	return func(ctx context.Context, keys []reconcile.Request, work func() error) {
		options := controller.Options{
			SkipNameValidation: new(true), UsePriorityQueue: new(true), Logger: klog.Background(),
			Reconciler: reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, work() }),
		}
		if limiter != nil {
			options.RateLimiter = limiter()
		}
		c := testkit.Must(controller.NewUnmanaged("outage", options))
		check(c.Watch(source.Func(func(_ context.Context, q requestQueue) error {
			for _, key := range keys {
				q.Add(key)
			}
			return nil
		})))
		check(c.Start(ctx))
	}
}

func TestOutage(t *testing.T) {
	var panels []panel
	for _, side := range []struct {
		name, colour string
		loop         retryLoop
	}{
		{"client-go", grey, clientGoLoop},
		{"controller-runtime", orange, controllerRuntimeLoop(nil)},
		{"controller-runtime with a bucket", "", controllerRuntimeLoop(workqueue.DefaultTypedControllerRateLimiter)},
		{"ctrlsync", blue, ourLoop(queue.Config{})},
		{"ctrlsync with no limit", "", ourLoop(queue.Config{RetryRate: math.Inf(1)})},
	} {
		r := endureOutage(t, side.loop, errRefused, syncTakes)
		row{measure: "Outage, 5 ms a sync, " + side.name + ": attempts in a minute", ours: float64(r.firstMinute)}.print()
		row{measure: "  in ten minutes", ours: float64(r.total)}.print()
		row{measure: "  recovery", unit: " s", ours: r.recovery.Seconds()}.print()
		if side.colour != "" {
			title := fmt.Sprintf("%s: %s attempts in the outage; the last key recovers %.0f s after it", side.name, withCommas(r.total), r.recovery.Seconds())
			panels = append(panels, panel{title, side.colour, r.rate})
		}
	}
	saveChart(t, "outage.svg", outageChart(panels, outageLasts, outageShown))
}

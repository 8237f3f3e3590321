//go:build bench

package bench_test

import (
	"context"
	"fmt"
	"math"
	"net"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

const (
	outageKeys  = 5000
	outageLasts = 10 * time.Minute
	outageShown = 19 * time.Minute
)

// retryLoop adds keys and then runs one worker until ctx ends, retrying errors
// as its library does by default.
type retryLoop func(ctx context.Context, keys []reconcile.Request, work func() error)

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

func controllerRuntimeLoop(ctx context.Context, keys []reconcile.Request, work func() error) {
	c := testkit.Must(controller.NewUnmanaged("outage", controller.Options{
		SkipNameValidation: new(true), Logger: klog.Background(),
		Reconciler: reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, work() }),
	}))
	check(c.Watch(source.Func(func(_ context.Context, q requestQueue) error {
		for _, key := range keys {
			q.Add(key)
		}
		return nil
	})))
	check(c.Start(ctx))
}

func ourLoop(retryRate float64) retryLoop {
	return func(ctx context.Context, keys []reconcile.Request, work func() error) {
		q := queue.New[reconcile.Request](nil, queue.Config{RetryRate: retryRate})
		for _, key := range keys {
			q.Add(key)
		}
		check(testkit.Must(update.NewPolicy[reconcile.Request](update.Options{})).Run(ctx, q, 1, func(context.Context, reconcile.Request) update.Status {
			return update.FromError(work())
		}))
	}
}

type outageResult struct {
	rate               *testkit.Rate
	firstMinute, total int
	recovery           time.Duration
}

func endureOutage(t *testing.T, loop retryLoop, cause error) (r outageResult) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithTimeout(t.Context(), outageShown)
		defer stop()
		start, recovered := time.Now(), 0
		r.rate = testkit.NewRate()
		var running sync.WaitGroup
		running.Go(func() {
			loop(ctx, requests(outageKeys), func() error {
				r.rate.Count(0)
				elapsed := time.Since(start)
				if elapsed >= outageLasts {
					recovered++
					r.recovery = elapsed - outageLasts
					return nil
				}
				if r.total++; elapsed < time.Minute {
					r.firstMinute++
				}
				return cause
			})
		})
		running.Wait()
		require.Equal(t, outageKeys, recovered)
	})
	return r
}

func TestOutage(t *testing.T) {
	refused := &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	var panels []panel
	for _, side := range []struct {
		name, colour string
		loop         retryLoop
		cause        error
		hasTarget    bool
	}{
		{"client-go", grey, clientGoLoop, refused, false},
		{"controller-runtime", orange, controllerRuntimeLoop, refused, false},
		{"ctrlsync with no RetryRate", "", ourLoop(0), refused, false},
		{"ctrlsync with RetryRate 10", blue, ourLoop(10), refused, true},
		{"ctrlsync with RetryRate 10, on 429", "", ourLoop(10), apierrors.NewTooManyRequests("busy", 1), true},
	} {
		r := endureOutage(t, side.loop, side.cause)
		rows := []row{
			{measure: "Outage, " + side.name + ": attempts in the first minute", ours: float64(r.firstMinute), wantAtMost: 12_000},
			{measure: "  in ten minutes", ours: float64(r.total), wantAtMost: 18_000},
			{measure: "  the last key recovers after", unit: " s", ours: r.recovery.Seconds(), wantAtMost: 10},
		}
		for _, row := range rows {
			if !side.hasTarget {
				row.wantAtMost = 0
			}
			row.print()
		}
		if side.colour != "" {
			title := fmt.Sprintf("%s: %d,%03d attempts in the outage; all keys recover within %.0f s of its end", side.name, r.total/1000, r.total%1000, math.Ceil(r.recovery.Seconds()))
			panels = append(panels, panel{title, side.colour, r.rate})
		}
	}
	saveChart(t, "outage.svg", outageChart(panels, outageLasts, outageShown))
}

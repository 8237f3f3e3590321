package crsync_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ctrlsync/ctrlsync/crsync"
)

func TestAWriteHoldsTheKeyOnlyInItsOwnController(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.put(unsettled("web"))
		o.server.Lag("pods", lag)
		o.makeManager()
		var polls atomic.Int32
		other := must(crsync.New(o.manager, &appsv1.Deployment{}, crsync.Options{}))
		require.NoError(t, builder.ControllerManagedBy(o.manager).For(&appsv1.Deployment{}).WithOptions(other.Options(controller.Options{})).
			Complete(other.Wrap(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
				polls.Add(1)
				return reconcile.Result{RequeueAfter: time.Second}, o.client.Patch(ctx, unsettled("web"), mergePatch(`{}`))
			}))))

		wait := o.waitAfter(func(ctx context.Context) { assert.NoError(t, o.client.Create(ctx, podOf("web", "new"))) })

		assert.InDelta(t, lag.Seconds(), wait.Seconds(), 0.1)
		assert.InDelta(t, 180, polls.Load(), 1)
	})
}

func TestOptionsThatTwoControllersShareAreLogged(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.makeManager()
		shared := must(crsync.New(o.manager, &appsv1.Deployment{}, crsync.Options{}))
		options := shared.Options(controller.Options{})
		for _, name := range []string{"first", "second"} {
			require.NoError(t, builder.ControllerManagedBy(o.manager).Named(name).For(&appsv1.Deployment{}).
				WithOptions(options).Complete(shared.Wrap(reconcile.Func(succeed))))
		}
		o.start(succeed)
		pass(time.Second)

		assert.Equal(t, 1, strings.Count(o.log.String(), "call New once for each controller"))
	})
}

// ownLimiter is reachable for as long as the queue that it was given to.
type ownLimiter struct {
	workqueue.TypedRateLimiter[reconcile.Request]
}

func TestAnInformerDoesNotKeepTheQueuesOfControllersThatHaveEnded(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.start(succeed)
		pass(time.Second)
		runOnce := func(name string) weak.Pointer[ownLimiter] {
			c, limiter := must(crsync.New(o.manager, o.primary, crsync.Options{})), &ownLimiter{stockLimiter()}
			options := c.Options(controller.Options{RateLimiter: limiter, SkipNameValidation: ptr.To(true)})
			options.Reconciler = c.Wrap(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
				return reconcile.Result{}, o.client.Create(ctx, podOf("", name))
			}))
			unmanaged := must(controller.NewUnmanaged(name, options))
			require.NoError(t, unmanaged.Watch(source.Func(func(_ context.Context, q workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
				q.Add(requestFor(name))
				return nil
			})))
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			require.NoError(t, unmanaged.Start(ctx))
			return weak.Make(limiter)
		}

		first := runOnce("first")
		for i := range 2 {
			runOnce(fmt.Sprint("later-", i))
		}
		runtime.GC()

		assert.Nil(t, first.Value(), "the first queue is still reachable")
	})
}

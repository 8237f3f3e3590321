package bench_test

import (
	"context"
	"fmt"
	"net"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

const (
	outageKeys  = 5000
	outageLasts = 10 * time.Minute
	outageShown = 19 * time.Minute
	syncTakes   = 5 * time.Millisecond
)

var errRefused = &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}

func requests(n int) []reconcile.Request {
	keys := make([]reconcile.Request, n)
	for i := range keys {
		keys[i].Namespace, keys[i].Name = testkit.Namespace, testkit.Name(i)
	}
	return keys
}

// retryLoop adds keys and then runs one worker until ctx ends, retrying errors.
type retryLoop func(ctx context.Context, keys []reconcile.Request, work func() error)

func ourLoop(config queue.Config) retryLoop {
	return func(ctx context.Context, keys []reconcile.Request, work func() error) {
		q := queue.New[reconcile.Request](nil, config)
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

func endureOutage(t *testing.T, loop retryLoop, cause error, syncTakes time.Duration) (r outageResult) {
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
				time.Sleep(syncTakes)
				if elapsed >= outageLasts {
					recovered++
					r.recovery = time.Since(start) - outageLasts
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

// These syncs take no time. One worker could not pass 12,000 attempts in a minute
// at 5 ms each, so slower ones would meet that target with no limit at all.
func TestAZeroConfigLimitsTheAttemptsInAnOutage(t *testing.T) {
	for _, cause := range []error{errRefused, apierrors.NewTooManyRequests("too many requests", 1)} {
		r := endureOutage(t, ourLoop(queue.Config{}), cause, 0)
		measure := fmt.Sprintf("Outage, instant syncs, %q: ", cause)
		row{measure: measure + "attempts in a minute", ours: float64(r.firstMinute), wantAtMost: 12_000}.enforce(t)
		row{measure: measure + "in ten minutes", ours: float64(r.total), wantAtMost: 18_000}.enforce(t)
		row{measure: measure + "recovery", unit: " s", ours: r.recovery.Seconds(), wantAtMost: 10}.enforce(t)
	}
}

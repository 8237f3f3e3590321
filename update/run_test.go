package update_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

type syncFunc = func(context.Context, string) update.Status

// runFor cancels Run after d, and returns how much longer it took to return.
func runFor(ctx context.Context, t *testing.T, d time.Duration, p *update.Policy[string], q update.Queue[string], workers int, sync syncFunc) time.Duration {
	t.Helper()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	time.AfterFunc(d, cancel)
	start := time.Now()
	require.NoError(t, p.Run(ctx, q, workers, sync))
	return time.Since(start) - d
}

func TestRunRefusesBadArguments(t *testing.T) {
	p, q := newPolicy(t, update.Options{}), newQueue(t)
	noop := func(context.Context, string) update.Status { return update.Noop("") }

	require.ErrorContains(t, p.Run(t.Context(), q, 0, noop), "workers is 0")
	require.ErrorContains(t, p.Run(t.Context(), nil, 1, noop), "queue is nil")
	require.ErrorContains(t, p.Run(t.Context(), q, 1, nil), "sync function is nil")
}

func TestBareAPIErrorsAreRetriedUntilTheCauseClears(t *testing.T) {
	for _, cause := range []error{
		apierrors.NewNotFound(deployments, "web"),
		apierrors.NewForbidden(deployments, "web", errBoom),
		apierrors.NewInvalid(testkit.DeploymentKind, "web", nil),
	} {
		synctest.Test(t, func(t *testing.T) {
			events, clears := &testkit.Recorder{}, time.Now().Add(20*time.Second)
			p := newPolicy(t, update.Options{Recorder: events})

			runFor(testkit.Silent(t.Context()), t, time.Minute, p, newQueue(t, key), 2, func(context.Context, string) update.Status {
				if time.Now().Before(clears) {
					return update.FromError(cause).For(web)
				}
				return update.Success("made").For(web)
			})

			assert.Equal(t, []string{"SyncRecoverableError", "SyncSuccess"}, events.Reasons())
			assert.Empty(t, p.Failing())
		})
	}
}

func TestAPanicIsLoggedAndRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var outcomes []update.Outcome
		log := testkit.NewLog(0)
		p := newPolicy(t, update.Options{Observe: func(_ context.Context, o update.Outcome) { outcomes = append(outcomes, o) }})

		runFor(log.In(t.Context()), t, time.Minute, p, newQueue(t, key), 1, func(context.Context, string) update.Status {
			time.Sleep(time.Second)
			if len(outcomes) == 0 {
				panic(update.Fatal(errBoom).Err())
			}
			return update.Noop("")
		})

		assert.Equal(t, []update.Outcome{
			{Kind: update.KindRecoverable, Reason: "SyncRecoverableError", Duration: time.Second, Reported: true, Panicked: true},
			{Kind: update.KindNoop, Duration: time.Second},
		}, outcomes)
		assert.Contains(t, log.String(), "panic: boom")
		assert.Contains(t, log.String(), "TestAPanicIsLoggedAndRetried", "the stack")
	})
}

func TestAKeyIsRetriedAfterItsSyncEndsBadly(t *testing.T) {
	for want, fail := range map[string]func() update.Status{
		"runtime.Goexit": func() update.Status { runtime.Goexit(); return update.Noop("") },
		"boom":           func() update.Status { return update.FromError(errors.Join(errBoom, (*apierrors.StatusError)(nil))) },
	} {
		synctest.Test(t, func(t *testing.T) {
			log, p, attempts := testkit.NewLog(0), newPolicy(t, update.Options{}), 0

			runFor(log.In(t.Context()), t, time.Minute, p, newQueue(t, key), 1, func(context.Context, string) update.Status {
				if attempts++; attempts <= 3 {
					return fail()
				}
				return update.Noop("")
			})

			assert.Equal(t, 4, attempts)
			require.Len(t, log.Errors(), 1)
			assert.ErrorContains(t, log.Errors()[0].Err, want)
		})
	}
}

func TestARepeatedPanicReachesTheHandlersEachTimeAndTheLogOnce(t *testing.T) {
	var handled, syncs int
	defaults := utilruntime.PanicHandlers
	defer func() { utilruntime.PanicHandlers = defaults }()
	utilruntime.PanicHandlers = append(slices.Clone(defaults), func(_ context.Context, value any) {
		assert.Equal(t, "boom", value)
		handled++
	})

	synctest.Test(t, func(t *testing.T) {
		log, q := testkit.NewLog(0), workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Minute, time.Hour))
		for i := range 1000 {
			q.Add(testkit.Name(i))
		}
		runFor(log.In(t.Context()), t, 10*time.Minute, newPolicy(t, update.Options{}), q, 1, func(context.Context, string) update.Status {
			syncs++
			panic("boom")
		})

		assert.Equal(t, 4000, syncs)
		assert.Equal(t, syncs, handled)
		assert.Len(t, log.Entries(), 1000)
		assert.Contains(t, log.Errors()[999].ParameterKVList, "stack")
	})
}

func TestAPanicIsLoggedWhateverFailedBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, attempts := testkit.NewLog(0), 0
		runFor(log.In(t.Context()), t, time.Minute, newPolicy(t, update.Options{}), newQueue(t, key), 1, func(context.Context, string) update.Status {
			if attempts++; attempts == 13 {
				panic("boom")
			}
			return update.Recoverable(errBoom).WithReason(fmt.Sprint("Reason", attempts))
		})
		assert.Contains(t, log.String(), "Sync panicked")
	})
}

func TestRunNamesTheSyncsThatHoldUpAShutdown(t *testing.T) {
	for extra, want := range map[time.Duration]int{4 * time.Second: 0, time.Hour: 1} {
		synctest.Test(t, func(t *testing.T) {
			log, p := testkit.NewLog(0), newPolicy(t, update.Options{DrainTimeout: time.Minute})

			took := runFor(log.In(t.Context()), t, time.Second, p, newQueue(t, "slow", "prompt"), 3, func(ctx context.Context, key string) update.Status {
				<-ctx.Done()
				if key == "slow" {
					time.Sleep(extra)
				}
				return update.Noop("")
			})

			assert.Equal(t, time.Minute+extra, took)
			require.Len(t, log.Entries(), want)
			for _, entry := range log.Entries() {
				assert.Contains(t, entry.ParameterKVList, []string{"slow"})
			}
		})
	}
}

func TestRunStopsWithoutServingTheBacklog(t *testing.T) {
	tests := []struct {
		name        string
		drain, want time.Duration
	}{
		{"no drain cancels at once", 0, 0},
		{"a short drain cancels when it ends", 3 * time.Second, 3 * time.Second},
		{"a long drain ends with the last sync", time.Hour, 9 * time.Second},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var started atomic.Int32
				log, q := testkit.NewLog(0), newQueue(t, "a", "b", "c", "d")
				p := newPolicy(t, update.Options{DrainTimeout: tt.drain})

				took := runFor(log.In(t.Context()), t, time.Second, p, q, 2, func(ctx context.Context, _ string) update.Status {
					started.Add(1)
					select {
					case <-ctx.Done():
					case <-time.After(10 * time.Second):
					}
					return update.FromError(ctx.Err())
				})

				assert.Equal(t, tt.want, took)
				assert.EqualValues(t, 2, started.Load())
				assert.True(t, q.ShuttingDown())
				assert.Empty(t, log.Errors())
			})
		})
	}
}

func TestRunReturnsWhenTheQueueIsShutDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t)
		time.AfterFunc(time.Second, q.ShutDown)
		took := runFor(t.Context(), t, time.Hour, newPolicy(t, update.Options{}), q, 3, func(context.Context, string) update.Status { return update.Noop("") })
		assert.Equal(t, time.Second-time.Hour, took)
	})
}

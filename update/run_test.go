package update_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ctrlsync/ctrlsync/internal/testkit"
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
			{Kind: update.KindRecoverable, Reason: "SyncRecoverableError", Duration: time.Second},
			{Kind: update.KindNoop, Duration: time.Second},
		}, outcomes)
		assert.Contains(t, log.String(), "panic: boom")
		assert.Contains(t, log.String(), "TestAPanicIsLoggedAndRetried", "the stack")
	})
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

package update_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

func TestHungSyncsTimeOutAndAreReportedAndRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events, clears := &testkit.Recorder{}, time.Now().Add(90*time.Second)
		p := newPolicy(t, update.Options{SyncTimeout: time.Minute, Recorder: events})

		runFor(testkit.Silent(t.Context()), t, time.Hour, p, newQueue(t, "a", "b", "c", "d"), 4, func(ctx context.Context, _ string) update.Status {
			deadline, _ := ctx.Deadline()
			assert.Equal(t, time.Minute, time.Until(deadline))
			if time.Now().After(clears) {
				return update.Noop("")
			}
			<-ctx.Done()
			assert.NoError(t, p.Check()) //nolint:testifylint // this is a worker's goroutine
			return update.FromError(ctx.Err()).For(web)
		})

		require.Len(t, events.Events(), 4)
		assert.Equal(t, context.DeadlineExceeded.Error(), events.Events()[0].Note)
		assert.Empty(t, p.Failing())
	})
}

func TestCheckNamesSyncsThatIgnoreTheirDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, release := newPolicy(t, update.Options{SyncTimeout: time.Minute}), make(chan struct{})
		run := func(ctx context.Context, q update.Queue[string]) {
			assert.NoError(t, p.Run(ctx, q, 4, func(_ context.Context, key string) update.Status {
				if key != "prompt" {
					<-release
				}
				return update.Noop("")
			}))
		}
		require.NoError(t, p.Check(), "a standby is healthy")
		// A Policy may be run again, as when leadership returns.
		earlier, stopEarlier := context.WithCancel(t.Context())
		go run(earlier, newQueue(t))
		synctest.Wait()
		q := newQueue(t, "prompt", "first")
		go run(t.Context(), q)
		q.AddAfter("second", time.Second)
		q.AddAfter("recent", time.Minute)
		synctest.Wait()
		stopEarlier()

		time.Sleep(2*time.Minute - time.Millisecond)
		require.NoError(t, p.Check())
		time.Sleep(time.Second + time.Millisecond)
		require.EqualError(t, p.Check(), "update: syncs are running at twice the SyncTimeout of 1m0s: first for 2m1s, second for 2m0s")

		close(release)
		synctest.Wait()
		assert.NoError(t, p.Check())
	})
}

func TestCheckWithNoSyncTimeoutPassesAndSaysSoOnce(t *testing.T) {
	log, p := testkit.NewLog(0), newPolicy(t, update.Options{})
	defer klog.CaptureState().Restore()
	klog.SetLoggerWithOptions(log.Logger, klog.ContextualLogger(true))

	for range 3 {
		require.NoError(t, p.Check())
	}

	assert.Equal(t, 1, strings.Count(log.String(), "Options.SyncTimeout"))
}

func TestSyncTimeoutGoesByAFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, update.Options{SyncTimeout: time.Minute})
		var ended, checked error
		runFor(f.ctx, t, time.Second, f.Policy, newQueue(t, key), 1, func(ctx context.Context, _ string) update.Status {
			f.clock.Step(time.Minute)
			<-ctx.Done()
			f.clock.Step(time.Minute)
			ended, checked = ctx.Err(), f.Check()
			return update.Noop("")
		})

		require.ErrorIs(t, ended, context.DeadlineExceeded)
		require.ErrorContains(t, checked, key)
		assert.False(t, f.clock.HasWaiters())
	})
}

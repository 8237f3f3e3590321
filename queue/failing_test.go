package queue_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

func TestAKeyIsFailingFromARetryOrAResultUntilAnEditOrForAWeek(t *testing.T) {
	fatal := func(q *queue.Queue[string], _ *queue.Enqueuer[string]) { q.NoteResult(web, "Fatal", "", true) }
	for name, tt := range map[string]struct {
		set     func(*queue.Queue[string], *queue.Enqueuer[string])
		after   time.Duration
		failing bool
	}{
		"a retry":          {func(q *queue.Queue[string], _ *queue.Enqueuer[string]) { q.AddRateLimited(web) }, time.Second, true},
		"a result":         {fatal, 7*24*time.Hour - time.Second, true},
		"a week after one": {fatal, 7 * 24 * time.Hour, false},
		"an edit after one": {func(q *queue.Queue[string], e *queue.Enqueuer[string]) {
			fatal(q, e)
			e.OnUpdate(testkit.Settled("web"), edited(func(d *appsv1.Deployment) { d.Generation++ }))
		}, time.Second, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			q := newQueue(t, queue.Config{})
			e := newEnqueuer(t, q, queue.Options{})
			tt.set(q, e)
			pass(tt.after)
			serveAll(q)

			moveATime(e)
			assert.Equal(t, tt.failing, q.Len() == 0, name)
		})
	}
}

func TestARecoveryDoesNotTakeAKeyPastItsPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q failing
		e := newEnqueuer(t, &q, queue.Options{StatusPace: queue.Pace{Interval: time.Minute}})
		q.recovered.Store(true)
		moveATime(e)
		require.Equal(t, 1, wakeUps(&q.calls))

		q.recovered.Store(false)
		moveATime(e)
		q.recovered.Store(true)
		pass(time.Minute - time.Second)
		assert.Zero(t, wakeUps(&q.calls))
		pass(time.Second)
		assert.Equal(t, 1, wakeUps(&q.calls))
	})
}

func TestAFailingKeysRealChangeDoesNotWaitForItsMovedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q failing
		e := newEnqueuer(t, &q, queue.Options{StatusPace: queue.Pace{Interval: time.Minute}})
		changeStatus(e, 1)
		require.Equal(t, 1, wakeUps(&q.calls))

		moveATime(e)
		changeStatus(e, 1)
		pass(time.Minute)
		assert.Equal(t, 1, wakeUps(&q.calls))
	})
}

// stopped is a queue that has shut down, and counts how often it is asked about a key.
type stopped struct {
	calls
	asked atomic.Int32
}

func (*stopped) ShuttingDown() bool       { return true }
func (s *stopped) NumRequeues(string) int { return int(s.asked.Add(1)) }

func TestNoRecoveryIsAwaitedAfterAShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q stopped
		moveATime(newEnqueuer(t, &q, queue.Options{}))
		pass(time.Minute)
		assert.Equal(t, int32(1), q.asked.Load())
	})
}

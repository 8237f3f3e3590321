package update_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

func TestRetryAfterIsAFloorUnderTheLimiter(t *testing.T) {
	type limiter = workqueue.TypedRateLimiter[string]
	clientGo, ours := workqueue.NewTypedRateLimitingQueue[string], func(l limiter) workqueue.TypedRateLimitingInterface[string] {
		return queue.New(l, queue.Config{})
	}
	tests := []struct {
		name       string
		newQueue   func(limiter) workqueue.TypedRateLimitingInterface[string]
		limiter    time.Duration
		retryAfter int
		want       []int // the seconds at which the key is synced
	}{
		{"a slow limiter on client-go's queue", clientGo, time.Minute, 1, []int{0, 61, 182}},
		{"a slow limiter on a Queue", ours, time.Minute, 1, []int{0, 60, 180}},
		{"a quick limiter on client-go's queue", clientGo, time.Second, 70, []int{0, 71, 143}},
		{"a quick limiter on a Queue", ours, time.Second, 70, []int{0, 70, 140}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := tt.newQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](tt.limiter, time.Hour))
				q.Add(key)
				var syncedAt []int
				start := time.Now()

				runFor(testkit.Silent(t.Context()), t, 200*time.Second, newPolicy(t, update.Options{}), q, 1, func(context.Context, string) update.Status {
					syncedAt = append(syncedAt, int(time.Since(start).Seconds()))
					return update.FromError(apierrors.NewTooManyRequests("slow down", tt.retryAfter))
				})

				assert.Equal(t, tt.want, syncedAt)
			})
		})
	}
}

// syncTime is such that 10,000 keys keep one worker busy for over four minutes.
const syncTime = 25 * time.Millisecond

func TestAnIncompleteChangeStaysAheadOfRoutineWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New[string](nil, queue.Config{})
		for i := range 10_000 {
			q.AddAfter(testkit.Name(i), 0)
		}
		q.Add(key)
		var attempts []time.Time

		runFor(testkit.Silent(t.Context()), t, time.Minute, newPolicy(t, update.Options{}), q, 1, func(_ context.Context, k string) update.Status {
			time.Sleep(syncTime)
			if k == key {
				if attempts = append(attempts, time.Now()); len(attempts) == 1 {
					return update.Incomplete(errBoom)
				}
			}
			return update.Noop("")
		})

		require.Len(t, attempts, 2)
		assert.WithinDuration(t, attempts[0].Add(5*time.Second), attempts[1], 3*syncTime)
	})
}

func TestKeysThatPollLeaveTheUrgentLaneToChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New[string](nil, queue.Config{})
		for i := range 1000 {
			q.Add(testkit.Name(i))
		}
		var syncedAt time.Time
		editedAt := time.Now().Add(3 * time.Minute)
		time.AfterFunc(time.Until(editedAt), func() { q.Add(key) })

		runFor(testkit.Silent(t.Context()), t, 4*time.Minute, newPolicy(t, update.Options{}), q, 1, func(_ context.Context, k string) update.Status {
			if k == key {
				syncedAt = time.Now()
				return update.Noop("")
			}
			time.Sleep(syncTime)
			return update.Incomplete(errBoom)
		})

		assert.WithinDuration(t, editedAt, syncedAt, 2*syncTime)
	})
}

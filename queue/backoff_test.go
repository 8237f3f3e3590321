package queue_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

func TestBackoffDoublesWithJitterUpToTheLimit(t *testing.T) {
	b := queue.Backoff[string](time.Second, time.Minute)
	for _, least := range []time.Duration{1, 2, 4, 8, 16, 32} {
		assert.InDelta(t, 1.125, float64(b.When("a"))/float64(least*time.Second), 0.125)
	}
	atLimit := sets.Set[time.Duration]{}
	for range 200 {
		atLimit.Insert(b.When("a"))
	}
	delays := sets.List(atLimit)
	assert.Greater(t, len(delays), 190)
	assert.GreaterOrEqual(t, delays[0], 48*time.Second)
	assert.LessOrEqual(t, delays[len(delays)-1], time.Minute)
	assert.Equal(t, 206, b.NumRequeues("a"))

	b.Forget("a")
	assert.Zero(t, b.NumRequeues("a"))
	assert.Less(t, b.When("a"), 2*time.Second)
}

func TestBackoffHoldsAtTheExtremes(t *testing.T) {
	for _, bounds := range [][2]time.Duration{{1, 1}, {1, math.MaxInt64}, {math.MaxInt64, math.MaxInt64}} {
		b := queue.Backoff[string](bounds[0], bounds[1])
		for range 100 {
			delay := b.When("a")
			require.Positive(t, delay)
			require.LessOrEqual(t, delay, bounds[1])
		}
	}
	assert.PanicsWithValue(t, "queue: Backoff: base is 0s; use a positive duration", func() { queue.Backoff[string](0, time.Second) })
	assert.PanicsWithValue(t, "queue: Backoff: limit is 1s; use at least base (1m0s)", func() { queue.Backoff[string](time.Minute, time.Second) })
}

func TestFailingKeysDoNotDelayAnothersFirstRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		firstRetry := func(limiter workqueue.TypedRateLimiter[string]) time.Duration {
			for i := range 5000 {
				limiter.When(testkit.Name(i))
			}
			return limiter.When("another")
		}
		assert.Less(t, firstRetry(queue.Backoff[string](5*time.Millisecond, 5*time.Minute)), 7*time.Millisecond)
		assert.Greater(t, firstRetry(workqueue.DefaultTypedControllerRateLimiter[string]()), 8*time.Minute)
	})
}

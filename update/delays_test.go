package update_test

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/update"
)

func TestDelays(t *testing.T) {
	throttled := apierrors.NewTooManyRequests("slow down", 30)
	tests := []struct {
		name   string
		status update.Status
		want   string
	}{
		{"After wakes a Noop", update.Noop("").After(time.Hour), "Forget, AddAfter 1h0m0s"},
		{"After wakes a Fatal", update.Fatal(errBoom).After(time.Hour), "Forget, AddAfter 1h0m0s"},
		{"After replaces the wait", update.Incomplete(errBoom).After(time.Hour), "Forget, AddAfter 1h0m0s"},
		{"After replaces the backoff", update.Recoverable(errBoom).After(time.Hour), "AddAfter 1h0m0s"},
		{"zero asks for nothing", update.Recoverable(errBoom).After(0), "AddRateLimited"},
		{"overdue is a second", update.Success("").After(-time.Hour), "Forget, AddAfter 1s"},
		{"a sibling is scheduled beside the retry", update.Join(update.Noop("").After(time.Hour), update.Recoverable(errBoom)), "AddRateLimited, AddAfter 1h0m0s"},
		{"a sibling does not postpone the wait", update.Join(update.Noop("").After(time.Hour), update.Incomplete(errBoom)), "Forget, AddAfter 5s"},
		{"a sibling can come sooner", update.Join(update.Noop("").After(time.Second), update.Incomplete(errBoom)), "Forget, AddAfter 1s"},
		{"the loser's wait counts", update.Join(update.Recoverable(errBoom).After(time.Hour), update.Incomplete(errBoom)), "AddAfter 5s"},
		{"Retry-After is the least delay", update.Recoverable(throttled), "AddRateLimitedAfter 30s"},
		{"Retry-After outlasts After", update.Recoverable(throttled).After(time.Second), "AddAfter 30s"},
		{"Retry-After is found behind another API error", update.FromError(errors.Join(errConflict, throttled)), "AddRateLimitedAfter 30s"},
		{"Retry-After is found in an Aggregate", update.FromError(utilerrors.NewAggregate([]error{errBoom, throttled})), "AddRateLimitedAfter 30s"},
		{"a wrapped nil API error has none", update.FromError(fmt.Errorf("get: %w", (*apierrors.StatusError)(nil))), "AddRateLimited"},
		{"a Retry-After of zero is none", update.FromError(apierrors.NewServerTimeout(deployments, "get", 0)), "AddRateLimited"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			assert.Equal(t, tt.want, newFixture(t, update.Options{}).apply(tt.status))
		})
	}
}

func TestIncompleteDelayDoublesAndResets(t *testing.T) {
	f := newFixture(t, update.Options{IncompleteDelay: time.Second, MaxIncompleteDelay: 30 * time.Second})
	for _, seconds := range []int{1, 2, 4, 8, 16, 30, 30, 30} {
		assert.Equal(t, fmt.Sprintf("Forget, AddAfter %ds", seconds), f.apply(update.Incomplete(errBoom)))
	}
	f.apply(update.Success("").For(web))

	assert.Equal(t, "Forget, AddAfter 1s", f.apply(update.Incomplete(errBoom)))
	assert.Empty(t, f.log.Errors())
}

func TestIncompleteDelayDoesNotOverflow(t *testing.T) {
	f := newFixture(t, update.Options{MaxIncompleteDelay: math.MaxInt64})
	for range 100 {
		require.Regexp(t, `AddAfter [1-9]`, f.apply(update.Incomplete(errBoom)))
	}
}

func TestAnEditStartsTheIncompleteDelayAgain(t *testing.T) {
	recreated := web.DeepCopy()
	recreated.UID = "new"
	f, waiting := newFixture(t, update.Options{IncompleteDelay: time.Second, MaxIncompleteDelay: time.Minute}), update.Incomplete(errBoom)

	for _, step := range []struct {
		why    string
		status update.Status
		want   string
	}{
		{"the first wait", waiting, "1s"},
		{"an object is named", waiting.For(web), "2s"},
		{"a new generation", waiting.For(edited(1)), "1s"},
		{"no object", waiting, "2s"},
		{"a cache that lags", waiting.For(web), "4s"},
		{"the cache has caught up", waiting.For(edited(1)), "8s"},
		{"a new UID", waiting.For(recreated), "1s"},
	} {
		assert.Equal(t, "Forget, AddAfter "+step.want, f.apply(step.status), step.why)
	}
}

type laneCalls struct{ queueCalls }

func (c *laneCalls) AddAfterInLane(_ string, d time.Duration) {
	c.queueCalls = append(c.queueCalls, "AddAfterInLane "+d.String())
}

func TestAFailureKeepsItsLaneForAMinute(t *testing.T) {
	f, waiting := newFixture(t, update.Options{}), update.Incomplete(errBoom).For(web)

	for _, step := range []struct {
		wait   time.Duration
		status update.Status
		want   string
	}{
		{0, update.Success("").After(time.Second), "AddAfter 1s"},
		{0, waiting, "AddAfterInLane 5s"},
		{59 * time.Second, update.Recoverable(errBoom).After(time.Second), "AddAfterInLane 1s"},
		{time.Second, waiting, "AddAfter 5s"},
		{0, update.Recoverable(errBoom), "AddRateLimited"},
		{0, waiting.For(edited(1)), "AddAfterInLane 5s"},
		{time.Minute, waiting.For(edited(1)), "AddAfter 5s"},
		{0, update.Noop("").After(time.Second), "AddAfter 1s"},
		{0, waiting.For(edited(1)), "AddAfterInLane 5s"},
	} {
		f.clock.Step(step.wait)
		var calls laneCalls
		f.Apply(f.ctx, &calls, key, step.status)
		assert.Equal(t, step.want, calls.queueCalls[len(calls.queueCalls)-1])
	}
}

func TestRetryAfterGoesByAFakeClockThatTheQueueShares(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, update.Options{})
		q := workqueue.NewTypedRateLimitingQueueWithConfig(
			workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Second, time.Hour),
			workqueue.TypedRateLimitingQueueConfig[string]{Clock: f.clock})
		defer q.ShutDown()
		step := func(d time.Duration) {
			f.clock.Step(d)
			synctest.Wait()
		}

		f.Apply(f.ctx, q, key, update.FromError(apierrors.NewTooManyRequests("slow down", 30)))
		step(29 * time.Second)
		assert.Zero(t, q.NumRequeues(key))
		step(time.Second)
		assert.Equal(t, 1, q.NumRequeues(key))
		assert.Zero(t, q.Len())
		step(time.Second)
		assert.Equal(t, 1, q.Len())
	})
}

package update_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"

	"github.com/ctrlsync/ctrlsync/internal/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

func TestInvalidOptionsAreNamed(t *testing.T) {
	for want, opts := range map[string]update.Options{
		"Options.IncompleteDelay is -1s":              {IncompleteDelay: -time.Second},
		"Options.MaxIncompleteDelay is 2s":            {MaxIncompleteDelay: 2 * time.Second},
		"Options.MaxIncompleteDelay is -1s":           {MaxIncompleteDelay: -time.Second},
		"Options.RepeatAfter is 1m0s":                 {RepeatAfter: time.Minute},
		"Options.DrainTimeout is -1s":                 {DrainTimeout: -time.Second},
		"Options.Recorder is a nil *testkit.Recorder": {Recorder: (*testkit.Recorder)(nil)},
	} {
		_, err := update.NewPolicy[string](opts)
		assert.ErrorContains(t, err, want)
	}
}

func TestEachKindHasItsEffects(t *testing.T) {
	tests := []struct {
		status            update.Status
		calls, event, log string
	}{
		{update.Success("boom"), "Forget", "Normal SyncSuccess", "INFO"},
		{update.Noop("boom"), "Forget", "", ""},
		{update.Fatal(errBoom), "Forget", "Warning SyncFatalError", "ERROR"},
		{update.Recoverable(errBoom), "AddRateLimited", "Warning SyncRecoverableError", "ERROR"},
		{update.Incomplete(errBoom), "Forget, AddAfter 5s", "Warning SyncIncomplete", "INFO"},
	}
	for _, tt := range tests {
		t.Run(tt.status.Kind().String(), func(t *testing.T) {
			var outcomes []update.Outcome
			f := newFixture(t, update.Options{Observe: func(_ context.Context, o update.Outcome) { outcomes = append(outcomes, o) }})

			assert.Equal(t, tt.calls, f.apply(tt.status.For(web)))

			var event, log string
			for _, e := range f.events.Events() {
				event += e.Type + " " + e.Reason
			}
			for _, e := range f.log.Entries() {
				log += string(e.Type)
			}
			assert.Equal(t, tt.event, event)
			assert.Equal(t, tt.log, log)
			assert.Equal(t, []update.Outcome{{Kind: tt.status.Kind(), Reason: tt.status.Reason()}}, outcomes)
		})
	}
}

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
		{"Retry-After is the least delay", update.Recoverable(throttled), "AddAfter 30s"},
		{"Retry-After outlasts After", update.Recoverable(throttled).After(time.Second), "AddAfter 30s"},
		{"Retry-After is found behind another API error", update.FromError(errors.Join(errConflict, throttled)), "AddAfter 30s"},
		{"Retry-After is found in an Aggregate", update.FromError(utilerrors.NewAggregate([]error{errBoom, throttled})), "AddAfter 30s"},
		{"a wrapped nil API error has none", update.FromError(fmt.Errorf("get: %w", (*apierrors.StatusError)(nil))), "AddRateLimited"},
		{"a Retry-After of zero is none", update.FromError(apierrors.NewServerTimeout(deployments, "get", 0)), "AddRateLimited"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			assert.Equal(t, tt.want, newFixture(t, update.Options{}).apply(tt.status))
		})
	}
}

func TestBackoffOvertakesAShortRetryAfter(t *testing.T) {
	f := newFixture(t, update.Options{})
	var calls []string
	for range 100 {
		calls = append(calls, f.apply(update.FromError(apierrors.NewTooManyRequests("slow down", 1))))
	}
	assert.Equal(t, []string{"AddAfter 1s", "AddAfter 1.28s", "AddAfter 2.56s"}, calls[7:10])
	assert.Equal(t, "AddAfter 5m0s", calls[99])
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

func TestQuietFailures(t *testing.T) {
	terminating := apierrors.NewForbidden(deployments, "web", errBoom)
	terminating.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
	signal := errors.New("interrupt signal received")
	tests := []struct {
		name           string
		status         update.Status
		stopped, quiet bool
	}{
		{"a Conflict", update.FromError(fmt.Errorf("update: %w", errConflict)), false, true},
		{"a terminating namespace", update.FromError(terminating), false, true},
		{"both", update.Join(update.FromError(errConflict), update.FromError(terminating), update.Success("")), false, true},
		{"Canceled at shutdown", update.FromError(&url.Error{Err: context.Canceled}), true, true},
		{"the cause of the shutdown", update.FromError(&url.Error{Err: signal}), true, true},
		{"Canceled while running", update.FromError(context.Canceled), false, false},
		{"another error at shutdown", update.FromError(errBoom), true, false},
		{"a Conflict with another error", update.FromError(errors.Join(errConflict, errBoom)), false, false},
		{"a Conflict with a Fatal", update.Join(update.FromError(errConflict), update.Fatal(errConflict)), false, false},
		{"AlreadyExists", update.FromError(apierrors.NewAlreadyExists(deployments, "web")), false, false},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			f := newFixture(t, update.Options{})
			if tt.stopped {
				ctx, cancel := context.WithCancelCause(f.ctx)
				cancel(signal)
				f.ctx = ctx
			}
			assert.Equal(t, "AddRateLimited", f.apply(tt.status.For(web)))
			assert.Equal(t, tt.quiet, len(f.events.Events()) == 0)
			assert.Equal(t, tt.quiet, len(f.log.Entries()) == 0)
		})
	}
}

func TestTheFourthConflictInARowIsReported(t *testing.T) {
	f := newFixture(t, update.Options{})
	conflict := update.FromError(errConflict).For(web)
	for _, s := range []update.Status{conflict, conflict, conflict, update.Noop(""), conflict, conflict, conflict} {
		f.apply(s)
	}
	assert.Empty(t, f.events.Events())

	f.apply(conflict)
	assert.Len(t, f.events.Events(), 1)
	assert.Len(t, f.log.Errors(), 1)
}

func TestFailingListsTheLongestFailingFirst(t *testing.T) {
	f := newFixture(t, update.Options{})
	start := f.clock.Now()
	f.Apply(f.ctx, new(queueCalls), "z", update.Recoverable(errBoom))
	f.clock.Step(time.Minute)
	f.Apply(f.ctx, new(queueCalls), "a", update.Fatal(errBoom))
	f.Apply(f.ctx, new(queueCalls), "z", update.Incomplete(errors.New("no secret")).WithReason("NoSecret"))

	assert.Equal(t, []update.Failure[string]{
		{Key: "z", Kind: update.KindIncomplete, Reason: "NoSecret", Message: "no secret", Attempts: 2, Since: start},
		{Key: "a", Kind: update.KindFatal, Reason: "SyncFatalError", Message: "boom", Attempts: 1, Since: start.Add(time.Minute)},
	}, f.Failing())
}

func TestAKeyIsDroppedADayAfterItsRetry(t *testing.T) {
	f := newFixture(t, update.Options{})
	f.apply(update.Incomplete(errBoom).After(48 * time.Hour))

	f.clock.Step(71 * time.Hour)
	assert.Len(t, f.Failing(), 1)
	f.clock.Step(time.Hour)
	assert.Empty(t, f.Failing())
}

func TestRecoveredKeysLeaveNoState(t *testing.T) {
	p, q, ctx := newPolicy(t, update.Options{}), newQueue(t), testkit.Silent(t.Context())
	q.ShutDown() // the rate limiter still counts, and no timer holds memory
	before := testkit.Heap()
	for i := range 10_000 {
		p.Apply(ctx, q, testkit.Name(i), update.Recoverable(errBoom))
	}
	require.Len(t, p.Failing(), 10_000)
	failing := testkit.Heap() - before

	for i := range 10_000 {
		p.Apply(ctx, q, testkit.Name(i), update.Success(""))
		require.Zero(t, q.NumRequeues(testkit.Name(i)))
	}
	assert.Less(t, testkit.Heap()-before, failing/8)
	assert.Empty(t, p.Failing())
}

func TestANoopDoesNotAllocate(t *testing.T) {
	p, q := newPolicy(t, update.Options{Recorder: &testkit.Recorder{}, Observe: func(context.Context, update.Outcome) {}}), newQueue(t)
	ctx, name := t.Context(), testkit.Name(1)
	assert.Zero(t, testing.AllocsPerRun(100, func() { p.Apply(ctx, q, name, update.Noop("fine").For(web)) }))
}

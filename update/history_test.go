package update_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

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

func TestAFatalThatNamesItsObjectStaysForAWeek(t *testing.T) {
	f := newFixture(t, update.Options{})
	f.apply(update.Fatal(errBoom).For(web))
	f.Apply(f.ctx, new(queueCalls), "unnamed", update.Fatal(errBoom))

	f.clock.Step(25 * time.Hour)
	require.Len(t, f.Failing(), 1)
	assert.Equal(t, key, f.Failing()[0].Key)
	f.clock.Step(7*24*time.Hour - 25*time.Hour - time.Second)
	assert.Len(t, f.Failing(), 1)
	f.clock.Step(time.Second)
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

func TestAnOutageLeavesNoMemoryBesideAKeyThatStillFails(t *testing.T) {
	const keys = 20_000
	p, ctx := newPolicy(t, update.Options{}), testkit.Silent(t.Context())
	p.Apply(ctx, new(queueCalls), key, update.Fatal(errBoom))
	before := testkit.Heap()

	for _, s := range []update.Status{update.Recoverable(errBoom), update.Noop("")} {
		for i := range keys {
			p.Apply(ctx, new(queueCalls), testkit.Name(i), s)
		}
	}

	assert.Less(t, testkit.Heap()-before, int64(10*keys), "a map's empty slots take over 24 bytes each")
	assert.Len(t, p.Failing(), 1)
}

func TestLongErrorsAreNotKept(t *testing.T) {
	p, ctx := newPolicy(t, update.Options{}), testkit.Silent(t.Context())
	before := testkit.Heap()
	for i := range 2000 {
		p.Apply(ctx, new(queueCalls), testkit.Name(i), update.Recoverable(errors.New(strings.Repeat("x", 50_000))))
	}

	assert.Less(t, testkit.Heap()-before, int64(5<<20))
	assert.Len(t, p.Failing()[0].Message, 1024)
}

// BenchmarkFailing reports the longest that a sync waits while 100,000 keys are listed.
func BenchmarkFailing(b *testing.B) {
	p, ctx := newPolicy(b, update.Options{}), testkit.Silent(b.Context())
	for i := range 100_000 {
		p.Apply(ctx, new(queueCalls), testkit.Name(i), update.Fatal(errBoom))
	}
	var longest time.Duration
	for b.Loop() {
		listed := make(chan []update.Failure[string], 1)
		go func() { listed <- p.Failing() }()
		for len(listed) == 0 {
			start := time.Now()
			p.Apply(ctx, new(queueCalls), key, update.Noop(""))
			longest = max(longest, time.Since(start))
		}
	}
	b.ReportMetric(float64(longest.Milliseconds()), "ms-blocked")
}

package queue_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

type discard struct{}

func (discard) Add(string)                     {}
func (discard) AddAfter(string, time.Duration) {}

func TestTheSpreadIsEvenFromAnyOffset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for seed := range uint64(20) {
			e, rate := newEnqueuer(t, discard{}, queue.Options{Window: window, Seed: seed + 1}), testkit.NewRate()
			for i := range 10_000 {
				rate.Count(e.Spread(testkit.Name(i)))
			}
			assert.Len(t, rate.PerSecond(), 300)
			assert.LessOrEqual(t, rate.Peak(), 35, "the mean is 33.3")
		}
	})
}

func TestASecondRoundStaysEvenWheneverItComes(t *testing.T) {
	for _, pause := range []time.Duration{time.Second, window / 2, window, window * 3 / 2, 3 * window} {
		synctest.Test(t, func(t *testing.T) {
			q, rate := newQueue(t, queue.Config{}), testkit.NewRate()
			go func() {
				for key, stop := q.Get(); !stop; key, stop = q.Get() {
					rate.Count(0)
					q.Done(key)
				}
			}()
			e := newEnqueuer(t, q, queue.Options{Window: window, Seed: 1})
			for round := range uint64(3) {
				for _, i := range rand.New(rand.NewPCG(round, 0)).Perm(10_000) {
					e.Spread(testkit.Name(i))
				}
				time.Sleep(pause)
			}
			time.Sleep(window)
			assert.LessOrEqual(t, rate.Peak(), 36, "rounds %v apart", pause)
		})
	}
}

func TestAWaitingKeyKeepsItsDueTime(t *testing.T) {
	var q calls
	clock := clocktesting.NewFakeClock(time.Now())
	e := newEnqueuer(t, &q, queue.Options{Window: window, Clock: clock, Seed: 1})

	first := e.Spread("a")
	clock.Step(first / 3)
	second := e.Spread("a")

	assert.Equal(t, first-first/3, second)
	assert.Equal(t, []time.Duration{first, second}, q.delays)
}

func TestSeedMakesTheSpreadRepeatable(t *testing.T) {
	draw := func(seed uint64) time.Duration {
		return newEnqueuer(t, discard{}, queue.Options{Window: window, Seed: seed}).Spread("a")
	}
	assert.Len(t, slices.Compact([]time.Duration{draw(1), draw(1), draw(2), draw(0), draw(0)}), 4)
}

func TestDueTimesThatHavePassedAreDiscarded(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Now())
	e := newEnqueuer(t, discard{}, queue.Options{Window: time.Second, Clock: clock})
	before := testkit.Heap()

	for i := range 200_000 {
		delay := e.Spread(testkit.Name(i))
		require.True(t, delay >= 0 && delay < time.Second)
		clock.Step(time.Millisecond)
	}

	assert.Less(t, testkit.Heap()-before, int64(1<<20))
	runtime.KeepAlive(e)
}

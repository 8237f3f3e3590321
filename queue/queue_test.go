package queue_test

import (
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestInvalidSettingsAreNamed(t *testing.T) {
	for want, cfg := range map[string]queue.Config{
		"queue: Config.RetryRate is -1; use a positive number, or math.Inf(1) for no limit":  {RetryRate: -1},
		"queue: Config.RetryRate is NaN; use a positive number, or math.Inf(1) for no limit": {RetryRate: math.NaN()},
		"queue: Config.CacheTimeout is -1s; use a positive duration, or zero for 2m0s":       {CacheTimeout: -time.Second},
	} {
		assert.PanicsWithValue(t, want, func() { queue.New[string](nil, cfg) })
		assert.PanicsWithValue(t, want, func() { queue.NewFair(nil, namespaceOf, cfg) })
	}
	assert.PanicsWithValue(t, "queue: NewFair: the group function is nil; use New for a queue without groups", func() {
		queue.NewFair[string](nil, nil, queue.Config{})
	})
}

func TestAPauseHoldsWorkersThatAlreadyWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, served := newQueue(t, queue.Config{}), make(chan string, 2)
		for range 2 {
			go func() { served <- serveOne(q) }()
		}
		synctest.Wait()

		q.Pause()
		q.Add("a")
		q.AddAfter("b", time.Second)
		pass(time.Hour)
		assert.Empty(t, served)
		assert.Equal(t, 2, q.Len())

		q.Resume()
		assert.ElementsMatch(t, []string{"a", "b"}, []string{<-served, <-served})
	})
}

func TestAPausedQueueHandsOutNothingAtShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config{})
		q.Add("a")
		q.Pause()
		time.AfterFunc(time.Second, q.ShutDownWithDrain)
		_, stopped := q.Get()
		assert.True(t, stopped)
	})
}

func TestAnUrgentKeyPassesAWholeRestart(t *testing.T) {
	q := newQueue(t, queue.Config{})
	for i := range 100_000 {
		q.AddAfter(testkit.Name(i), 0)
	}
	for range 30 {
		q.Add("urgent")
		ahead := 0
		for serveOne(q) != "urgent" {
			ahead++
		}
		require.LessOrEqual(t, ahead, 1)
	}
}

func TestBusyKeysDoNotStarveTheBackground(t *testing.T) {
	q := newQueue(t, queue.Config{})
	for i := range 100 {
		q.AddAfter("background-"+testkit.Name(i), 0)
	}
	for i := range 50 {
		q.Add(testkit.Name(i))
	}
	for range 100 {
		served := 0
		for range 10 {
			key, _ := q.Get()
			if strings.HasPrefix(key, "background") {
				served++
			} else {
				q.Add(key)
			}
			q.Done(key)
		}
		require.Equal(t, 1, served)
	}
	assert.Equal(t, 50, q.Len())
}

func TestARetryKeepsTheLaneOfItsSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config{})
		q.AddAfter("routine", 0)
		q.Add("edit")
		for range 2 {
			key, _ := q.Get()
			q.AddRateLimited(key)
			q.Done(key)
		}
		q.AddAfter("waiting", 0)
		pass(time.Second)

		assert.Equal(t, []string{"edit", "waiting", "routine"}, serveAll(q))
		assert.Equal(t, 1, q.NumRequeues("edit"))
	})
}

func TestAFakeClockDrivesTheDelays(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Now())
	q := newQueue(t, queue.Config{Clock: clock})
	q.AddAfter("never", math.MaxInt64)
	// The steps race with the queue's goroutine as it sets its timer.
	for range 2000 {
		q.AddAfter("a", time.Minute)
		clock.Step(30 * time.Second)
		require.Zero(t, q.Len())
		runtime.Gosched()
		clock.Step(30 * time.Second)
		require.Equal(t, "a", serveOne(q))
	}
}

// synctest fails a test that leaves a goroutine behind.
//
// queue/metrics.go relies on this, which upstream does not document: In v0.34 the metrics
// goroutine notices a shutdown only at a tick.
func TestShutDownEndsEveryGoroutine(t *testing.T) {
	for name, shutDown := range map[string]func(*queue.Queue[string]){
		"ShutDown": (*queue.Queue[string]).ShutDown, "ShutDownWithDrain": (*queue.Queue[string]).ShutDownWithDrain,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := queue.New[string](nil, queue.Config{Name: "q", MetricsProvider: &metrics{}, Clock: clocktesting.NewFakeClock(time.Now())})
				q.Add("ready")
				q.AddAfter("waiting", time.Second)
				synctest.Wait()

				shutDown(q)
				shutDown(q)
				q.Add("late")
				q.AddAfter("late", 0)
				q.AddAfter("late", time.Second)

				assert.True(t, q.ShuttingDown())
				assert.False(t, q.Cancel("waiting") || q.Cancel("late"))
				assert.Equal(t, []string{"ready"}, serveAll(q))
				_, stopped := q.Get()
				assert.True(t, stopped)
			})
		})
	}
}

func TestShutDownWithDrainWaitsForTheWorkers(t *testing.T) {
	for name, release := range map[string]func(*queue.Queue[string]){
		"Done": func(q *queue.Queue[string]) { q.Done("a") }, "ShutDown": (*queue.Queue[string]).ShutDown,
	} {
		synctest.Test(t, func(t *testing.T) {
			q, start := newQueue(t, queue.Config{}), time.Now()
			q.Add("a")
			q.Get()
			time.AfterFunc(time.Minute, func() { release(q) })
			go q.ShutDownWithDrain()

			q.ShutDownWithDrain()

			assert.Equal(t, time.Minute, time.Since(start), name)
		})
	}
}

// This many keys crowd the queue's table, and make it grow and shrink many times.
func TestVeryManyKeysAreKeptApart(t *testing.T) {
	const keys = 500_000
	q := queue.New[int](nil, queue.Config{})
	for key := range keys {
		q.AddAfter(key, time.Hour)
	}
	// A key must still be found when its neighbours in the table have gone.
	for key := 0; key < keys; key += 2 {
		if !q.Cancel(key) {
			require.FailNow(t, "a delay was lost", key)
		}
	}
	for key := range keys {
		if hadDelay := q.Cancel(key); hadDelay != (key%2 == 1) {
			require.FailNow(t, "another key's delay was found or cancelled", key)
		}
		q.Add(key)
	}
	require.Equal(t, keys, q.Len())

	q.ShutDown()
	for key, stop := q.Get(); !stop; key, stop = q.Get() {
		q.Done(key)
	}
	q.ShutDownWithDrain() // This would wait for ever if Done had not found a key.
}

func TestCancelledKeysHoldNoMemory(t *testing.T) {
	q, before := newQueue(t, queue.Config{}), testkit.Heap()
	q.AddAfter("stays", time.Hour)
	for i := range 100_000 {
		q.AddAfter(testkit.Name(i), time.Hour)
	}
	for i := range 100_000 {
		require.True(t, q.Cancel(testkit.Name(i)))
	}
	assert.Less(t, testkit.Heap()-before, int64(200<<10))
}

func TestFinishedKeysHoldNoMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, before := newQueue(t, queue.Config{}), testkit.Heap()
		for batch := range 1000 {
			for i := range 50 {
				q.Add(testkit.Name(100*batch + i))
				q.AddRateLimited(testkit.Name(100*batch + 50 + i))
			}
			pass(time.Second)
			served := serveAll(q)
			require.Len(t, slices.Compact(served), 100)
			for _, key := range served {
				q.Forget(key)
			}
		}
		assert.Less(t, testkit.Heap()-before, int64(recordLimit))
	})
}

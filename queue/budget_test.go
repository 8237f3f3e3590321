package queue_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

// retrier is one worker that retries a key for as long as fails says, and notes
// when each attempt was.
type retrier struct {
	*queue.Queue[string]
	start time.Time

	mu        sync.Mutex
	attempts  map[string][]time.Duration
	recovered map[string]time.Duration
}

// startRetrier counts a key's attempts from one.
func startRetrier(t *testing.T, q *queue.Queue[string], atLeast time.Duration, fails func(key string, attempt int) bool) *retrier {
	t.Cleanup(q.ShutDown)
	r := &retrier{Queue: q, start: time.Now(), attempts: map[string][]time.Duration{}, recovered: map[string]time.Duration{}}
	go func() {
		for key, stop := q.Get(); !stop; key, stop = q.Get() {
			r.mu.Lock()
			r.attempts[key] = append(r.attempts[key], time.Since(r.start))
			if fails(key, len(r.attempts[key])) {
				q.AddRateLimitedAfter(key, atLeast)
			} else {
				r.recovered[key] = time.Since(r.start)
				q.Forget(key)
			}
			r.mu.Unlock()
			q.Done(key)
		}
	}()
	return r
}

func budgeted() *queue.Queue[string] { return queue.New[string](nil, queue.Config{}) }

func always(string, int) bool { return true }

func (r *retrier) addKeys(prefix string, n int) {
	for i := range n {
		r.Add(prefix + testkit.Name(i))
	}
}

func (r *retrier) timesOf(key string) []time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.attempts[key])
}

func (r *retrier) counts() (attempts, recovered int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, times := range r.attempts {
		attempts += len(times)
	}
	return attempts, len(r.recovered)
}

func TestAnOutageIsProbedGentlyAndItsEndIsNoticedByAll(t *testing.T) {
	tests := []struct {
		name            string
		keys, hopeless  int
		recoveredWithin time.Duration
	}{
		{"5,000 keys", 5000, 0, 10 * time.Second},
		{"300 keys", 300, 0, 30 * time.Second},
		{"as many again never recover", 5000, 5000, 30 * time.Second},
		{"300, and as many again never recover", 300, 300, 30 * time.Second},
	}
	for _, tt := range tests {
		for _, retryAfter := range []time.Duration{0, time.Second} {
			t.Run(fmt.Sprint(tt.name, " with Retry-After ", retryAfter), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					ends := time.Now().Add(10 * time.Minute)
					r := startRetrier(t, budgeted(), retryAfter, func(key string, _ int) bool {
						return time.Now().Before(ends) || strings.HasPrefix(key, "hopeless")
					})
					r.addKeys("", tt.keys)
					r.addKeys("hopeless", tt.hopeless)
					free := 2 * (tt.keys + tt.hopeless)

					pass(time.Minute)
					attempts, _ := r.counts()
					assert.InDelta(t, free+700, attempts, 25)
					pass(9*time.Minute - 1)
					attempts, _ = r.counts()
					assert.LessOrEqual(t, attempts, free+6100)
					pass(tt.recoveredWithin)
					_, recovered := r.counts()
					assert.Equal(t, tt.keys, recovered)
				})
			})
		}
	}
}

func TestAFreshFailureDoesNotWaitBehindHopelessOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRetrier(t, budgeted(), 0, always)
		r.addKeys("", 5000)
		pass(5 * time.Minute)

		r.Add("new")
		pass(5 * time.Second)
		times := r.timesOf("new")
		require.GreaterOrEqual(t, len(times), 5, "the fourth retry")
		assert.Less(t, times[1]-times[0], 7*time.Millisecond, "the first retry")

		// Half of the turns go round in order, which takes 1,000 s.
		pass(time.Hour)
		for i := range 5000 {
			times := r.timesOf(testkit.Name(i))
			require.Greater(t, times[len(times)-1], 40*time.Minute, "key %d starves", i)
		}
	})
}

func TestKeysThatNeedSeveralRetriesPayForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRetrier(t, budgeted(), 0, func(_ string, attempt int) bool { return attempt <= 5 })
		r.addKeys("", 2000)
		pass(time.Minute)

		attempts, recovered := r.counts()
		assert.Equal(t, 2000, recovered)
		assert.Equal(t, 12_000, attempts)
	})
}

func TestAFlappingKeyDoesNotUndoAnothersBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRetrier(t, budgeted(), 0, func(key string, attempt int) bool { return key == "broken" || attempt%3 != 0 })
		r.Add("broken")
		for range 600 {
			r.Add("flapping")
			pass(time.Second)
		}

		assert.Len(t, r.timesOf("flapping"), 1800)
		assert.InDelta(t, 18, len(r.timesOf("broken")), 1)
	})
}

func TestKeysThatFlapDoNotLiftTheLimitForThoseThatNeverRecover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRetrier(t, budgeted(), 0, func(key string, attempt int) bool { return !strings.HasPrefix(key, "flapping") || attempt%3 != 0 })
		r.addKeys("", 10_000)
		pass(time.Minute)
		before, _ := r.counts()
		for range 600 {
			r.addKeys("flapping", 10)
			pass(time.Second)
		}

		attempts, _ := r.counts()
		for i := range 10 {
			attempts -= len(r.timesOf("flapping" + testkit.Name(i)))
		}
		assert.Less(t, attempts-before, 11*600)
	})
}

func TestAKeysRecoveryEarnsRetriesOnceInEachFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(fixedLimiter(), queue.Config{RetryRate: 1})
		r := startRetrier(t, q, 0, func(key string, attempt int) bool { return key != "flapping" || attempt%3 != 0 })
		r.addKeys("", 30)
		pass(time.Minute)
		for range 36 {
			r.Add("flapping")
			pass(20 * time.Second)
		}

		together, bursts := map[time.Duration]int{}, 0
		for i := range 30 {
			for _, at := range r.timesOf(testkit.Name(i)) {
				if together[at]++; at > time.Minute && together[at] == 10 {
					bursts++
				}
			}
		}
		assert.Equal(t, 3, bursts, "in twelve minutes")
	})
}

func TestAZeroRetryRateLimitsOnlyTheDefaultBackoff(t *testing.T) {
	for name, tt := range map[string]struct {
		limiter workqueue.TypedRateLimiter[string]
		rate    float64
		limited bool
	}{
		"a nil limiter":          {nil, 0, true},
		"an infinite rate":       {nil, math.Inf(1), false},
		"the user's own limiter": {queue.Backoff[string](5*time.Millisecond, time.Minute), 0, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := startRetrier(t, queue.New(tt.limiter, queue.Config{RetryRate: tt.rate}), 0, always)
			r.addKeys("", 500)
			pass(10 * time.Second)
			attempts, _ := r.counts()
			assert.Equal(t, tt.limited, attempts <= 2*500+200, "%s: %d attempts", name, attempts)
		})
	}
}

func TestARecoveryHastensOnlyWhatItMay(t *testing.T) {
	tests := []struct {
		name    string
		queue   func() *queue.Queue[string]
		atLeast time.Duration
		want    time.Duration
	}{
		{"the default backoff", budgeted, 0, 0},
		{"not a Retry-After", budgeted, time.Minute, time.Minute},
		{"not the user's limiter", func() *queue.Queue[string] {
			return queue.New(queue.Backoff[string](time.Millisecond, 5*time.Minute), queue.Config{RetryRate: 10})
		}, 0, 4 * time.Minute},
	}
	for _, tt := range tests {
		synctest.Test(t, func(t *testing.T) {
			q := tt.queue()
			defer q.ShutDown()
			q.Add("slow")
			for range 30 {
				failNext(t, q, "slow", 0)
			}
			failNext(t, q, "slow", tt.atLeast)
			failed := time.Now()

			beginRetryOnATurn(t, q, "quick")
			q.Forget("quick")
			q.Done("quick")

			assert.Equal(t, "slow", serveOne(q))
			assert.GreaterOrEqual(t, time.Since(failed), tt.want, tt.name)
			assert.Less(t, time.Since(failed), tt.want+tt.want/4+time.Second, tt.name)
		})
	}
}

// With this rate the budget has one turn, and the next after close to three hours.
const oneTurn = 0.0001

// failNext waits for key, and fails its sync.
func failNext(t *testing.T, q *queue.Queue[string], key string, atLeast time.Duration) {
	t.Helper()
	got, _ := q.Get()
	require.Equal(t, key, got)
	q.AddRateLimitedAfter(key, atLeast)
	q.Done(key)
}

// backOffForMinutes gives key the longest backoff, and uses no turn for that.
func backOffForMinutes(t *testing.T, q *queue.Queue[string], key string, atLeast time.Duration) {
	t.Helper()
	for range 30 {
		q.Cancel(key)
		q.Add(key)
		failNext(t, q, key, atLeast)
	}
}

// beginRetryOnATurn leaves the caller in the second retry of key.
func beginRetryOnATurn(t *testing.T, q *queue.Queue[string], key string) {
	t.Helper()
	q.Add(key)
	failNext(t, q, key, 0)
	failNext(t, q, key, 0)
	got, _ := q.Get()
	require.Equal(t, key, got)
}

func TestATurnFromARecoveryOutlastsARetryAfterAndServesOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := newQueue(t, queue.Config{RetryRate: oneTurn}), time.Now()
		backOffForMinutes(t, q, "slow", time.Minute)
		beginRetryOnATurn(t, q, "quick")
		q.Forget("quick")
		q.Done("quick")

		failNext(t, q, "slow", 0)
		assert.Equal(t, time.Minute, time.Since(start))
		pass(time.Hour)
		assert.Zero(t, q.Len(), "the next retry waits for the budget again")
	})
}

func TestAFreshStartIsNoRecoveryAndMakesTheNextRetryFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config{RetryRate: oneTurn})
		backOffForMinutes(t, q, "slow", 0)
		beginRetryOnATurn(t, q, "shop/web")

		newEnqueuer(t, q, queue.Options{}).OnAdd(testkit.Settled("web"), false)
		q.Done("shop/web")

		require.Equal(t, 1, q.Len(), "the other key keeps its backoff")
		failNext(t, q, "shop/web", 0)
		pass(10 * time.Millisecond)
		assert.Equal(t, []string{"shop/web"}, serveAll(q))
	})
}

func TestAddAndAddAfterAreNeverHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRetrier(t, budgeted(), 0, always)
		r.addKeys("", 5000)
		pass(time.Second)
		// The jitter decides which keys get the budget's first hundred retries.
		key := testkit.Name(2500)
		for i := 2501; i < 2700 && len(r.timesOf(key)) > 2; i++ {
			key = testkit.Name(i)
		}
		require.Len(t, r.timesOf(key), 2)

		r.Add(key)
		r.AddAfter(key, 10*time.Second)
		pass(time.Minute)

		assert.Equal(t, []time.Duration{time.Second, 11 * time.Second}, r.timesOf(key)[2:])
	})
}

func TestRetryTurnsDoNotPileUpDuringAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRetrier(t, budgeted(), 0, always)
		r.addKeys("", 5000)
		pass(time.Minute)
		r.Pause()
		before, _ := r.counts()
		pass(time.Hour)

		r.Resume()
		synctest.Wait()

		after, _ := r.counts()
		assert.Equal(t, 100, after-before, "one burst")
	})
}

func TestRecoveredKeysHoldNoMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, before := newQueue(t, queue.Config{RetryRate: 1000}), testkit.Heap()
		for i := range 30_000 {
			q.Add(testkit.Name(i))
		}
		for range 4 * 30_000 {
			key, _ := q.Get()
			if q.NumRequeues(key) < 3 {
				q.AddRateLimited(key)
			} else {
				q.Forget(key)
			}
			q.Done(key)
		}
		pass(5 * time.Minute) // For that long the queue remembers that a key has recovered.
		assert.Less(t, testkit.Heap()-before, int64(recordLimit))
	})
}

func TestAnyPositiveRetryRateWorks(t *testing.T) {
	for rate, want := range map[float64]int{1e-30: 3, 0.01: 3, 1e30: 8, math.Inf(1): 8} {
		synctest.Test(t, func(t *testing.T) {
			r := startRetrier(t, queue.New[string](nil, queue.Config{RetryRate: rate}), 0, always)
			r.Add("a")
			pass(time.Second)
			assert.Len(t, r.timesOf("a"), want, "rate %v", rate)
		})
	}
}

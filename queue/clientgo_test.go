package queue_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/queue"
)

func TestQueueServesTheSameKeysAsClientGo(t *testing.T) {
	// Each Get takes all that is ready, so that order cannot change what follows.
	play := func(seed uint64, q workqueue.TypedRateLimitingInterface[string]) (rounds [][]string) {
		defer q.ShutDown()
		random := rand.New(rand.NewPCG(seed, 1))
		var held []string
		for range 600 {
			key := fmt.Sprint(random.IntN(12))
			switch op := random.IntN(9); {
			case op < 2:
				q.Add(key)
			case op < 4:
				q.AddAfter(key, time.Duration(random.IntN(7)-1)*time.Second)
			case op == 4:
				q.AddRateLimited(key)
			case op == 5:
				time.Sleep(time.Second)
			case op == 6:
				for q.Len() > 0 {
					key, _ := q.Get()
					held = append(held, key)
				}
				slices.SortFunc(held, cmp.Compare)
				rounds = append(rounds, slices.Clone(held))
			case len(held) > 0:
				q.Done(held[0])
				held = held[1:]
			}
			synctest.Wait()
		}
		return rounds
	}
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			want := play(seed, workqueue.NewTypedRateLimitingQueue(fixedLimiter()))
			require.NotEmpty(t, want)
			require.Equal(t, want, play(seed, queue.New(fixedLimiter(), queue.Config{})), "seed %d", seed)
		})
	}
}

func TestManyProducersAndWorkersLoseNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var keys [32]struct{ wanted, seen, workers atomic.Int64 }
		q := queue.NewFair(nil, func(key int) string { return fmt.Sprint(key % 3) }, queue.Config{Name: "stress", MetricsProvider: &metrics{}, RetryRate: 10})
		var workers, producers sync.WaitGroup
		for range 8 {
			workers.Go(func() {
				for key, stop := q.Get(); !stop; key, stop = q.Get() {
					k := &keys[key]
					assert.EqualValues(t, 1, k.workers.Add(1), "a key is with one worker")
					k.seen.Store(k.wanted.Load())
					runtime.Gosched()
					k.workers.Add(-1)
					q.Forget(key)
					q.Done(key)
				}
			})
		}
		for seed := range uint64(8) {
			producers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 2))
				for range 5000 {
					key, d := random.IntN(len(keys)), time.Duration(random.IntN(3))*time.Millisecond
					switch random.IntN(6) {
					case 0:
						q.AddAfter(key, d)
					case 1:
						q.AddRateLimited(key)
					case 2:
						q.Reschedule(key, d)
					case 3:
						q.Cancel(key)
						q.Pause()
						time.Sleep(d)
						q.Resume()
					default:
						keys[key].wanted.Add(1)
						q.Add(key)
					}
				}
			})
		}
		producers.Wait()
		synctest.Wait()
		for i := range keys {
			assert.Equal(t, keys[i].wanted.Load(), keys[i].seen.Load(), "the last Add of key %d was served", i)
		}
		q.ShutDownWithDrain()
		workers.Wait()
	})
}

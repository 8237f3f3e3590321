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

const retryDelay = 3 * time.Second

func fixedLimiter() workqueue.TypedRateLimiter[string] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[string](retryDelay, retryDelay)
}

// model is the Queue's contract, written the slow and plain way.
type model struct {
	dropTimers         bool
	urgent, background []string
	passed             int
	syncing, again     map[string]bool // the values say whether the sync is urgent
	timers             []modelTimer
}

type modelTimer struct {
	key    string
	due    time.Time
	urgent bool
}

func (m *model) ready(key string, urgent bool) {
	_, syncing := m.syncing[key]
	switch {
	case syncing:
		m.again[key] = m.again[key] || urgent
	case slices.Contains(m.urgent, key):
	case urgent:
		m.background = slices.DeleteFunc(m.background, func(k string) bool { return k == key })
		m.urgent = append(m.urgent, key)
	case !slices.Contains(m.background, key):
		m.background = append(m.background, key)
	}
}

func (m *model) cancel(key string) bool {
	before := len(m.timers)
	m.timers = slices.DeleteFunc(m.timers, func(t modelTimer) bool { return t.key == key })
	return len(m.timers) < before
}

func (m *model) add(key string, d time.Duration, urgent bool) {
	if d <= 0 {
		if m.dropTimers {
			m.cancel(key)
		}
		m.ready(key, urgent)
		return
	}
	timer := modelTimer{key, time.Now().Add(d), urgent}
	if i := slices.IndexFunc(m.timers, func(t modelTimer) bool { return t.key == key }); i >= 0 {
		m.timers[i].urgent = m.timers[i].urgent || urgent
		if !timer.due.Before(m.timers[i].due) {
			return
		}
		timer.urgent = m.timers[i].urgent
		m.cancel(key)
	}
	m.timers = append(m.timers, timer)
}

func (m *model) fire() {
	slices.SortStableFunc(m.timers, func(a, b modelTimer) int { return a.due.Compare(b.due) })
	for len(m.timers) > 0 && !m.timers[0].due.After(time.Now()) {
		m.ready(m.timers[0].key, m.timers[0].urgent)
		m.timers = m.timers[1:]
	}
}

func (m *model) get() string {
	line := &m.urgent
	if len(m.urgent) == 0 || len(m.background) > 0 && m.passed == 9 {
		line = &m.background
	}
	if m.passed++; line == &m.background || len(m.background) == 0 {
		m.passed = 0
	}
	key := (*line)[0]
	*line, m.syncing[key] = (*line)[1:], line == &m.urgent
	return key
}

func (m *model) done(key string) {
	delete(m.syncing, key)
	if urgent, again := m.again[key]; again {
		delete(m.again, key)
		m.ready(key, urgent)
	}
}

func TestQueueFollowsTheModel(t *testing.T) {
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			m := &model{dropTimers: seed%2 == 1, syncing: map[string]bool{}, again: map[string]bool{}}
			q := queue.New(fixedLimiter(), queue.Config{DropTimers: m.dropTimers})
			defer q.ShutDown()
			var held []string

			for step := range 1000 {
				key, d := fmt.Sprint(random.IntN(4+int(seed))), time.Duration(random.IntN(7)-1)*time.Second
				switch op := random.IntN(13); {
				case op < 3:
					q.Add(key)
					m.add(key, 0, true)
				case op < 5:
					q.AddAfter(key, d)
					m.add(key, d, false)
				case op == 5:
					q.AddRateLimited(key)
					m.add(key, retryDelay, m.syncing[key])
				case op == 6:
					q.Reschedule(key, d)
					m.cancel(key)
					m.add(key, d, false)
				case op == 7:
					require.Equal(t, m.cancel(key), q.Cancel(key), "seed %d step %d", seed, step)
				case op == 8:
					pass(time.Second)
					m.fire()
				case op < 11 && q.Len() > 0:
					got, _ := q.Get()
					require.Equal(t, m.get(), got, "seed %d step %d", seed, step)
					held = append(held, got)
				case len(held) > 0:
					q.Done(held[0])
					m.done(held[0])
					held = held[1:]
				}
				require.Equal(t, len(m.urgent)+len(m.background), q.Len(), "seed %d step %d", seed, step)
			}
		})
	}
}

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
		q := queue.New[int](nil, queue.Config{Name: "stress", MetricsProvider: &metrics{}})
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
						time.Sleep(d)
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

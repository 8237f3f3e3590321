package informer_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// resyncing starts an informer on client with one handler, which calls onUpdate.
func resyncing(t *testing.T, client *scripted, period time.Duration, onUpdate func(old, obj any)) {
	t.Helper()
	f := newFactory(t, informer.Options{Resync: informer.Resync{Default: period}})
	testkit.Must(testkit.Must(informer.For(f, client.in)).AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: onUpdate}))
	start(t, f)
}

func TestEachObjectIsReplayedOnceAPeriodEvenly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const objects, period = 30_000, 300 * time.Second
		client, rate := newScripted(objects), testkit.NewRate()
		var mu sync.Mutex
		replays := map[any][]time.Time{}
		resyncing(t, client, period, func(old, obj any) {
			mu.Lock()
			defer mu.Unlock()
			if old == obj {
				rate.Count(0)
				replays[obj] = append(replays[obj], time.Now())
			}
		})
		lists := client.lists.Load()
		pass(2 * period)

		mu.Lock()
		defer mu.Unlock()
		require.Len(t, replays, objects)
		for _, times := range replays {
			require.Len(t, times, 2)
			require.Equal(t, period, times[1].Sub(times[0]))
		}
		assert.LessOrEqual(t, rate.Peak(), 105, "the mean is 100")
		assert.Equal(t, lists, client.lists.Load())
	})
}

func TestReplaysStayInOrderWithRealEvents(t *testing.T) {
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			client, f := newScripted(0), newFactory(t, informer.Options{Resync: informer.Resync{Default: time.Second}})
			var busy atomic.Bool
			var replays atomic.Int32
			current, pauses := map[string]any{}, rand.New(rand.NewPCG(seed, 1))
			handle := func(old, obj any, name string) {
				assert.False(t, busy.Swap(true), "calls are sequential")
				if old != nil && obj != nil {
					assert.Same(t, current[name], old, "an update follows from what the handler last saw")
				}
				if old == obj {
					replays.Add(1)
				}
				current[name] = obj
				time.Sleep(time.Duration(pauses.IntN(60)) * time.Millisecond) // the store runs ahead
				busy.Store(false)
			}
			testkit.Must(testkit.Must(informer.For(f, client.in)).AddEventHandler(cache.ResourceEventHandlerFuncs{
				AddFunc:    func(obj any) { handle(nil, obj, obj.(*corev1.ConfigMap).Name) },
				UpdateFunc: func(old, obj any) { handle(old, obj, obj.(*corev1.ConfigMap).Name) },
				DeleteFunc: func(old any) { handle(old, nil, old.(*corev1.ConfigMap).Name) },
			}))
			start(t, f)

			random, exists := rand.New(rand.NewPCG(seed, 2)), map[string]bool{}
			for version := range 500 {
				obj := configMap("shop", testkit.Name(random.IntN(10)))
				obj.ResourceVersion = strconv.Itoa(version + 2)
				event := watch.Added
				if exists[obj.Name] {
					event = []watch.EventType{watch.Modified, watch.Modified, watch.Deleted}[random.IntN(3)]
				}
				exists[obj.Name] = event != watch.Deleted
				client.events <- watch.Event{Type: event, Object: obj}
				time.Sleep(time.Duration(random.IntN(50)) * time.Millisecond)
			}
			pass(time.Minute)
			assert.Greater(t, replays.Load(), int32(100))
		})
	}
}

func TestASlowHandlerGrowsNoBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var slow atomic.Bool
		slow.Store(true)
		client, rate, sawUpdate := newScripted(1000), testkit.NewRate(), make(chan time.Time, 1)
		resyncing(t, client, 10*time.Second, func(old, obj any) {
			if rate.Count(0); old != obj {
				sawUpdate <- time.Now()
			}
			if slow.Load() {
				time.Sleep(time.Second)
			}
		})
		pass(time.Hour)

		sent := time.Now()
		client.events <- watch.Event{Type: watch.Modified, Object: configMap("shop", testkit.Name(0))}
		assert.LessOrEqual(t, (<-sawUpdate).Sub(sent), time.Second, "a real event waits for one replay at most")

		slow.Store(false)
		before := rate.Total()
		pass(21 * time.Second)
		assert.LessOrEqual(t, rate.Peak(), 120, "no burst makes up for lost time")
		assert.InDelta(t, 2000, rate.Total()-before, 30)
	})
}

func TestAHandlersOwnPeriodIsHonoured(t *testing.T) {
	for _, kindPeriod := range []time.Duration{0, 10 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			f := newFactory(t, informer.Options{Resync: informer.Resync{Default: kindPeriod}})
			inf := testkit.Must(informer.For(f, newScripted(1).in))
			start(t, f)
			logs := map[time.Duration]*eventLog{0: {}, time.Millisecond: {}, 4 * time.Second: {}, 25 * time.Second: {}}
			for period, log := range logs {
				testkit.Must(inf.AddEventHandlerWithResyncPeriod(log, period))
			}
			_, err := inf.AddEventHandlerWithResyncPeriod(&eventLog{}, -time.Second)
			require.ErrorContains(t, err, "the period is -1s")
			pass(100 * time.Second)

			for period, want := range map[time.Duration]int{0: 0, time.Millisecond: 100, 4 * time.Second: 25, 25 * time.Second: 4} {
				assert.Len(t, logs[period].take()[1:], want, period)
			}
		})
	}
}

func TestARemovedHandlerGetsNoMoreReplays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFactory(t, informer.Options{Resync: informer.Resync{Default: time.Minute}})
		inf := testkit.Must(informer.For(f, newScripted(10).in))
		var calls atomic.Int32
		var registration cache.ResourceEventHandlerRegistration
		registration = testkit.Must(inf.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) {
			calls.Add(1)
			assert.NoError(t, inf.RemoveEventHandler(registration))
		}}))
		start(t, f)
		pass(time.Hour)

		assert.EqualValues(t, 1, calls.Load())
		require.NoError(t, inf.RemoveEventHandler(registration))
		<-registration.(interface{ ShutdownChan() <-chan struct{} }).ShutdownChan()
	})
}

// On a resyncing client-go informer, this handler would lose the update: the
// fake leaves the resourceVersion as it was.
func TestAHandlerWithoutResyncGetsAFakesUpdates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, f := fake.NewClientset(configMap("shop", "a")), newFactory(t, informer.Options{Resync: informer.Resync{Default: time.Second}})
		inf, events := testkit.Must(informer.For(f, client.CoreV1().ConfigMaps)), &eventLog{}
		testkit.Must(inf.AddEventHandlerWithResyncPeriod(events, 0))
		other := listen(inf)
		start(t, f)
		pass(time.Minute)

		testkit.Must(client.CoreV1().ConfigMaps("shop").Update(t.Context(), configMap("shop", "a"), metav1.UpdateOptions{}))
		synctest.Wait()

		assert.Equal(t, []string{"add a", "update a"}, events.take())
		assert.True(t, slices.Contains(other.take(), "resync a"))
	})
}

func TestResyncInBurstsIsClientGos(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, inf := newAPIServer(2, true).inform(t, informer.Options{Resync: informer.Resync{Default: time.Minute}, ResyncInBursts: true})
		events, without := listen(inf), &eventLog{}
		testkit.Must(inf.AddEventHandlerWithResyncPeriod(without, 0))
		start(t, f)
		events.take()
		without.take()

		for range 2 {
			pass(59 * time.Second)
			assert.Empty(t, events.take())
			pass(time.Second)
			assert.ElementsMatch(t, []string{"resync app-000000", "resync app-000001"}, events.take())
		}
		assert.Empty(t, without.take())
	})
}

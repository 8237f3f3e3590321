package scenario_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/scenario"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

const window = 300 * time.Second

func TestMain(m *testing.M) {
	testkit.AllowVirtualTime()
	m.Run()
}

func onEachQueue(t *testing.T, test func(*testing.T, scenario.Queue)) {
	t.Helper()
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName]
	for name, newQueue := range map[string]func() scenario.Queue{
		"client-go": func() scenario.Queue { return workqueue.NewTypedRateLimitingQueue(limiter(time.Second, time.Hour)) },
		"ctrlsync":  func() scenario.Queue { return queue.New(limiter(time.Second, time.Hour), queue.Config{}) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newQueue()) })
		})
	}
}

// journal is a sync function that notes each call.
type journal struct {
	*testkit.Rate
	mu    sync.Mutex
	names []string
}

func newJournal() *journal { return &journal{Rate: testkit.NewRate()} }

func (j *journal) sync(_ context.Context, key cache.ObjectName) update.Status {
	j.Count(0)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.names = append(j.names, key.Name)
	return update.Noop("")
}

// during returns the names that are synced in the next d.
func (j *journal) during(d time.Duration) []string {
	time.Sleep(d)
	synctest.Wait()
	j.mu.Lock()
	defer j.mu.Unlock()
	names := j.names
	j.names = nil
	return names
}

func resyncOwners(period time.Duration) informer.Resync {
	return informer.Resync{Kinds: map[schema.GroupKind]time.Duration{testkit.DeploymentKind: period}}
}

func TestAMixedFleetGivesFourHundredEvents(t *testing.T) {
	want := map[string]int{"SyncSuccess": 200, "SyncFatalError": 100, "SyncIncomplete": 100}
	assert.Equal(t, want, scenario.EventWrites(t, scenario.ToolsRecord, scenario.MixedFleetOnCtrlsync))
	assert.Equal(t, want, scenario.EventWrites(t, scenario.ToolsEvents, scenario.MixedFleetOnCtrlsync))
}

func TestARestartIsEven(t *testing.T) {
	for _, period := range []time.Duration{0, window / 3, window / 2} {
		t.Run(fmt.Sprint("resync ", period), func(t *testing.T) {
			onEachQueue(t, func(t *testing.T, q scenario.Queue) {
				j := newJournal()
				scenario.Controller{
					Client: scenario.Fleet(10_000, period > 0), Queue: q, Sync: j.sync,
					Resync: resyncOwners(period), Enqueue: queue.Options{Window: window, Seed: 1},
				}.Start(t)

				names := j.during(window - 1)
				assert.Len(t, names, 10_000)
				assert.Len(t, slices.Compact(slices.Sorted(slices.Values(names))), 10_000)
				j.during(window)
				assert.LessOrEqual(t, j.Peak(), 36, "1.1 times the mean is 36.7")
			})
		})
	}
}

func TestResyncingOnlyThePrimaryKindSyncsEachOwnerOnceAPeriod(t *testing.T) {
	onEachQueue(t, func(t *testing.T, q scenario.Queue) {
		childQueue, j := workqueue.NewTypedDelayingQueue[string](), newJournal()
		defer childQueue.ShutDown()
		children, err := queue.NewEnqueuer(childQueue, cache.ObjectName.String, queue.Options{})
		require.NoError(t, err)
		scenario.Controller{Client: scenario.Fleet(100, true), Queue: q, Sync: j.sync, Resync: resyncOwners(time.Minute), Children: children}.Start(t)
		j.during(time.Minute)
		for range 100 {
			key, _ := childQueue.Get()
			childQueue.Done(key)
		}

		for range 5 {
			names := j.during(time.Minute)
			assert.Len(t, names, 100)
			assert.Len(t, slices.Compact(slices.Sorted(slices.Values(names))), 100)
		}
		assert.Zero(t, childQueue.Len())
	})
}

func TestUrgentObjectsRunBeforeASpreadRestart(t *testing.T) {
	for _, withChildren := range []bool{false, true} {
		onEachQueue(t, func(t *testing.T, q scenario.Queue) {
			unobserved, deleting := testkit.Settled("unobserved"), testkit.Settled("deleting")
			unobserved.Generation++
			deleting.DeletionTimestamp = &metav1.Time{Time: time.Now()}
			client, j := scenario.Fleet(5000, withChildren, unobserved, deleting), newJournal()
			// The window is long enough that no settled key is due while the caches sync.
			scenario.Controller{Client: client, Queue: q, Sync: j.sync, Enqueue: queue.Options{Window: 5000 * time.Second, Seed: 1}}.Start(t)

			_, err := client.AppsV1().Deployments(testkit.Namespace).Create(t.Context(), testkit.Settled("created"), metav1.CreateOptions{})
			require.NoError(t, err)

			assert.ElementsMatch(t, []string{"unobserved", "deleting", "created"}, j.during(0))
			for range 10 {
				assert.InDelta(t, 500, len(j.during(500*time.Second)), 4)
			}
		})
	}
}

func TestAFleetWideChangeIsSpreadButADeletionIsNot(t *testing.T) {
	onEachQueue(t, func(t *testing.T, q scenario.Queue) {
		client, j := scenario.Fleet(1000, false), newJournal()
		scenario.Controller{Client: client, Queue: q, Sync: j.sync, Enqueue: queue.Options{Window: window, SpreadUpdates: true, Seed: 1}}.Start(t)
		j.during(window)

		api := client.AppsV1().Deployments(testkit.Namespace)
		for i := range 1000 {
			d := testkit.Settled(testkit.Name(i))
			d.Generation, d.ResourceVersion = 3, "2"
			_, err := api.Update(t.Context(), d, metav1.UpdateOptions{})
			require.NoError(t, err)
			synctest.Wait() // a fake's watch holds only 100 events
		}
		require.NoError(t, api.Delete(t.Context(), testkit.Name(7), metav1.DeleteOptions{}))

		assert.Equal(t, []string{testkit.Name(7)}, j.during(0))
		// A Queue knows that the sync of the deletion has dealt with the edit too.
		others := slices.DeleteFunc(j.during(window), func(name string) bool { return name == testkit.Name(7) })
		assert.Len(t, others, 999)
		assert.LessOrEqual(t, j.Peak(), 6)
	})
}

func TestAChangingMessageDoesNotDefeatTheBackoff(t *testing.T) {
	const afterTheWrite = 10 * time.Millisecond
	tests := []struct {
		name string
		lag  time.Duration
		want []int
	}{
		{"the event follows the end of the sync", 2 * afterTheWrite, []int{1, 1, 0, 1, 0, 0, 0, 1}},
		// The key is not failing until its first sync ends, so that sync's event wakes it once.
		{"the event precedes the end of the sync", 0, []int{2, 1, 0, 0, 0, 1}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			onEachQueue(t, func(t *testing.T, q scenario.Queue) {
				behind := testkit.Settled("behind")
				behind.Generation++
				behind.Status.Conditions = []appsv1.DeploymentCondition{{Type: "Ready"}}
				client, j := scenario.Fleet(0, false, behind), newJournal()
				fakeserver.Serve(t, client).Lag("deployments", tt.lag)
				api := client.AppsV1().Deployments(behind.Namespace)
				scenario.Controller{Client: client, Queue: q, Sync: func(ctx context.Context, key cache.ObjectName) update.Status {
					j.sync(ctx, key)
					d := testkit.Must(api.Get(ctx, key.Name, metav1.GetOptions{}))
					d.Status.Conditions[0].Message = fmt.Sprint("attempt ", j.Total())
					_, err := api.UpdateStatus(ctx, d, metav1.UpdateOptions{})
					time.Sleep(afterTheWrite)
					return update.Recoverable(errors.Join(errors.New("down"), err))
				}}.Start(t)

				j.during(10 * time.Second)
				written, err := api.Get(t.Context(), behind.Name, metav1.GetOptions{})
				require.NoError(t, err)
				assert.Equal(t, "attempt 4", written.Status.Conditions[0].Message)
				assert.Equal(t, tt.want, j.PerSecond())
			})
		})
	}
}

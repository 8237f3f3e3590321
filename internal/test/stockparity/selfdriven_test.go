package stockparity_test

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
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

// The controllers here have one object, and are woken by their own status writes.

const selfLag = 20 * time.Millisecond

var (
	defaults   = ourLoop(newOurQueue, queue.Options{})
	bothQueues = map[string]loop{"a Queue": defaults, "client-go's queue": ourLoop(newStockQueue, queue.Options{})}
	errBackend = errors.New("the backend is down")
)

// step is one sync. It changes the status, and calls did for the work that the test counts.
type step func(status *appsv1.DeploymentStatus, did func(), again func(time.Duration)) error

// runFor returns when the work was done, from the start.
func runFor(t *testing.T, start loop, length time.Duration, do step) (times []time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var done []time.Duration
		client, began := fake.NewSimpleClientset(), time.Now()
		fakeserver.Serve(t, client).Lag("deployments", selfLag)
		(&world{Interface: client, ctx: t.Context()}).createDeployment("web")
		did := func() {
			mu.Lock()
			defer mu.Unlock()
			done = append(done, time.Since(began))
		}
		start(t, client, style{primary: deploymentKind, sync: func(ctx context.Context, c controller, key cache.ObjectName) error {
			d := cached[*appsv1.Deployment](c.primary, key)
			result := do(&d.Status, did, func(after time.Duration) { c.queue.AddAfter(key, after) })
			if _, err := c.AppsV1().Deployments(ns).UpdateStatus(ctx, d, metav1.UpdateOptions{}); err != nil {
				return err
			}
			return result
		}})
		time.Sleep(length)
		mu.Lock()
		defer mu.Unlock()
		times = slices.Clone(done)
		t.Cleanup(func() { time.Sleep(2 * time.Second) }) // A sync may still be asleep.
	})
	return times
}

func stamp(status *appsv1.DeploymentStatus, message string) {
	status.Conditions = []appsv1.DeploymentCondition{{Type: "Ran", LastUpdateTime: metav1.Now().Rfc3339Copy(), Message: message}}
}

// job runs each period. The event of its status write plans the next run.
func job(period time.Duration, fails func() bool) step {
	return func(status *appsv1.DeploymentStatus, did func(), again func(time.Duration)) error {
		if len(status.Conditions) > 0 {
			if left := period - time.Since(status.Conditions[0].LastUpdateTime.Time); left > 0 {
				again(left)
				return nil
			}
		}
		if fails() {
			return errBackend
		}
		did()
		stamp(status, "")
		time.Sleep(time.Millisecond)
		return nil
	}
}

func TestAJobThatPlansItsNextRunFromItsOwnStatusEventKeepsRunning(t *testing.T) {
	hourly := job(time.Hour, func() bool { return false })
	require.Len(t, runFor(t, stockLoop, 24*time.Hour-time.Minute, hourly), 24)
	for name, ours := range bothQueues {
		assert.Len(t, runFor(t, ours, 24*time.Hour-time.Minute, hourly), 24, name)
	}
}

func TestAJobThatRunsEveryFewSecondsIsNeverSlowedLikeALoop(t *testing.T) {
	for _, period := range []time.Duration{2 * time.Second, 7 * time.Second} {
		for name, ours := range bothQueues {
			runs := append(runFor(t, ours, 20*time.Minute, job(period, func() bool { return false })), 20*time.Minute)
			for i := 1; i < len(runs); i++ {
				require.LessOrEqual(t, runs[i]-runs[i-1], 2*timeBound+time.Second, "each %v, on %s", period, name)
			}
		}
	}
}

func TestAJobThatFailsOnceMissesNoRun(t *testing.T) {
	for name, start := range map[string]loop{"stock": stockLoop, "a Queue": defaults, "client-go's queue": bothQueues["client-go's queue"]} {
		attempts := 0
		runs := runFor(t, start, 10*time.Minute-time.Second, job(time.Minute, func() bool { attempts++; return attempts == 3 }))
		assert.Len(t, runs, 10, name)
	}
}

func TestAThousandStepsThatEachStartTheNextAreAsFastAsOnStock(t *testing.T) {
	for name, result := range map[string]error{"nil": nil, "a quiet Incomplete": update.Incomplete(errors.New("more to do")).Quiet().Err()} {
		steps := func(status *appsv1.DeploymentStatus, did func(), _ func(time.Duration)) error {
			if status.Replicas == 1000 {
				return nil
			}
			time.Sleep(100 * time.Millisecond)
			if status.Replicas++; status.Replicas == 1000 {
				did()
			}
			return result
		}
		stock, ours := runFor(t, stockLoop, 5*time.Minute, steps), runFor(t, defaults, 5*time.Minute, steps)
		require.NotEmpty(t, stock, name)
		require.NotEmpty(t, ours, name)
		assert.LessOrEqual(t, ours[0], stock[0]+timeBound, name)
	}
}

func TestAFailureWithANewTextEachTimeFollowsItsBackoff(t *testing.T) {
	failing := func(status *appsv1.DeploymentStatus, did func(), _ func(time.Duration)) error {
		did()
		stamp(status, fmt.Sprint("request ", time.Now().UnixNano(), " failed"))
		return errBackend
	}
	assert.Greater(t, len(runFor(t, stockLoop, 10*time.Second, failing)), 400)
	for name, ours := range bothQueues {
		assert.Less(t, len(runFor(t, ours, 10*time.Minute, failing)), 25, name)
	}
}

func TestACounterInTheStatusIsSlowedHoweverTheSyncEnds(t *testing.T) {
	for _, status := range []update.Status{
		update.Noop(""), update.Success("counted"), update.Recoverable(errBackend), update.Incomplete(errBackend), update.Fatal(errBackend),
	} {
		syncs := runFor(t, defaults, 10*time.Minute, func(s *appsv1.DeploymentStatus, did func(), _ func(time.Duration)) error {
			did()
			s.Replicas++
			return status.Err()
		})
		assert.Less(t, len(syncs), 2200, status.Kind())
		assert.Greater(t, syncs[len(syncs)-1], 10*time.Minute-2*timeBound, "%v: it is slowed, not stopped", status.Kind())
	}
}

func stampsAfter(d time.Duration) step {
	return func(status *appsv1.DeploymentStatus, did func(), _ func(time.Duration)) error {
		did()
		time.Sleep(d)
		stamp(status, "")
		return nil
	}
}

func TestASlowSyncThatStampsTheTimeRunsUnderAThousandTimesADay(t *testing.T) {
	for name, ours := range bothQueues {
		syncs := runFor(t, ours, 24*time.Hour, stampsAfter(1200*time.Millisecond))
		assert.Less(t, len(syncs), 1000, name)
		for i := 1; i < len(syncs); i++ {
			require.LessOrEqual(t, syncs[i]-syncs[i-1], 5*time.Minute+2*time.Second, name)
		}
	}
}

func TestAQuickSyncThatStampsTheTimeStopsAsOnStock(t *testing.T) {
	// With a burst of one it has to get past a wait first.
	for _, start := range []loop{stockLoop, defaults, ourLoop(newOurQueue, queue.Options{StatusPace: queue.Pace{Interval: 10 * time.Second}})} {
		syncs := runFor(t, start, time.Hour, stampsAfter(600*time.Millisecond))
		assert.Less(t, syncs[len(syncs)-1], 5*time.Minute)
	}
}

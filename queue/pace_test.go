package queue_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

func changeStatus(e *queue.Enqueuer[string], times int) {
	for range times {
		e.OnUpdate(testkit.Settled("web"), edited(func(d *appsv1.Deployment) { d.Status.Replicas++ }))
	}
}

func wakeUps(q *calls) int { return strings.Count(q.take(), now) }

func TestInvalidPacesAreNamed(t *testing.T) {
	for want, pace := range map[string]queue.Pace{
		"Pace.Burst is -1":                       {Burst: -1, Interval: time.Second},
		"Pace.Interval is -1s":                   {Interval: -time.Second},
		"Pace.Burst is 3, but its Interval is 0": {Burst: 3},
	} {
		_, err := queue.NewEnqueuer(&calls{}, cache.ObjectName.String, queue.Options{StatusPace: pace})
		require.ErrorContains(t, err, "queue: Options.Status"+want)
		assert.PanicsWithValue(t, strings.Replace(err.Error(), "Options.Status", "RelatedOptions.", 1), func() {
			newEnqueuer(t, &calls{}, queue.Options{}).Related(itself, queue.RelatedOptions{Pace: pace})
		})
	}
}

func TestStatusChangesArePacedAndTheLastIsNeverLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f failing
		e, q := newEnqueuer(t, &f, queue.Options{}), &f.calls
		changeStatus(e, 1000)
		assert.Equal(t, 50, wakeUps(q))

		pass(10*time.Second - 1)
		assert.Zero(t, wakeUps(q))
		pass(1)
		assert.Equal(t, now, q.take(), "an Add, and so urgent")
		pass(100 * time.Second)
		assert.Zero(t, wakeUps(q))

		changeStatus(e, 1000)
		assert.Equal(t, 10, wakeUps(q), "the burst comes back at the same rate")
	})
}

func TestAHealthyKeyHasALongBurstUnlessThePaceIsTheUsers(t *testing.T) {
	for pace, burst := range map[queue.Pace]int{{}: 2000, {Burst: 50, Interval: 10 * time.Second}: 50} {
		synctest.Test(t, func(t *testing.T) {
			var q calls
			changeStatus(newEnqueuer(t, &q, queue.Options{StatusPace: pace}), 3000)
			assert.Equal(t, burst, wakeUps(&q))
			pass(10 * time.Second)
			assert.Equal(t, 1, wakeUps(&q))
		})
	}
}

// moveATime sends an update in which only a time in the status has moved.
func moveATime(e *queue.Enqueuer[string]) {
	at := func(second int64) *appsv1.Deployment {
		return edited(func(d *appsv1.Deployment) {
			d.ResourceVersion, d.Status.Conditions = fmt.Sprint(second), []appsv1.DeploymentCondition{{LastUpdateTime: metav1.Unix(second, 0)}}
		})
	}
	e.OnUpdate(at(1), at(2))
}

func TestAKeyThatKeepsWakingItselfWaitsLongerEachTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config{})
		e := newEnqueuer(t, q, queue.Options{})
		waits := func(n int) (seconds []int) {
			for range n {
				moveATime(e)
				began := time.Now()
				serveOne(q)
				seconds = append(seconds, int(time.Since(began).Seconds()))
			}
			return seconds
		}
		assert.Equal(t, make([]int, 50), waits(50))
		assert.Equal(t, []int{10, 0, 20, 0, 40, 0, 80, 0, 160, 0, 300, 0, 300, 0}, waits(14))

		pass(11 * time.Second)
		assert.Equal(t, make([]int, 50), waits(50), "a pause ends the row")
	})
}

func TestSomeoneElsesHeartbeatIsAnsweredEachInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q calls
		e := newEnqueuer(t, &q, queue.Options{})
		for range 300 {
			for range 7 {
				moveATime(e)
				pass(2 * time.Second)
			}
			require.Positive(t, wakeUps(&q))
		}
	})
}

func TestAFailingKeysMovedTimeWaitsForItsRecoveryOrFiveMinutes(t *testing.T) {
	for recoversAfter, want := range map[time.Duration]time.Duration{41500 * time.Millisecond: 42 * time.Second, time.Hour: 5 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			q, start := newQueue(t, queue.Config{}), time.Now()
			e := newEnqueuer(t, q, queue.Options{})
			q.NoteResult("shop/web", "Fatal", "no such port", true)
			time.AfterFunc(recoversAfter, func() { q.NoteResult("shop/web", "Success", "", false) })
			moveATime(e)
			pass(30 * time.Second)
			moveATime(e)

			serveOne(q)
			assert.Equal(t, want, time.Since(start))
			pass(2 * time.Hour)
			assert.Zero(t, q.Len())
		})
	}
}

func TestAChangedOfTheUsersIsNotPaced(t *testing.T) {
	var q calls
	e := newEnqueuer(t, &q, queue.Options{Changed: func(_, _ metav1.Object) bool { return true }})
	changeStatus(e, 1000)
	assert.Equal(t, 1000, wakeUps(&q))

	for range 1000 {
		e.OnUpdate(testkit.Settled("web"), edited(func(d *appsv1.Deployment) { d.Generation++; d.Status.Replicas++ }))
	}
	assert.Equal(t, 1000, wakeUps(&q), "nor where the status raises the generation")
}

func TestAStatusWriteThatRaisesTheGenerationIsPaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q calls
		e := newEnqueuer(t, &q, queue.Options{})
		for range 1000 {
			e.OnUpdate(testkit.Settled("web"), edited(func(d *appsv1.Deployment) { d.Generation++; d.Status.ObservedGeneration++ }))
		}
		pass(time.Hour)
		assert.Equal(t, 51, wakeUps(&q))
	})
}

func TestAPacedWakeUpLeavesTheUsersTimerAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stock := workqueue.NewTypedDelayingQueue[string]()
		defer stock.ShutDown()
		for _, q := range []workqueue.TypedDelayingInterface[string]{stock, newQueue(t, queue.Config{})} {
			start := time.Now()
			changeStatus(newEnqueuer(t, q, queue.Options{StatusPace: queue.Pace{Interval: time.Minute}}), 2)
			if ours, ok := q.(*queue.Queue[string]); ok {
				assert.False(t, ours.Cancel("shop/web"))
			}
			q.AddAfter("shop/web", time.Hour)

			for _, want := range []time.Duration{0, time.Minute, time.Hour} {
				serveOne(q)
				assert.Equal(t, want, time.Since(start), "%T", q)
			}
		}
	})
}

// internal/stopwatch relies on this, which upstream does not document: A fake clock's
// AfterFunc calls back while it holds its lock.
func TestAFakeClockDrivesThePace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q calls
		clock := clocktesting.NewFakeClock(time.Now())
		changeStatus(newEnqueuer(t, &q, queue.Options{Clock: clock}), 2001)
		pass(time.Hour)
		assert.Equal(t, 2000, wakeUps(&q))
		clock.Step(10 * time.Second)
		synctest.Wait()
		assert.Equal(t, 1, wakeUps(&q))

		changeStatus(newEnqueuer(t, &q, queue.Options{Clock: clocktesting.NewFakePassiveClock(time.Now())}), 2001)
		pass(10 * time.Second)
		assert.Equal(t, 2001, wakeUps(&q), "a clock with no timers uses the real ones")
	})
}

func TestAFlappingChildIsPacedAndAnEditIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q calls
		e := newEnqueuer(t, &q, queue.Options{})
		children := e.Related(queue.Owner(testkit.DeploymentKind), queue.RelatedOptions{Pace: queue.Pace{Burst: 3, Interval: 5 * time.Second}})
		child := testkit.ChildOf(testkit.Settled("web"))
		flap := func(i int) {
			next := child.DeepCopy()
			next.ResourceVersion = fmt.Sprint(i + 2)
			[]func(){
				func() { children.OnUpdate(child, next) }, func() { children.OnDelete(next) }, func() { children.OnAdd(next, false) },
			}[i%3]()
		}
		for i := range 6000 {
			pass(100 * time.Millisecond)
			flap(i)
		}
		assert.Equal(t, 122, wakeUps(&q))

		e.OnUpdate(testkit.Settled("web"), edited(func(d *appsv1.Deployment) { d.Generation++ }))
		assert.Equal(t, 1, wakeUps(&q), "the edit")
		pass(time.Hour)
		assert.Equal(t, 1, wakeUps(&q), "the last flap")
	})
}

func TestAFreshStartResetsThePacesAndTheBackoff(t *testing.T) {
	old := testkit.Settled("web")
	update := func(edit func(*appsv1.Deployment)) func(*queue.Enqueuer[string]) {
		return func(e *queue.Enqueuer[string]) { e.OnUpdate(old, edited(edit)) }
	}
	tests := []struct {
		name  string
		event func(*queue.Enqueuer[string])
		fresh bool
	}{
		{"a creation", func(e *queue.Enqueuer[string]) { e.OnAdd(old, false) }, true},
		{"a deletion", func(e *queue.Enqueuer[string]) { e.OnDelete(old) }, true},
		{"its beginning", update(func(d *appsv1.Deployment) { d.DeletionTimestamp = &metav1.Time{} }), true},
		{"a new UID", update(func(d *appsv1.Deployment) { d.UID = "new" }), true},
		{"a new generation", update(func(d *appsv1.Deployment) { d.Generation++ }), true},
		{"a new spec and status at once", update(func(d *appsv1.Deployment) { d.Generation++; d.Spec.Paused = true; d.Status.Replicas++ }), true},
		{"not a generation that the status raised", update(func(d *appsv1.Deployment) { d.Generation++; d.Status.Replicas++ }), false},
		{"not an annotation", update(func(d *appsv1.Deployment) { d.Annotations = map[string]string{"a": "b"} }), false},
		{"not a resync", func(e *queue.Enqueuer[string]) { e.OnUpdate(old, old) }, false},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				stock := workqueue.NewTypedRateLimitingQueue(fixedLimiter())
				defer stock.ShutDown()
				for _, q := range []workqueue.TypedRateLimitingInterface[string]{stock, newQueue(t, queue.Config{})} {
					hourly := queue.Pace{Interval: time.Hour}
					e := newEnqueuer(t, q, queue.Options{StatusPace: hourly})
					related := e.Related(itself, queue.RelatedOptions{Pace: hourly})
					wakers := []func(){func() { changeStatus(e, 1) }, func() { related.OnDelete(old) }}
					for _, wake := range wakers {
						wake()
					}
					q.AddRateLimited("shop/web")

					tt.event(e)

					assert.Equal(t, tt.fresh, q.NumRequeues("shop/web") == 0, "%T", q)
					for _, wake := range wakers {
						serveAll(q)
						wake()
						assert.Equal(t, tt.fresh, q.Len() == 1, "%T", q)
					}
				}
			})
		})
	}
}

func TestAPaceRunsAnewFromAFreshStartEvenOneThatIsSpread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q calls
		e := newEnqueuer(t, &q, queue.Options{Window: window, SpreadUpdates: true, StatusPace: queue.Pace{Interval: time.Hour}})
		changeStatus(e, 1)
		pass(30 * time.Minute)
		e.OnUpdate(testkit.Settled("web"), edited(func(d *appsv1.Deployment) { d.Generation++ }))
		changeStatus(e, 1)
		require.Equal(t, 2, wakeUps(&q))

		pass(45 * time.Minute)
		changeStatus(e, 1)
		assert.Zero(t, wakeUps(&q), "the end of the old interval gives no wake-up")
		pass(15 * time.Minute)
		assert.Equal(t, 1, wakeUps(&q))
	})
}

func TestAnIdleEnqueuerHoldsNoMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEnqueuer(t, discard{}, queue.Options{Window: time.Minute})
		before := testkit.Heap()
		for i := range 20_000 {
			old, updated := testkit.Settled(testkit.Name(i)), testkit.Settled(testkit.Name(i))
			updated.ResourceVersion, updated.Status.Replicas = "2", 1
			e.OnAdd(old, true)
			e.OnUpdate(old, updated)
			time.Sleep(time.Millisecond)
		}
		pass(2 * time.Minute)

		assert.Less(t, testkit.Heap()-before, int64(500<<10), "the runtime keeps its own table of timers")
		runtime.KeepAlive(e)
	})
}

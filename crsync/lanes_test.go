package crsync_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ctrlsync/ctrlsync/crsync/internal/test/appv1"
	"github.com/ctrlsync/ctrlsync/update"
)

const window = 10 * time.Minute

// requeue is built in one place, because the field is deprecated.
var requeue = reconcile.Result{Requeue: true} // It is deprecated, and reconcilers still return it.

// crsync/queue.go relies on this, which upstream does not document: controller-runtime's
// handlers mark the initial list and resyncs with LowPriority, and only on a
// PriorityQueue.
func TestARestartIsSpreadOverTheWindow(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.putMany(1000, "old", settled)
		o.put(podOf("old-0001", "pod"), unsettled("unsettled"), podOf("gone", "orphan"), settled("ignored"))
		o.options.Window, o.withoutInstall = window, true
		retries := counter("workqueue_retries_total")
		o.start(succeed)

		pass(time.Second)
		assert.Len(t, o.runsOf("unsettled"), 1)
		assert.Len(t, o.runsOf("gone"), 1, "a key with no object may have leftovers to clean up")
		pass(window / 10)
		assert.InDelta(t, either(o, 1000, 100), o.namesReconciled("old"), 5)
		pass(window)
		names, runs := o.reconciled("old")
		assert.Equal(t, 1000, names)
		assert.InDelta(t, 1000, runs, 1)
		assert.Empty(t, o.runsOf("ignored"))
		assert.Zero(t, retries())
	})
}

// lease is a lock that another replica holds until it is freed.
type lease struct {
	free   atomic.Bool
	mu     sync.Mutex
	record resourcelock.LeaderElectionRecord
}

func (l *lease) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	record := l.record
	if !l.free.Load() {
		record = resourcelock.LeaderElectionRecord{HolderIdentity: "other", LeaseDurationSeconds: 15, RenewTime: metav1.Now()}
	}
	return &record, fmt.Append(nil, record), nil
}

func (l *lease) Update(_ context.Context, record resourcelock.LeaderElectionRecord) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.record = record
	return nil
}

func (l *lease) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.Update(ctx, record)
}
func (*lease) RecordEvent(string) {}
func (*lease) Identity() string   { return "this" }
func (*lease) Describe() string   { return "lease" }

func TestTheWindowBeginsWithLeadershipAfterAnHourOnWarmStandby(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.putMany(1000, "old", settled)
		lock := &lease{}
		o.managerOptions.LeaderElection, o.managerOptions.LeaderElectionResourceLockInterface = true, lock
		o.controllerOptions.EnableWarmup, o.options.Window = ptr.To(true), window
		o.start(succeed)

		pass(time.Hour)
		o.put(settled("new"))
		require.NotEmpty(t, o.server.lists("deployments"), "the sources have warmed up")
		require.Zero(t, o.namesReconciled(""))

		lock.free.Store(true)
		<-o.manager.Elected()
		pass(time.Second)
		assert.Len(t, o.runsOf("new"), 1)
		pass(window / 10)
		assert.InDelta(t, either(o, 1000, 100), o.namesReconciled("old"), 5)
		pass(window)
		assert.Equal(t, 1000, o.namesReconciled("old"))
	})
}

func TestAResyncIsSpreadAlsoForUnsettledObjects(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.putMany(200, "old", unsettled)
		o.managerOptions.Cache.SyncPeriod = ptr.To(time.Hour)
		o.options.Window, o.withoutInstall = window, true
		o.start(succeed)
		pass(150 * time.Minute) // client-go skips the first resync of a handler that came after the start.

		perMinute, busiest := map[time.Duration]int{}, 0
		for i := range 200 {
			runs := o.runsOf(fmt.Sprintf("old-%04d", i))
			require.GreaterOrEqual(t, len(runs), 2)
			assert.Less(t, runs[0], time.Second)
			perMinute[runs[1]/time.Minute]++
			busiest = max(busiest, perMinute[runs[1]/time.Minute])
		}
		assert.InDelta(t, either(o, 200, 20), busiest, 3)
	})
}

// Before v0.23 the workers can start while the initial list is still arriving.
func TestAKeyThatComesSoonAfterTheFirstWorkerIsOfTheInitialList(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.options.Window = 10000 * time.Hour
		var q priorityqueue.PriorityQueue[reconcile.Request]
		o.feed(func(given priorityqueue.PriorityQueue[reconcile.Request]) { q = given })
		o.start(succeed)
		for _, name := range []string{"early", "late"} {
			pass(90 * time.Second)
			q.AddWithOpts(priorityqueue.AddOpts{Priority: ptr.To(handler.LowPriority)}, requestFor(name))
		}
		pass(time.Second)

		assert.Len(t, o.runsOf("early"), 1)
		assert.Empty(t, o.runsOf("late"))
	})
}

// This relies on a running controller calling its LogConstructor when a watch is added,
// which upstream does not document.
func TestAnUnsettledObjectInALateWatchsFirstListRunsAtOnce(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.watches, o.options.Window, o.withoutInstall = onlyDeployments, 10000*time.Hour, true
		o.put(unsettled("waiting"), podOf("waiting", "a"), settled("calm"), podOf("calm", "b"))
		o.start(succeed)
		pass(10 * time.Minute)
		require.Len(t, o.runsOf("waiting"), 1)
		require.NoError(t, o.built.Watch(source.Kind[client.Object](o.manager.GetCache(), &corev1.Pod{}, toApp)))
		pass(time.Second)

		assert.Len(t, o.runsOf("waiting"), 2)
		assert.Len(t, o.runsOf("calm"), either(o, 2, 0))
	})
}

func TestKubernetesOwnKindsAreNotSpreadAtStartUnasked(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.putMany(40, "changed", settled) // Their observed generation is not this controller's.
		o.options.Window, o.options.Settled = window, nil
		o.start(succeed)
		pass(time.Second)

		assert.Equal(t, 40, o.namesReconciled("changed"))
	})
}

func TestACustomResourceIsSpreadAtStartAlsoInAGroupThatEndsInK8sIo(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.controlApps()
		o.put(&appv1.App{ObjectMeta: named("calm"), Status: appv1.Status{ObservedGeneration: 1}}, &appv1.App{ObjectMeta: named("new")})
		o.options.Window = 10000 * time.Hour
		o.start(succeed)
		pass(time.Second)

		assert.Empty(t, o.runsOf("calm"))
		assert.Len(t, o.runsOf("new"), 1)
	})
}

func TestSettledDecidesWhatWaits(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		leaving := settled("calm-leaving")
		leaving.Finalizers = []string{"example.com/cleanup"}
		o.put(unsettled("calm"), settled("hurried"), leaving)
		require.NoError(t, o.direct().Delete(t.Context(), leaving))
		o.options.Window = 10000 * time.Hour
		o.withoutInstall, o.options.Settled = true, func(obj metav1.Object) bool { return strings.HasPrefix(obj.GetName(), "calm") }
		o.start(succeed)
		pass(time.Second)

		assert.Empty(t, o.runsOf("calm"))
		assert.Len(t, o.runsOf("hurried"), 1)
		assert.Len(t, o.runsOf("calm-leaving"), 1)
	})
}

func TestListedObjectsAreSyncedWhileOthersPollWithoutPause(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.skipStockBeforeV023()
		o.putMany(200, "listed", settled)
		o.options.Window = time.Minute
		o.feed(func(q priorityqueue.PriorityQueue[reconcile.Request]) {
			for i := range 50 {
				q.Add(requestFor(fmt.Sprint("poller-", i)))
			}
		})
		o.start(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			if strings.HasPrefix(request.Name, "poller") {
				return taking(100*time.Millisecond, reconcile.Result{RequeueAfter: time.Millisecond}, nil)(ctx, request)
			}
			return taking(100*time.Millisecond, reconcile.Result{}, nil)(ctx, request)
		})
		pass(5 * time.Minute)

		assert.Equal(t, either(o, 0, 200), o.namesReconciled("listed"))
	})
}

// feed gives the controller a source of the test's own.
func (o *operator) feed(use func(priorityqueue.PriorityQueue[reconcile.Request])) {
	watches := o.watches
	o.watches = func(b *builder.Builder) *builder.Builder {
		return watches(b).WatchesRawSource(source.Func(func(_ context.Context, q workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			use(q.(priorityqueue.PriorityQueue[reconcile.Request]))
			return nil
		}))
	}
}

func TestANewObjectAndItsRequeuesPassAThousandUnsettledOnes(t *testing.T) {
	const each = 100 * time.Millisecond
	sideBySide(t, func(t *testing.T, o *operator) {
		o.skipStockBeforeV023()
		o.putMany(1000, "old", unsettled)
		o.options.Window, o.options.Queue.RetryRate = window, 0.001
		steps := []reconcile.Func{
			taking(0, reconcile.Result{RequeueAfter: time.Second}, nil),
			taking(0, requeue, nil), taking(0, requeue, nil), taking(0, requeue, nil), taking(0, requeue, nil),
			taking(0, reconcile.Result{}, errors.New("once")),
			succeed,
		}
		o.start(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			if request.Name == "new" {
				return steps[len(o.runsOf("new"))-1](ctx, request)
			}
			return taking(each, reconcile.Result{}, nil)(ctx, request)
		})
		pass(10*time.Second + each/2)
		o.put(unsettled("new"))
		pass(10 * time.Second)

		runs := o.runsOf("new")
		require.Len(t, runs, len(steps))
		assert.LessOrEqual(t, runs[0], 10*time.Second+each)
		assert.InDelta(t, time.Second+each/2, runs[1]-runs[0], float64(each/2))
		for i := 2; i < len(runs); i++ {
			assert.LessOrEqual(t, runs[i]-runs[i-1], each, "step %d", i)
		}
	})
}

func TestANewObjectThatIsIncompleteKeepsItsLane(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.putMany(100, "old", unsettled)
		o.start(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			if request.Name == "new" {
				return reconcile.Result{}, update.Incomplete(errBroken).Err()
			}
			return taking(time.Second, reconcile.Result{}, nil)(ctx, request)
		})
		pass(time.Second)
		o.put(unsettled("new"))
		pass(9 * time.Second)

		assert.Len(t, o.runsOf("new"), 2)
	})
}

func TestPrioritiesBecomeTwoLanes(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.putMany(100, "old", unsettled)
		o.options.Window = window
		var q priorityqueue.PriorityQueue[reconcile.Request]
		o.feed(func(given priorityqueue.PriorityQueue[reconcile.Request]) { q = given })
		o.start(taking(time.Second, reconcile.Result{}, nil))
		pass(time.Second)

		q.AddWithOpts(priorityqueue.AddOpts{Priority: ptr.To(-1)}, requestFor("late-low"))
		low := ptr.To(handler.LowPriority)
		q.AddWithOpts(priorityqueue.AddOpts{Priority: low, After: time.Millisecond}, requestFor("late-delayed"))
		q.AddWithOpts(priorityqueue.AddOpts{Priority: low, RateLimited: true}, requestFor("late-limited"))
		q.AddWithOpts(priorityqueue.AddOpts{Priority: low, RateLimited: true, After: time.Hour}, requestFor("late-shorter"))
		q.AddWithOpts(priorityqueue.AddOpts{Priority: ptr.To(0)}, requestFor("first"))
		q.AddWithOpts(priorityqueue.AddOpts{Priority: ptr.To(9)}, requestFor("second"))
		pass(90 * time.Second)
		require.Len(t, o.runsOf("second"), 1)
		assert.Less(t, o.runsOf("first")[0], o.runsOf("second")[0])
		assert.Less(t, o.runsOf("second")[0], 4*time.Second)
		assert.Zero(t, o.namesReconciled("late"))

		pass(20 * time.Second)
		assert.Equal(t, 4, o.namesReconciled("late"))
	})
}

func TestAResultPriorityBelowZeroLeavesTheUrgentLane(t *testing.T) {
	if !hasResultPriority {
		t.Skip("Result.Priority is from controller-runtime v0.23")
	}
	for name, ending := range map[string]struct {
		result reconcile.Result
		err    error
	}{"RequeueAfter": {result: reconcile.Result{RequeueAfter: time.Second}}, "Requeue": {result: requeue}, "error": {err: errors.New("failed")}} {
		ending.result = withPriority(ending.result, -100)
		t.Run(name, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				o.putMany(100, "old", unsettled)
				o.options.Window = 10000 * time.Hour
				o.start(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
					if request.Name == "new" {
						return ending.result, ending.err
					}
					return taking(time.Second, reconcile.Result{}, nil)(ctx, request)
				})
				pass(time.Second)
				o.put(settled("new"))
				pass(90 * time.Second)
				assert.Len(t, o.runsOf("new"), 1)
				pass(20 * time.Second)
				assert.Greater(t, len(o.runsOf("new")), 1, "it is not spread")
			})
		})
	}
}

func TestABusyGroupDoesNotHoldUpAnother(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.options.Group = func(request reconcile.Request) string { return request.Namespace }
		o.start(taking(time.Second, reconcile.Result{}, nil))
		pass(time.Second)
		o.putMany(100, "crowd", unsettled)
		alone := unsettled("alone")
		alone.Namespace = "other"
		o.put(alone)
		pass(2 * time.Minute)

		assert.InDelta(t, either(o, 101, 2), o.runsOf("alone")[0].Seconds(), 1.1)
	})
}

func TestAnEventCancelsADelayOnlyWhereItDoesInStock(t *testing.T) {
	for name, tt := range map[string]struct {
		manager, own *bool
		cancels      bool
	}{
		"by default":                {cancels: hasResultPriority},
		"with the priority queue":   {manager: ptr.To(true), cancels: true},
		"if the controller says no": {manager: ptr.To(true), own: ptr.To(false)},
	} {
		t.Run(name, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				o.managerOptions.Controller.UsePriorityQueue, o.controllerOptions.UsePriorityQueue = tt.manager, tt.own
				o.put(unsettled("web"))
				o.start(func(context.Context, reconcile.Request) (result reconcile.Result, _ error) {
					if len(o.runsOf("web")) == 1 {
						result.RequeueAfter = time.Minute
					}
					return result, nil
				})
				pass(time.Second)
				o.put(podOf("web", "pod"))
				pass(2 * time.Minute)

				assert.Equal(t, tt.cancels, len(o.runsOf("web")) == 2, o.runsOf("web"))
			})
		})
	}
}

func TestNoReconcileStartsAfterShutdown(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.skipStockBeforeV023()
		o.putMany(100, "old", unsettled)
		o.controllerOptions.MaxConcurrentReconciles = 4
		o.start(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			<-ctx.Done()
			// Only crsync also covers the moment before the queue hears of the shutdown.
			time.Sleep(either(o, time.Millisecond, 0))
			return reconcile.Result{}, nil
		})
		pass(time.Second)
		require.NoError(t, o.stop())

		assert.Equal(t, 4, o.namesReconciled("old"))
		assert.Empty(t, o.log.Errors())
	})
}

func TestTheKeysThatWaitAtShutdownCountAsNoErrors(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.putMany(100, "old", unsettled)
		errorCount := counter(errorsTotal)
		o.start(taking(time.Second, reconcile.Result{}, nil))
		pass(1500 * time.Millisecond)
		require.NoError(t, o.stop())

		assert.Zero(t, errorCount())
	})
}

func TestAnEventFilterAppliesToEveryWatch(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.watches = func(b *builder.Builder) *builder.Builder {
			return b.For(&appsv1.Deployment{}).Watches(&corev1.Pod{}, toApp).WithEventFilter(notIgnored)
		}
		o.start(succeed)
		pass(time.Second)
		o.put(podOf("filtered", "ignored-pod"), podOf("woken", "pod"))
		pass(time.Second)

		assert.Empty(t, o.runsOf("filtered"))
		assert.Len(t, o.runsOf("woken"), 1)
	})
}

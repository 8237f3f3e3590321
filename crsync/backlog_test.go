package crsync_test

import (
	"cmp"
	"context"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// A backlog takes 200 seconds. It has fewer objects than a real one, to save CPU.
const (
	backlogObjects = 400
	backlogEach    = 500 * time.Millisecond
)

// startWithBacklog starts the operator with a backlog of objects whose names begin
// with "old". Any other is reconciled by run.
func (o *operator) startWithBacklog(ofOld reconcile.Result, run reconcile.Func) {
	o.skipStockBeforeV023()
	o.putMany(backlogObjects, "old", unsettled)
	o.start(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		if strings.HasPrefix(request.Name, "old") {
			return taking(backlogEach, ofOld, nil)(ctx, request)
		}
		return run(ctx, request)
	})
}

// relist waits for the first backlog to end, and makes another.
func (o *operator) relist() {
	pass(backlogObjects*backlogEach + time.Minute)
	o.server.Expire("deployments")
	pass(10 * time.Second)
	_, runs := o.reconciled("old")
	require.Greater(o.t, runs, backlogObjects, "the relist has come")
}

func longestGap(runs []time.Duration) (longest time.Duration) {
	for i := 1; i < len(runs); i++ {
		longest = max(longest, runs[i]-runs[i-1])
	}
	return longest
}

func withPriority(result reconcile.Result, priority int) reconcile.Result {
	reflect.ValueOf(&result).Elem().FieldByName("Priority").Set(reflect.ValueOf(&priority))
	return result
}

func TestANewObjectKeepsPollingThroughARelist(t *testing.T) {
	for place, name := range map[string]string{"first in the list": "new", "last in the list": "young"} {
		t.Run(place, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				o.startWithBacklog(reconcile.Result{}, taking(0, reconcile.Result{RequeueAfter: time.Second}, nil))
				pass(time.Second)
				o.put(unsettled(name))
				o.relist()
				pass(backlogObjects * backlogEach)

				assert.LessOrEqual(t, longestGap(o.runsOf(name)), time.Second+2*backlogEach)
			})
		})
	}
}

func TestANewObjectPassesARelistOfObjectsThatPollSeldom(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.startWithBacklog(reconcile.Result{RequeueAfter: 10 * time.Hour}, succeed)
		o.relist()
		o.put(unsettled("new"))
		pass(2 * backlogEach)

		assert.Len(t, o.runsOf("new"), 1)
	})
}

// This relies on the controller handing back the priority that GetWithPriority gave it,
// unless the Result has one, which upstream does not document.
func TestAResultPriorityOfZeroOrMorePassesABacklog(t *testing.T) {
	if !hasResultPriority {
		t.Skip("Result.Priority is from controller-runtime v0.23")
	}
	for name, run := range map[string]reconcile.Func{
		"RequeueAfter":  taking(0, withPriority(reconcile.Result{RequeueAfter: time.Second}, 100), nil),
		"priority zero": taking(0, withPriority(reconcile.Result{RequeueAfter: time.Second}, 0), nil),
		"Requeue":       taking(0, withPriority(requeue, 100), nil),
		"error":         taking(0, withPriority(reconcile.Result{}, 100), errBroken),
	} {
		t.Run(name, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				var first string // Only the one worker writes it.
				o.putMany(backlogObjects, "old", unsettled)
				o.start(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
					if first = cmp.Or(first, request.Name); request.Name == first {
						return run(ctx, request)
					}
					return taking(backlogEach, reconcile.Result{}, nil)(ctx, request)
				})
				pass(10 * time.Second)

				names, runs := o.reconciled("old")
				assert.GreaterOrEqual(t, runs-names, 5, "further runs of the first in the backlog")
			})
		})
	}
}

func TestAChangeThatAHandlerDelaysPassesABacklog(t *testing.T) {
	type requests = workqueue.TypedRateLimitingInterface[reconcile.Request]
	for name, add := range map[string]func(requests){
		"AddAfter":       func(q requests) { q.AddAfter(requestFor("woken"), time.Second) },
		"AddRateLimited": func(q requests) { q.AddRateLimited(requestFor("woken")) },
	} {
		t.Run(name, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				o.watches = func(b *builder.Builder) *builder.Builder {
					return onlyDeployments(b).Watches(&corev1.Pod{}, handler.Funcs{CreateFunc: func(_ context.Context, _ event.CreateEvent, q requests) { add(q) }})
				}
				o.startWithBacklog(reconcile.Result{}, succeed)
				pass(5 * time.Second)
				o.put(podOf("", "pod"))
				pass(time.Second + 2*backlogEach)

				assert.Len(t, o.runsOf("woken"), 1)
			})
		})
	}
}

func TestRetriesAreLimitedOverAllKeysExactlyWhereStockLimitsThem(t *testing.T) {
	const keys = 200
	for name, tt := range map[string]struct {
		priorityQueue *bool
		limiter       func() workqueue.TypedRateLimiter[reconcile.Request]
		run           reconcile.Func
		limited       bool
	}{
		"by default":                 {run: taking(0, reconcile.Result{}, errBroken), limited: !hasResultPriority},
		"Requeue by default":         {run: taking(0, requeue, nil), limited: !hasResultPriority},
		"without the priority queue": {run: taking(0, reconcile.Result{}, errBroken), priorityQueue: ptr.To(false), limited: true},
		"with the priority queue":    {run: taking(0, reconcile.Result{}, errBroken), priorityQueue: ptr.To(true)},
		"with the user's limiter":    {run: taking(0, reconcile.Result{}, errBroken), priorityQueue: ptr.To(false), limiter: stockLimiter},
	} {
		t.Run(name, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				o.controllerOptions.UsePriorityQueue = tt.priorityQueue
				if tt.limiter != nil {
					o.controllerOptions.RateLimiter = tt.limiter()
				}
				o.putMany(keys, "bad", unsettled)
				o.start(tt.run)
				pass(time.Minute)

				_, runs := o.reconciled("bad")
				if tt.limited {
					// Ten a second, a burst of a hundred and, under crsync, a free retry for each key.
					assert.LessOrEqual(t, runs, keys+600+100+either(o, 0, keys))
				} else {
					assert.Greater(t, runs, 12*keys)
				}
			})
		})
	}
}

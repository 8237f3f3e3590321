package crsync_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/zapr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	uberzap "go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/crsync"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

var errBroken = errors.New("broken")

const (
	errorsTotal   = "controller_runtime_reconcile_errors_total"
	terminalTotal = "controller_runtime_terminal_reconcile_errors_total"
)

func stockLimiter() workqueue.TypedRateLimiter[reconcile.Request] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](5*time.Millisecond, 1000*time.Second)
}

// crsync/logfilter.go relies on this, which upstream does not document: It logs Reconciler
// error through the LogConstructor, with the very error that it was given.
func TestAFailureThatRepeatsIsLoggedOnceAndAlwaysCounted(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.putMany(100, "bad", unsettled)
		o.controllerOptions.RateLimiter = stockLimiter()
		errorCount := counter(errorsTotal)
		o.start(taking(0, reconcile.Result{}, errBroken))
		pass(10 * time.Minute)

		assert.Equal(t, 1700, errorCount())
		lines := o.log.Errors()
		require.Len(t, lines, either(o, 1700, 100))
		for _, line := range lines {
			assert.Equal(t, "Reconciler error", line.Message)
			assert.Same(t, errBroken, line.Err)
		}
		if o.adapted {
			assert.Len(t, o.controller.Policy().Failing(), 100)
			assert.Equal(t, 1600, strings.Count(o.log.String(), "Sync is still failing"))
		}
	})
}

// crsync/nextrun.go relies on this, which upstream does not document: The controller makes
// one call to the queue for each sort of result, before Done.
func TestEveryResultKeepsItsMeaning(t *testing.T) {
	tests := []struct {
		name                   string
		run                    reconcile.Func
		runs, errors, terminal int // in ten seconds
	}{
		{"nothing", succeed, 1, 0, 0},
		{"RequeueAfter", taking(0, reconcile.Result{RequeueAfter: 3 * time.Second}, nil), 4, 0, 0},
		{"Requeue backs off", taking(0, requeue, nil), 11, 0, 0},
		{"an error overrides RequeueAfter", taking(0, reconcile.Result{RequeueAfter: time.Hour}, errBroken), 11, 11, 0},
		{"a terminal error", taking(0, requeue, reconcile.TerminalError(errBroken)), 1, 1, 1},
		{"a terminal error among others", taking(0, reconcile.Result{}, errors.Join(errBroken, reconcile.TerminalError(errBroken))), 1, 1, 1},
		{"a Conflict", taking(0, reconcile.Result{}, apierrors.NewConflict(corev1.Resource("pods"), "web", errBroken)), 11, 11, 0},
		{"a wrapped terminal error", taking(0, reconcile.Result{}, fmt.Errorf("sync: %w", reconcile.TerminalError(nil))), 1, 1, 1},
		{"an error that cannot be compared", taking(0, reconcile.Result{}, utilerrors.NewAggregate([]error{errBroken, context.Canceled})), 11, 11, 0},
		{"a panic", func(context.Context, reconcile.Request) (reconcile.Result, error) { panic("bug") }, 11, 11, 0},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				o.put(unsettled("web"))
				o.controllerOptions.RateLimiter = stockLimiter()
				errorCount, terminalCount := counter(errorsTotal), counter(terminalTotal)
				o.start(tt.run)
				pass(10 * time.Second)

				assert.Len(t, o.runsOf("web"), tt.runs)
				assert.Equal(t, tt.errors, errorCount())
				assert.Equal(t, tt.terminal, terminalCount())
			})
		})
	}
}

func TestAReconcileThatTimesOutIsRetriedAndLogged(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.put(unsettled("web"))
		o.controllerOptions.ReconciliationTimeout = 10 * time.Second
		o.start(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			<-ctx.Done()
			return reconcile.Result{}, ctx.Err()
		})
		pass(35 * time.Second)

		assert.Len(t, o.runsOf("web"), 4)
		assert.Len(t, o.log.Errors(), either(o, 3, 1))
	})
}

func TestASuccessEndsTheBackoff(t *testing.T) {
	for name, setback := range map[string]reconcile.Func{"error": taking(0, reconcile.Result{}, errBroken), "Requeue": taking(0, requeue, nil)} {
		t.Run(name, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				o.put(unsettled("web"))
				o.start(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
					if len(o.runsOf("web")) == 11 {
						return reconcile.Result{RequeueAfter: time.Second}, nil
					}
					return setback(ctx, request)
				})
				pass(time.Minute)

				runs := o.runsOf("web")
				assert.Greater(t, runs[10]-runs[9], 2*time.Second)
				assert.Less(t, runs[12]-runs[11], 10*time.Millisecond)
			})
		})
	}
}

func TestAnEditAfterATerminalErrorInheritsNoBackoff(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.put(unsettled("web"))
		o.start(func(context.Context, reconcile.Request) (reconcile.Result, error) {
			if len(o.runsOf("web")) == 11 {
				return reconcile.Result{}, reconcile.TerminalError(errBroken)
			}
			return reconcile.Result{}, errBroken
		})
		pass(time.Minute)
		o.put(podOf("web", "pod"))
		pass(time.Minute)

		runs := o.runsOf("web")
		assert.Less(t, runs[12]-runs[11], 10*time.Millisecond)
	})
}

func TestRetryRateLimitsPanics(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.putMany(20, "failing", unsettled)
		o.options.Queue.RetryRate = 1
		o.start(func(context.Context, reconcile.Request) (reconcile.Result, error) { panic("bug") })
		pass(10 * time.Second)

		_, runs := o.reconciled("failing")
		assert.InDelta(t, 20+20+20, runs, 1, "first runs, free retries, and the budget")
	})
}

func TestAReconcilerAroundWrapHasTheLastWord(t *testing.T) {
	for name, tt := range map[string]struct {
		inner error
		outer reconcile.Func
		runs  int // in ten seconds
	}{
		"it ignores an error":           {errBroken, succeed, 1},
		"it turns an error into a wait": {errBroken, taking(0, reconcile.Result{RequeueAfter: 3 * time.Second}, nil), 4},
		"it makes an error terminal":    {errBroken, taking(0, reconcile.Result{}, reconcile.TerminalError(errBroken)), 1},
		"it fails after a success":      {nil, taking(0, reconcile.Result{}, errBroken), 11},
		"it retries a terminal error":   {reconcile.TerminalError(errBroken), taking(0, reconcile.Result{}, errBroken), 11},
	} {
		t.Run(name, func(t *testing.T) {
			withOperator(t, true, func(t *testing.T, o *operator) {
				o.put(unsettled("web"))
				o.controllerOptions.RateLimiter = stockLimiter()
				o.adapt = func(c *crsync.Controller, inner reconcile.Reconciler) reconcile.Reconciler {
					wrapped := c.Wrap(inner)
					return reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
						_, _ = wrapped.Reconcile(ctx, request)
						return tt.outer(ctx, request)
					})
				}
				o.start(taking(0, reconcile.Result{}, tt.inner))
				pass(10 * time.Second)

				assert.Len(t, o.runsOf("web"), tt.runs)
			})
		})
	}
}

func TestRetryRateLimitsFailuresButNotRequeue(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.putMany(50, "failing", unsettled)
		o.put(unsettled("requeued"))
		o.options.Queue.RetryRate = 1
		o.start(func(_ context.Context, request reconcile.Request) (reconcile.Result, error) {
			if request.Name == "requeued" {
				return requeue, nil
			}
			return reconcile.Result{}, errBroken
		})
		pass(10 * time.Second)

		_, runs := o.reconciled("failing")
		assert.InDelta(t, 50+50+20, runs, 1, "first runs, free retries, and the budget")
		assert.Len(t, o.runsOf("requeued"), 11)
		assert.Len(t, o.controller.Policy().Failing(), 50)
	})
}

func TestAStatusHasItsEffectThroughWrapAndSync(t *testing.T) {
	other := &corev1.Pod{ObjectMeta: named("other")}
	tests := []struct {
		name                          string
		status                        update.Status
		onlySync                      bool
		runs, errors, terminal, lines int // in twelve seconds
		event                         string
	}{
		{name: "Noop", status: update.Noop(""), runs: 1},
		{name: "Success", status: update.Success("made").After(5 * time.Second), onlySync: true, runs: 3, event: "Normal SyncSuccess web"},
		{name: "Incomplete", status: update.Incomplete(errBroken), runs: 3, event: "Warning SyncIncomplete web"},
		{name: "quiet Incomplete", status: update.Incomplete(errBroken).Quiet(), runs: 3},
		{name: "Recoverable", status: update.Recoverable(errBroken).For(other), runs: 12, errors: 12, lines: 1, event: "Warning SyncRecoverableError other"},
		{name: "quiet Recoverable", status: update.Recoverable(errBroken).Quiet(), runs: 12, errors: 12},
		{name: "Recoverable with a delay", status: update.Recoverable(errBroken).After(5 * time.Second), runs: 3, errors: 3, lines: 1, event: "Warning SyncRecoverableError web"},
		{name: "Retry-After", status: update.FromError(apierrors.NewTooManyRequests("busy", 5)), runs: 3, errors: 3, lines: 1, event: "Warning SyncRecoverableError web"},
		{name: "Recoverable around a terminal error", status: update.Recoverable(reconcile.TerminalError(errBroken)), onlySync: true, runs: 12, errors: 12, lines: 1, event: "Warning SyncRecoverableError web"},
		{name: "Fatal", status: update.Fatal(errBroken).WithReason("Invalid"), runs: 1, errors: 1, terminal: 1, lines: 1, event: "Warning Invalid web"},
		{name: "Fatal with a delay", status: update.Fatal(errBroken).After(5 * time.Second), runs: 3, errors: 3, terminal: 3, lines: 1, event: "Warning SyncFatalError web"},
	}
	for _, tt := range tests {
		for _, through := range []string{"Sync", "Wrap"} {
			if through == "Wrap" && tt.onlySync {
				continue
			}
			t.Run(tt.name+" through "+through, func(t *testing.T) {
				withOperator(t, true, func(t *testing.T, o *operator) {
					o.put(unsettled("web"))
					recorder, outcomes := &testkit.Recorder{}, make(chan update.Outcome, 100)
					o.controllerOptions.RateLimiter, o.options.Policy.Recorder = stockLimiter(), recorder
					o.options.Policy.Observe = func(_ context.Context, outcome update.Outcome) { outcomes <- outcome }
					if through == "Sync" {
						o.adapt = func(c *crsync.Controller, counted reconcile.Reconciler) reconcile.Reconciler {
							return c.Sync(func(ctx context.Context, request reconcile.Request) update.Status {
								_, _ = counted.Reconcile(ctx, request)
								return tt.status
							})
						}
					}
					errorCount, terminalCount := counter(errorsTotal), counter(terminalTotal)
					o.start(taking(time.Millisecond, reconcile.Result{}, tt.status.Err()))
					pass(12 * time.Second)

					assert.Len(t, o.runsOf("web"), tt.runs)
					assert.Equal(t, tt.errors, errorCount())
					assert.Equal(t, tt.terminal, terminalCount())
					assert.Len(t, o.log.Errors(), tt.lines)
					var event string
					for _, e := range recorder.Events() {
						event = fmt.Sprint(e.Type, " ", e.Reason, " ", e.Object.(client.Object).GetName())
					}
					assert.Equal(t, tt.event, event)
					require.Len(t, outcomes, tt.runs)
					outcome := <-outcomes
					assert.Equal(t, tt.status.Kind(), outcome.Kind)
					assert.Equal(t, time.Millisecond, outcome.Duration)
				})
			})
		}
	}
}

func TestATestCanCallAWrappedReconcilerWithoutAController(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.makeManager()
		c := must(crsync.New(o.manager, &appsv1.Deployment{}, crsync.Options{}))

		result, err := c.Wrap(taking(0, reconcile.Result{}, update.Incomplete(errBroken).Err())).Reconcile(t.Context(), requestFor("web"))
		require.NoError(t, err)
		assert.Equal(t, 5*time.Second, result.RequeueAfter)
		for range 2 {
			_, err = c.Wrap(taking(0, reconcile.Result{}, errBroken)).Reconcile(t.Context(), requestFor("web"))
			assert.ErrorIs(t, err, errBroken)
		}
	})
}

// crsync/controller.go relies on this, which upstream does not document: The builder's
// logger has certain fields, and the priority queue is the default once Result has a
// Priority.
func TestWorkersAndZapLinesAreAsInStock(t *testing.T) {
	type line = map[string]any
	var logs [][]line
	sideBySide(t, func(t *testing.T, o *operator) {
		var output bytes.Buffer
		o.managerOptions.Logger = zap.New(zap.WriteTo(zapcore.Lock(zapcore.AddSync(&output))), zap.RawZapOpts(uberzap.AddCaller()))
		o.managerOptions.Controller.GroupKindConcurrency = map[string]int{"Deployment.apps": 7}
		o.putMany(20, "web", unsettled)
		o.start(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			time.Sleep(time.Second)
			if request.Name != "web-0000" {
				return reconcile.Result{}, nil
			}
			assert.Implements(t, (*zapr.Underlier)(nil), log.FromContext(ctx).GetSink())
			log.FromContext(ctx).Error(errBroken, "The reconciler's own")
			return reconcile.Result{}, reconcile.TerminalError(errBroken)
		})
		pass(500 * time.Millisecond)
		assert.Equal(t, 7, o.namesReconciled("web"))
		pass(time.Minute)
		require.NoError(t, o.stop())

		var lines []line
		for text := range strings.Lines(output.String()) {
			var l line
			require.NoError(t, json.Unmarshal([]byte(text), &l))
			if l["level"] == "error" || l["msg"] == "Starting workers" {
				l["ts"], l["stacktrace"], l["reconcileID"] = nil, nil, l["reconcileID"] != nil
				lines = append(lines, l)
			}
		}
		logs = append(logs, lines)
	})
	require.Len(t, logs, 2)
	require.Len(t, logs[0], 3)
	assert.Subset(t, logs[0][2], line{"controller": "web", "controllerGroup": "apps", "controllerKind": "Deployment", "name": "web-0000"})
	assert.Equal(t, logs[0], logs[1])
}

func TestTheUsersLogConstructorIsKept(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.put(unsettled("web"))
		o.controllerOptions.LogConstructor = func(*reconcile.Request) logr.Logger { return o.log.WithName("own") }
		o.start(taking(0, reconcile.Result{}, errBroken))
		pass(time.Minute)

		require.Len(t, o.log.Errors(), 1)
		assert.Equal(t, "own", o.log.Errors()[0].Prefix)
	})
}

func TestWrapDoesNotClaimThatAReconcileHadNothingToDo(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		verbose := testkit.NewLog(4)
		o.managerOptions.Logger = verbose.Logger
		o.put(unsettled("web"))
		o.start(succeed)
		pass(time.Second)

		assert.Len(t, o.runsOf("web"), 1)
		assert.NotContains(t, verbose.String(), "nothing to do")
	})
}

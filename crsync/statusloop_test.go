package crsync_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/crsync/internal/test/appv1"
	"github.com/ctrlsync/ctrlsync/update"
)

// startSettingConditions starts the operator with one App, "web". Each reconcile
// takes 100 ms, and writes into the conditions the Status that it gets for its number.
func (o *operator) startSettingConditions(statusOf func(run int) update.Status) {
	o.controlApps()
	o.put(&appv1.App{ObjectMeta: named("web")})
	o.start(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		app := &appv1.App{}
		if err := o.client.Get(ctx, request.NamespacedName, app); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		time.Sleep(100 * time.Millisecond)
		status := statusOf(len(o.runsOf("web")))
		if status.SetConditions(&app.Status.Conditions, &app.Status.ObservedGeneration, app.Generation) {
			status = update.Join(status, update.FromError(o.client.Status().Update(ctx, app)))
		}
		if !o.adapted && status.Kind() != update.KindRecoverable {
			return reconcile.Result{}, nil
		}
		return reconcile.Result{}, status.Err()
	})
}

func withTraceID(run int) error { return fmt.Errorf("the registry refused it (trace %d)", run) }

func fatalWithTraceID(run int) update.Status { return update.Fatal(withTraceID(run)) }

func TestAFailureWithANewTextEachTimeDoesNotSpinOnItsOwnStatus(t *testing.T) {
	for name, tt := range map[string]struct {
		failure func(error) update.Status
		runs    int // in the second minute
	}{
		"Fatal":       {update.Fatal, 6},
		"Incomplete":  {update.Incomplete, 12},
		"Recoverable": {update.Recoverable, 1},
	} {
		t.Run(name, func(t *testing.T) {
			withOperator(t, true, func(t *testing.T, o *operator) {
				o.server.Lag("apps", 50*time.Millisecond)
				o.startSettingConditions(func(run int) update.Status { return tt.failure(withTraceID(run)) })
				pass(time.Minute)
				before := len(o.runsOf("web"))
				pass(time.Minute)

				assert.InDelta(t, tt.runs, len(o.runsOf("web"))-before, 1)
				if name != "Recoverable" {
					assert.Equal(t, 1, strings.Count(o.log.String(), "has a new text each time"))
					assert.Contains(t, o.page("shop/web"), "so events wait 10s")
				}
			})
		})
	}
}

func TestAnEditOrADeletionDoesNotWaitForAStatusLoop(t *testing.T) {
	patch := func(text string) func(*operator, *appv1.App) error {
		return func(o *operator, app *appv1.App) error { return o.direct().Patch(o.t.Context(), app, mergePatch(text)) }
	}
	for name, change := range map[string]func(*operator, *appv1.App) error{
		"the spec":      patch(`{"spec":{"image":"web:2"}}`),
		"an annotation": patch(`{"metadata":{"annotations":{"retry":"now"}}}`),
		"a deletion":    func(o *operator, app *appv1.App) error { return o.direct().Delete(o.t.Context(), app) },
	} {
		t.Run(name, func(t *testing.T) {
			withOperator(t, true, func(t *testing.T, o *operator) {
				o.startSettingConditions(fatalWithTraceID)
				pass(15 * time.Second)
				before := len(o.runsOf("web"))
				require.Less(t, before, 10)
				require.NoError(t, change(o, &appv1.App{ObjectMeta: named("web")}))
				pass(50 * time.Millisecond)

				assert.Len(t, o.runsOf("web"), before+1)
			})
		})
	}
}

func TestAStatusLoopEndsWithItsFailure(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.startSettingConditions(func(run int) update.Status {
			if run < 8 {
				return fatalWithTraceID(run)
			}
			return update.Noop("")
		})
		pass(time.Minute)
		before := len(o.runsOf("web"))
		o.put(podOf("web", "pod"))
		pass(50 * time.Millisecond)

		assert.Len(t, o.runsOf("web"), before+1)
	})
}

func TestStepsThatEndInAQuietIncompleteRunAsFastAsOnStock(t *testing.T) {
	const steps = 200
	sideBySide(t, func(t *testing.T, o *operator) {
		o.startSettingConditions(func(run int) update.Status {
			if run < steps {
				return update.Incomplete(fmt.Errorf("step %d is done", run)).Quiet()
			}
			return update.Noop("")
		})
		pass(time.Minute)

		require.GreaterOrEqual(t, len(o.runsOf("web")), steps)
		assert.Less(t, o.runsOf("web")[steps-1], steps*120*time.Millisecond)
	})
}

func TestAFatalsNewTextReachesItsConditionAtOnce(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.startSettingConditions(func(int) update.Status {
			return update.Fatal(fmt.Errorf("port %d is taken", 8080+1010*int(time.Since(o.started)/(30*time.Second))))
		})
		for i := 1; i <= 5; i++ {
			pass(30 * time.Second)
			o.put(podOf("web", fmt.Sprint("pod-", i)))
			pass(time.Second)

			app := &appv1.App{}
			require.NoError(t, o.direct().Get(t.Context(), requestFor("web").NamespacedName, app))
			assert.Contains(t, app.Status.Conditions[0].Message, fmt.Sprint("port ", 8080+1010*i))
		}
	})
}

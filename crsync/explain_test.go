package crsync_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/crsync/internal/test/appv1"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

func (o *operator) serve(key string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	o.controller.Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/?key="+key, nil))
	return response
}

// page returns the overview if key is empty.
func (o *operator) page(key string) string { return o.serve(key).Body.String() }

func (o *operator) loopLines() (lines []string) {
	for line := range strings.Lines(o.log.String()) {
		if strings.Contains(line, "A key is in a loop") || strings.Contains(line, "writes that change nothing") {
			lines = append(lines, line)
		}
	}
	return lines
}

// startOwning starts the operator with the App "web", which owns Secrets, Deployments
// and Leases. Each reconcile takes half a second, and is given the cached App.
func (o *operator) startOwning(run func(context.Context, *appv1.App) (reconcile.Result, error)) {
	o.controlApps()
	o.watches = func(b *builder.Builder) *builder.Builder {
		return b.For(&appv1.App{}).Owns(&corev1.Secret{}).Owns(&appsv1.Deployment{}).Owns(&coordinationv1.Lease{})
	}
	o.put(&appv1.App{ObjectMeta: named("web")})
	o.server.Lag("*", 50*time.Millisecond)
	o.start(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		time.Sleep(500 * time.Millisecond)
		app := &appv1.App{}
		if err := o.client.Get(ctx, request.NamespacedName, app); err != nil {
			return reconcile.Result{}, err
		}
		return run(ctx, app)
	})
}

// keep creates or updates a child of app.
func (o *operator) keep(ctx context.Context, app *appv1.App, child client.Object, mutate func()) error {
	_, err := controllerutil.CreateOrUpdate(ctx, o.client, child, func() error {
		mutate()
		return controllerutil.SetControllerReference(app, child, testScheme)
	})
	return err
}

// This relies on controller-runtime's event handler having its queue in a field of that
// name, which upstream does not document.
func TestThePageTellsWhatWokeAReconcileWhatItWroteAndWhyItsKeyIsHeld(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.startOwning(func(ctx context.Context, app *appv1.App) (reconcile.Result, error) {
			if app.Spec.Image == "" {
				return reconcile.Result{}, update.Fatal(errBroken).Err()
			}
			return reconcile.Result{RequeueAfter: time.Second}, o.keep(ctx, app, &corev1.Secret{ObjectMeta: named("web-tls")}, func() {})
		})
		pass(time.Minute)
		o.server.Lag("secrets", time.Hour)
		require.NoError(t, o.direct().Patch(t.Context(), &appv1.App{ObjectMeta: named("web")}, mergePatch(`{"spec":{"image":"web:2"}}`)))
		pass(12 * time.Second)

		assert.Regexp(t, `^shop/web: held for 10s, until the Secret cache shows shop/web-tls at version \d+.*
(.*\n)* +11s ago +Success after \S+
 +woken by an update of App shop/web: spec.image.*
 +wrote Secret shop/web-tls.*
.* Fatal after 500ms: broken
`, o.page("shop/web"))
		assert.Contains(t, o.page(""), "0 ready, 1 held")
		assert.Equal(t, "text/plain; charset=utf-8", o.serve("").Header().Get("Content-Type"))
	})
}

func TestStatesAndResultsNeedNoInstall(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.put(settled("calm"), unsettled("failing"), unsettled("polling"))
		o.options.Window, o.withoutInstall = 10000*time.Hour, true
		o.start(func(_ context.Context, request reconcile.Request) (reconcile.Result, error) {
			if request.Name == "failing" {
				return reconcile.Result{}, errBroken
			}
			return reconcile.Result{RequeueAfter: time.Hour}, nil
		})
		pass(time.Minute)

		assert.Contains(t, o.page("shop/calm"), "by a spread over the window")
		assert.Regexp(t, `(?s)by the backoff of a retry.*Recoverable after 0s: broken`, o.page("shop/failing"))
		assert.Regexp(t, `(?s)by its own request.*Success after 0s`, o.page("shop/polling"))
	})
}

func TestThePageSaysThatTheWorkersHaveNotStarted(t *testing.T) {
	for _, warmup := range []bool{false, true} {
		withOperator(t, true, func(t *testing.T, o *operator) {
			o.managerOptions.LeaderElection, o.managerOptions.LeaderElectionResourceLockInterface = true, &lease{}
			o.controllerOptions.EnableWarmup = &warmup
			o.start(succeed)
			pass(time.Minute)

			assert.Equal(t, http.StatusServiceUnavailable, o.serve("").Code)
			assert.Contains(t, o.page(""), "not the leader")
		})
	}
}

func TestAnEventIsNotTakenForTheCauseOfAnotherKey(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		slowly := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
			time.Sleep(time.Second)
			return []reconcile.Request{requestFor("mapped")}
		})
		o.watches = func(b *builder.Builder) *builder.Builder { return onlyDeployments(b).Watches(&corev1.Pod{}, slowly) }
		o.start(succeed)
		pass(time.Second)
		o.put(podOf("", "pod"))
		pass(time.Second / 2)
		o.put(unsettled("web")) // The Pod's event is still being delivered.
		pass(time.Second)

		assert.Contains(t, o.page("shop/web"), "woken by the creation of Deployment shop/web\n")
		assert.Contains(t, o.page("shop/mapped"), "woken by the creation of Pod shop/pod\n")
	})
}

func TestTheLogSaysHowManyObjectsWereSpreadAndAtV5WhatWokeAndWhatWaits(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		verbose := testkit.NewLog(5)
		o.managerOptions.Logger, o.options.Window = verbose.Logger, 10000*time.Hour
		o.putMany(7, "calm", settled)
		o.put(podOf("calm-0001", "child"))
		o.start(succeed)
		pass(time.Second)
		o.put(unsettled("new"))
		pass(15 * time.Second)

		assert.Regexp(t, `Spreading the first syncs.* controller="web".* objects=7 window="10000h0m0s"`, verbose.String())
		assert.Regexp(t, `controller="web".*the creation of Deployment shop/new`, verbose.String())
		assert.Contains(t, verbose.String(), "by a spread over the window")
	})
}

func TestEachSortOfLoopIsLoggedOnceWithNoValueFromASecret(t *testing.T) {
	const password = "hunter2"
	type loop = func(context.Context, *operator, *appv1.App) (reconcile.Result, error)
	secret := func() *corev1.Secret { return &corev1.Secret{ObjectMeta: named("web-tls")} }
	for name, tt := range map[string]struct {
		run  loop
		want string
	}{
		"a status that stamps itself": {func(ctx context.Context, o *operator, app *appv1.App) (reconcile.Result, error) {
			app.Status.Stamp = time.Now().String()
			return reconcile.Result{}, o.client.Status().Update(ctx, app)
		}, `object="App shop/web" fields="status.stamp"`},

		"a child with something new each time": {func(ctx context.Context, o *operator, app *appv1.App) (reconcile.Result, error) {
			child := secret()
			return reconcile.Result{}, o.keep(ctx, app, child, func() {
				child.Data = map[string][]byte{"password": fmt.Append(nil, password, time.Now())}
			})
		}, `object="Secret shop/web-tls" fields="data.password"`},

		"a fight over an annotation": {func(ctx context.Context, o *operator, app *appv1.App) (reconcile.Result, error) {
			child := secret()
			time.AfterFunc(200*time.Millisecond, func() {
				_ = o.direct().Patch(context.Background(), secret(), mergePatch(`{"metadata":{"annotations":{"token":"theirs"}}}`), client.FieldOwner("rival"))
			})
			return reconcile.Result{}, o.keep(ctx, app, child, func() { child.Annotations = map[string]string{"token": password} })
		}, `object="Secret shop/web-tls" fields="metadata.annotations.token" alsoWrittenBy="rival"`},

		"writes that change nothing": {func(ctx context.Context, o *operator, app *appv1.App) (reconcile.Result, error) {
			return reconcile.Result{RequeueAfter: time.Millisecond}, o.client.Status().Update(ctx, app)
		}, `change nothing.* object="App shop/web"`},
	} {
		t.Run(name, func(t *testing.T) {
			withOperator(t, true, func(t *testing.T, o *operator) {
				o.log = testkit.NewLog(5)
				o.managerOptions.Logger = o.log.Logger
				o.startOwning(func(ctx context.Context, app *appv1.App) (reconcile.Result, error) { return tt.run(ctx, o, app) })
				pass(3 * time.Minute)

				require.Len(t, o.loopLines(), 1, o.page("shop/web"))
				assert.Contains(t, o.loopLines()[0], `controller="web"`)
				assert.Contains(t, o.loopLines()[0], `key="shop/web"`)
				assert.Regexp(t, tt.want, o.loopLines()[0])
				assert.InDelta(t, 1, valueOf("web", "ctrlsync_looping_keys", ""), 0)
				for _, value := range []string{password, base64.StdEncoding.EncodeToString([]byte(password))[:8]} {
					assert.NotContains(t, o.page("")+o.page("shop/web")+o.log.String(), value)
				}
			})
		})
	}
}

func TestAHealthyControllerLogsNoLoop(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.managerOptions.Cache.SyncPeriod, o.options.Window = ptr.To(20*time.Second), 10*time.Second
		o.startOwning(func(ctx context.Context, app *appv1.App) (reconcile.Result, error) {
			child := unsettled("web")
			err := o.keep(ctx, app, child, func() { child.Spec.Template.Spec.Containers[0].Image = "web" + app.Spec.Image })
			if err == nil {
				err = o.keep(ctx, app, &coordinationv1.Lease{ObjectMeta: named("web")}, func() {})
			}
			status := update.Join(update.FromError(err), update.Incomplete(fmt.Errorf("%d pods are ready", child.Status.ReadyReplicas)).Quiet())
			status.SetConditions(&app.Status.Conditions, &app.Status.ObservedGeneration, app.Generation)
			return reconcile.Result{}, o.client.Status().Update(ctx, app) // It writes also when nothing has changed.
		})
		pass(5 * time.Second)
		require.NoError(t, o.direct().Patch(t.Context(), &appv1.App{ObjectMeta: named("web")}, mergePatch(`{"spec":{"image":":2"}}`)))
		for second := range 240 {
			if second < 120 { // A rollout, in which a pod becomes ready each second.
				require.NoError(t, o.direct().Status().Patch(t.Context(), unsettled("web"), mergePatch(fmt.Sprintf(`{"status":{"replicas":120,"readyReplicas":%d}}`, second))))
			}
			renewal := fmt.Sprintf(`{"spec":{"renewTime":%q}}`, time.Now().UTC().Format(metav1.RFC3339Micro))
			require.NoError(t, o.direct().Patch(t.Context(), &coordinationv1.Lease{ObjectMeta: named("web")}, mergePatch(renewal)))
			pass(time.Second)
		}

		require.Greater(t, len(o.runsOf("web")), 240)
		assert.Empty(t, o.loopLines())
	})
}

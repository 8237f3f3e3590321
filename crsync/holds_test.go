package crsync_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/crsync/internal/test/appv1"
)

// briefHold is the bound on a hold that may be in vain, with time for the requests.
const briefHold = 5*time.Second + 100*time.Millisecond

func onlyDeployments(b *builder.Builder) *builder.Builder { return b.For(&appsv1.Deployment{}) }

func answer(code int) *apierrors.StatusError {
	return apierrors.NewGenericServerResponse(code, "get", schema.GroupResource{}, "", "", 0, false)
}

// keepOnePod is a reconciler that looks every ten seconds, and creates a Pod if
// count finds none.
func (o *operator) keepOnePod(count func(context.Context) int) reconcile.Func {
	return func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		if count(ctx) == 0 {
			pod := podOf("web", "")
			pod.GenerateName = "web-"
			assert.NoError(o.t, o.client.Create(ctx, pod))
		}
		return reconcile.Result{RequeueAfter: 10 * time.Second}, nil
	}
}

func (o *operator) cachedPods(ctx context.Context) int {
	var pods corev1.PodList
	must(0, o.client.List(ctx, &pods))
	return len(pods.Items)
}

func (o *operator) storedPods() int {
	var pods corev1.PodList
	require.NoError(o.t, o.direct().List(o.t.Context(), &pods))
	return len(pods.Items)
}

func TestASilentWatchIsReplacedBeforeItCausesADuplicate(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.put(podOf("", "first")) // A watch can resume only from a version.
		o.start(o.keepOnePod(func(ctx context.Context) int { return o.cachedPods(ctx) - 1 }))
		pass(time.Second)
		o.server.silence("pods")
		o.put(unsettled("web"))
		pass(time.Second)
		require.NoError(t, o.direct().Delete(t.Context(), unsettled("web")))
		pass(4 * time.Minute)

		assert.Equal(t, o.adapted, o.storedPods() == 2, "%d Pods", o.storedPods())
		assert.Less(t, o.runsOf("web")[1], 20*time.Second, "the deletion")
		assert.Len(t, o.server.lists("pods"), 1)
	})
}

// This relies on the manager's cache asking each informer for its store exactly once,
// which upstream does not document.
func TestAStalledCacheThatTheControllerDoesNotUseDelaysNoRenewal(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.watches = onlyDeployments
		o.put(unsettled("web"), &corev1.Secret{ObjectMeta: named("token")})
		o.server.Lag("secrets", time.Hour)
		o.makeManager()
		must(o.manager.GetCache().GetInformer(t.Context(), &corev1.Secret{}))
		o.start(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			renewal := mergePatch(fmt.Sprintf(`{"metadata":{"annotations":{"renewed":%q}}}`, time.Now()))
			return reconcile.Result{RequeueAfter: 10 * time.Second}, o.client.Patch(ctx, &corev1.Secret{ObjectMeta: named("token")}, renewal)
		})
		pass(295 * time.Second)

		assert.Len(t, o.runsOf("web"), 30)
	})
}

func TestACacheWithNoHandlerHoldsTheKeyOfAControllerThatReadsIt(t *testing.T) {
	for name, count := range map[string]func(context.Context, *operator) int{
		"through the client": func(ctx context.Context, o *operator) int { return o.cachedPods(ctx) },
		"from its store": func(ctx context.Context, o *operator) int {
			inf := must(o.manager.GetCache().GetInformer(ctx, &corev1.Pod{}))
			return len(inf.(toolscache.SharedIndexInformer).GetStore().List())
		},
	} {
		t.Run(name, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				o.watches = onlyDeployments
				o.put(unsettled("web"))
				o.server.Lag("pods", 14*time.Second)
				o.start(o.keepOnePod(func(ctx context.Context) int { return count(ctx, o) }))
				pass(time.Minute)

				assert.Equal(t, either(o, 2, 1), o.storedPods())
			})
		})
	}
}

func TestAWatchThatIsRefusedForGoodHoldsAKeyBriefly(t *testing.T) {
	for _, code := range []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusMethodNotAllowed} {
		t.Run(http.StatusText(code), func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				o.server.refuse("pods", answer(code), "watch")
				o.start(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
					return reconcile.Result{}, o.client.Create(ctx, podOf("", fmt.Sprint("pod-", len(o.runsOf("web")))))
				})
				pass(5 * time.Minute) // The informer now lists twice a minute at most.
				o.put(unsettled("web"))
				for edits := 1; edits <= 10; edits++ {
					pass(time.Second)
					require.NoError(t, o.direct().Patch(t.Context(), unsettled("web"), mergePatch(fmt.Sprintf(`{"spec":{"minReadySeconds":%d}}`, edits))))
					pass(briefHold)
					require.Len(t, o.runsOf("web"), 1+edits)
				}
			})
		})
	}
}

func TestAWatchThatIsThrottledStillHoldsTheKey(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.put(unsettled("web"))
		time.AfterFunc(time.Minute, o.server.refuse("pods", answer(http.StatusTooManyRequests), "watch"))
		o.start(o.keepOnePod(o.cachedPods))
		pass(3 * time.Minute)

		assert.Equal(t, o.adapted, o.storedPods() == 1, "%d Pods", o.storedPods())
	})
}

func TestAnObjectThatHadLeftTheSelectorHoldsTheKeyUntilTheCacheDropsIt(t *testing.T) {
	const cacheLag = 10 * time.Second
	sideBySide(t, func(t *testing.T, o *operator) {
		o.put(unsettled("web"), podOf("", "job"))
		o.managerOptions.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Pod{}: {Field: fields.OneTermNotEqualSelector("status.phase", "Succeeded")}}
		o.server.Lag("pods", cacheLag)
		wait := o.waitAfter(func(ctx context.Context) {
			assert.NoError(t, o.direct().Status().Patch(ctx, podOf("", "job"), mergePatch(`{"status":{"phase":"Succeeded"}}`)))
			assert.NoError(t, o.client.Patch(ctx, podOf("", "job"), mergePatch(`{"metadata":{"annotations":{"seen":"yes"}}}`)))
		})

		assert.InDelta(t, either(o, 0, cacheLag.Seconds()), wait.Seconds(), 0.1)
	})
}

func TestAnObjectThatLeavesTheSelectorAndComesBackHoldsTheKeyUntilThen(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.put(unsettled("web"), podOf("web", "old"))
		o.managerOptions.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Pod{}: {Label: labels.SelectorFromSet(labels.Set{"app": "web"})}}
		o.server.Lag("pods", time.Hour)
		wait := o.waitAfter(func(ctx context.Context) {
			assert.NoError(t, o.client.Patch(ctx, podOf("", "old"), mergePatch(`{"metadata":{"labels":{"app":"other"}}}`)))
			assert.NoError(t, o.direct().Patch(ctx, podOf("", "old"), mergePatch(`{"metadata":{"labels":{"app":"web"}}}`)))
			time.AfterFunc(10*time.Second, func() { o.server.Lag("pods", 0) }) // The two events come together.
		})

		assert.InDelta(t, 10, wait.Seconds(), 0.1)
	})
}

func TestAFieldThatIsSelectedOnAndLeftOutHoldsTheKeyBriefly(t *testing.T) {
	for _, selector := range []string{"spec.paused=false", "spec.paused=", "spec.paused!=true"} {
		t.Run(selector, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				o.put(unsettled("web"))
				o.managerOptions.Cache.ByObject = map[client.Object]cache.ByObject{&appv1.App{}: {Field: fields.ParseSelectorOrDie(selector)}}
				o.watches = func(b *builder.Builder) *builder.Builder { return onlyDeployments(b).Owns(&appv1.App{}) }
				o.server.Lag("apps", time.Minute)
				wait := o.waitAfter(func(ctx context.Context) {
					assert.NoError(t, o.client.Create(ctx, &appv1.App{ObjectMeta: named("child")}))
				})

				assert.InDelta(t, either(o, 0, 5), wait.Seconds(), 0.1)
			})
		})
	}
}

func TestOnlyA404ThatNamesTheObjectProvesItGone(t *testing.T) {
	for name, tt := range map[string]struct {
		answer *apierrors.StatusError
		wait   time.Duration
	}{
		"the object is not found":   {apierrors.NewNotFound(corev1.Resource("pods"), "old"), lag},
		"the version is not served": {answer(http.StatusNotFound), 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				o.put(unsettled("web"), podOf("", "old"))
				o.server.Lag("pods", lag)
				o.server.refuse("old", tt.answer, http.MethodDelete)
				wait := o.waitAfter(func(ctx context.Context) {
					must(0, o.direct().Delete(ctx, podOf("", "old")))
					assert.True(t, apierrors.IsNotFound(o.client.Delete(ctx, podOf("", "old"))))
				})

				assert.InDelta(t, either(o, 0, tt.wait.Seconds()), wait.Seconds(), 0.1)
			})
		})
	}
}

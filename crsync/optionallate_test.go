package crsync_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/crsync"
	"github.com/ctrlsync/ctrlsync/crsync/internal/test/appv1"
)

func TestThePageTellsTheCausesOfAKindThatCameLate(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		c.install(optionalApps)
		adapter := must(crsync.New(c.manager, &appv1.App{}, crsync.Options{}))
		require.NoError(t, builder.ControllerManagedBy(c.manager).For(&appv1.App{}).
			WithOptions(adapter.Options(controller.Options{})).Complete(adapter.Wrap(reconcile.Func(succeed))))
		c.start()
		c.create(appCRD(), &appv1.App{ObjectMeta: named("web")})
		pass(10 * time.Second)
		require.NoError(t, c.admin.Patch(c.Context(), &appv1.App{ObjectMeta: named("web")}, mergePatch(`{"spec":{"image":"web:2"}}`)))
		pass(time.Second)

		page := httptest.NewRecorder()
		adapter.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/?key=shop/web", nil))
		assert.Contains(t, page.Body.String(), "woken by an update of App shop/web: spec.image")
	})
}

func TestAPrimaryKindThatWaitsForItsCRDIsNotCalledUnwatched(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		c.create(podOf("web", "web-0"))
		c.install(optionalApps)
		c.control(&appv1.App{}, &crsync.Options{Window: time.Minute}, func(b *builder.Builder) *builder.Builder {
			return b.For(&appv1.App{}).Watches(&corev1.Pod{}, toApp)
		}, func(context.Context, client.ObjectKey) error { return nil })
		c.start()

		assert.NotContains(t, c.log.String(), "does not watch the primary kind")
	})
}

func TestTheResyncForANewCRDIsSpreadAlsoForUnsettledObjects(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		for i := range 20 {
			c.create(configMapNamed(fmt.Sprint("web-", i)))
		}
		c.install(optionalApps)
		found := c.ownApps(&crsync.Options{Window: time.Hour}, noMoreWatches)
		c.start()
		require.Len(t, found.take(), 20)
		pass(5 * time.Minute)

		c.create(appCRD())
		pass(time.Minute)
		early := len(found.take())
		assert.Less(t, early, 10)
		pass(time.Hour)
		assert.Len(t, found.take(), 40-early, "each makes its child, and is woken by it")
	})
}

// An informer calls a handler from one goroutine, so a predicate may keep state with no lock.
func TestTheResyncForANewCRDNeverOverlapsAHandlersEvents(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		c.create(configMapNamed("web"))
		c.install(optionalApps)
		var calls, running atomic.Int32
		slow := predicate.NewPredicateFuncs(func(client.Object) bool {
			calls.Add(1)
			assert.EqualValues(t, 1, running.Add(1))
			defer running.Add(-1)
			time.Sleep(900 * time.Millisecond)
			return true
		})
		c.control(&corev1.ConfigMap{}, nil, func(b *builder.Builder) *builder.Builder {
			return b.For(&corev1.ConfigMap{}, builder.WithPredicates(slow)).Owns(&appv1.App{})
		}, func(context.Context, client.ObjectKey) error { return nil })
		c.start()

		c.create(appCRD())
		for i := range 10 {
			require.NoError(t, c.admin.Patch(c.Context(), configMapNamed("web"), mergePatch(fmt.Sprintf(`{"data":{"n":"%d"}}`, i))))
			pass(time.Second)
		}
		pass(5 * time.Second)
		assert.EqualValues(t, 12, calls.Load(), "the first list, ten updates and the resync")
	})
}

func TestAnObjectThatComesBackWithItsCRDIsNeverNotFound(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		c.create(appCRD(), configMapNamed("web"))
		c.install(optionalApps)
		found := c.ownApps(nil, noMoreWatches)
		c.start()
		require.NoError(t, c.admin.Delete(c.Context(), appCRD()))
		pass(5 * time.Second)
		c.server.Expire("apps")
		pass(5 * time.Minute)
		found.take()

		c.create(appCRD(), &appv1.App{ObjectMeta: named("web")})
		for range 150 {
			err := c.client.Get(c.Context(), client.ObjectKey{Namespace: "shop", Name: "web"}, &appv1.App{})
			require.True(t, err == nil || meta.IsNoMatchError(err), err)
			pass(100 * time.Millisecond)
		}
		assert.Equal(t, []string{"web: child"}, found.take())
		assert.True(t, apierrors.IsNotFound(c.client.Get(c.Context(), dbKey, &appv1.App{})))
	})
}

package crsync_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/ctrlsync/ctrlsync/crsync"
	"github.com/ctrlsync/ctrlsync/crsync/internal/test/appv1"
)

var optionalApps = crsync.CacheOptions{Optional: []client.Object{&appv1.App{}}}

func configMapNamed(name string) *corev1.ConfigMap { return &corev1.ConfigMap{ObjectMeta: named(name)} }

// ownApps adds a controller that gives each ConfigMap an App, if it can. It
// returns what each reconcile has found.
func (c *cacheTest) ownApps(opts *crsync.Options, more func(*builder.Builder) *builder.Builder) *journal[string] {
	found := &journal[string]{}
	c.control(&corev1.ConfigMap{}, opts, func(b *builder.Builder) *builder.Builder {
		return more(b.For(&corev1.ConfigMap{}, builder.WithPredicates(notIgnored, predicate.GenerationChangedPredicate{})).Owns(&appv1.App{}))
	}, func(ctx context.Context, key client.ObjectKey) error {
		owner, child := &corev1.ConfigMap{}, &appv1.App{ObjectMeta: named(key.Name)}
		if err := c.client.Get(ctx, key, owner); err != nil {
			return err
		}
		switch err := c.client.Get(ctx, key, child); {
		case meta.IsNoMatchError(err):
			found.add(key.Name + ": no CRD")
			return nil
		case apierrors.IsNotFound(err):
			found.add(key.Name + ": no child")
			return errors.Join(controllerutil.SetControllerReference(owner, child, testScheme), c.client.Create(ctx, child))
		default:
			found.add(key.Name + ": child")
			return err
		}
	})
	return found
}

func noMoreWatches(b *builder.Builder) *builder.Builder { return b }

// This relies on a source's handler having a type from controller-runtime's module,
// which upstream does not document.
func TestAnOptionalCRDCanComeAndGo(t *testing.T) {
	for name, opts := range map[string]*crsync.Options{"Install alone": nil, "with a Controller": {}} {
		t.Run(name, func(t *testing.T) {
			withCaches(t, func(c *cacheTest) {
				c.create(configMapNamed("web"), configMapNamed("ignored"))
				c.install(optionalApps)
				found := c.ownApps(opts, noMoreWatches)
				c.start()
				assert.Equal(t, []string{"web: no CRD"}, found.take())

				for range 2 {
					for range 30 {
						pass(10 * time.Second)
						require.NoError(t, c.caches.Check())
					}
					found.take()
					c.create(appCRD())
					pass(10 * time.Second)
					assert.Equal(t, []string{"web: no child", "web: child"}, found.take())

					require.NoError(t, c.admin.Delete(c.Context(), &appv1.App{ObjectMeta: named("web")}))
					pass(time.Second)
					assert.Equal(t, []string{"web: no child", "web: child"}, found.take())

					require.NoError(t, c.admin.Delete(c.Context(), appCRD()))
					pass(10 * time.Second)
					assert.True(t, meta.IsNoMatchError(c.client.Get(c.Context(), dbKey, &appv1.App{})))
					assert.True(t, meta.IsNoMatchError(c.client.List(c.Context(), &appv1.AppList{})))
				}
			})
		})
	}
}

func TestAReadOfAnAbsentKindFailsAsOnStock(t *testing.T) {
	errorsOf := func(optional bool) (texts []string) {
		withCaches(t, func(c *cacheTest) {
			if optional {
				c.install(optionalApps)
			} else {
				c.makeManager()
			}
			c.start()
			for _, err := range []error{c.client.Get(c.Context(), dbKey, &appv1.App{}), c.client.List(c.Context(), &appv1.AppList{})} {
				require.True(t, meta.IsNoMatchError(err), err)
				texts = append(texts, err.Error())
			}
			c.takeSent("")
			pass(time.Minute)
			assert.Empty(t, c.takeSent(""), "nothing looks for a kind that is only read")

			c.create(appCRD(), &appv1.App{ObjectMeta: named("db")})
			require.NoError(t, c.client.Get(c.Context(), dbKey, &appv1.App{}))
		})
		return texts
	}
	assert.Equal(t, errorsOf(false), errorsOf(true))
}

// This relies on the fields queue and handler of a source's handler, which upstream
// does not document.
func TestANewCRDResyncsOnlyThePrimaryObjectsOfItsWatchers(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		c.create(configMapNamed("web"), secretWith("shop", "db", "", nil))
		c.install(optionalApps)
		var others journal[string]
		c.ownApps(nil, func(b *builder.Builder) *builder.Builder {
			return b.Owns(&corev1.Secret{}, builder.WithPredicates(predicate.Funcs{CreateFunc: func(event.CreateEvent) bool {
				others.add("a child's handler")
				return true
			}}))
		})
		c.control(&corev1.ConfigMap{}, nil, nil, func(context.Context, client.ObjectKey) error {
			others.add("another controller")
			return nil
		})
		must(must(c.manager.GetCache().GetInformer(c.Context(), &corev1.ConfigMap{})).AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc: func(any) { others.add("a plain handler") },
		}))
		c.start()
		require.Len(t, others.take(), 3)

		c.create(appCRD())
		pass(10 * time.Second)
		require.NoError(t, c.admin.Get(c.Context(), client.ObjectKey{Namespace: "shop", Name: "web"}, &appv1.App{}))
		assert.Empty(t, others.take())
	})
}

func TestANewCRDResyncsAControllerWhosePrimaryKindCameLateToo(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		widget, widgetCRD := &unstructured.Unstructured{}, appCRD()
		widget.SetGroupVersionKind(appv1.GroupVersion.WithKind("Widget"))
		widgetCRD.SetName("widgets.example.k8s.io")
		require.NoError(t, unstructured.SetNestedStringMap(widgetCRD.Object, map[string]string{"kind": "Widget", "plural": "widgets"}, "spec", "names"))
		c.install(crsync.CacheOptions{Optional: []client.Object{&appv1.App{}, widget}})
		var reconciled journal[string]
		c.control(&appv1.App{}, &crsync.Options{}, func(b *builder.Builder) *builder.Builder { return b.For(&appv1.App{}).Owns(widget) },
			func(_ context.Context, key client.ObjectKey) error {
				reconciled.add(key.Name)
				return nil
			})
		c.start()

		// The App comes after the resync for its own CRD, which could otherwise reconcile it a second time.
		c.create(appCRD())
		pass(10 * time.Second)
		c.create(&appv1.App{ObjectMeta: named("web")})
		pass(10 * time.Second)
		require.Equal(t, []string{"web"}, reconciled.take())
		c.create(widgetCRD)
		pass(10 * time.Second)
		assert.Equal(t, []string{"web"}, reconciled.take())
	})
}

func TestTheObjectsOfANewCRDWakeTheirOwnersWithoutTheSpread(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		owner, child := configMapNamed("web"), &appv1.App{ObjectMeta: named("web")}
		c.create(owner)
		c.install(optionalApps)
		found := c.ownApps(&crsync.Options{Window: 1000 * time.Hour, Settled: func(metav1.Object) bool { return true }}, noMoreWatches)
		c.start()
		pass(2*time.Minute + time.Second)

		require.NoError(t, controllerutil.SetControllerReference(owner, child, testScheme))
		c.create(appCRD(), child)
		pass(6 * time.Second)
		assert.Equal(t, []string{"web: child"}, found.take())
	})
}

func TestSelectorsIndexesAndHandlersWaitForAnOptionalCRD(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		c.options.Cache.ByObject = map[client.Object]cache.ByObject{&appv1.App{}: {
			Label: managedLabels.AsSelector(), Namespaces: map[string]cache.Config{"shop": {}, "blog": {}},
		}}
		c.install(optionalApps)
		setup, done := context.WithCancel(c.Context())
		require.NoError(t, c.manager.GetFieldIndexer().IndexField(setup, &appv1.App{}, "image", func(obj client.Object) []string {
			return []string{obj.(*appv1.App).Spec.Image}
		}))
		var added journal[string]
		inf := must(c.manager.GetCache().GetInformerForKind(setup, appv1.GroupVersion.WithKind("App")))
		must(inf.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(obj any) { added.add(obj.(*appv1.App).Name) }}))
		require.NoError(t, inf.RemoveEventHandler(must(inf.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(any) { added.add("removed") }}))))
		done()
		c.start()
		assert.True(t, inf.HasSynced())

		c.create(appCRD())
		for name, image := range map[string]string{"web": "nginx", "db": "postgres"} {
			c.create(&appv1.App{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, Labels: managedLabels}, Spec: appv1.Spec{Image: image}})
		}
		c.create(&appv1.App{ObjectMeta: named("unmanaged"), Spec: appv1.Spec{Image: "nginx"}})
		pass(6 * time.Second)

		assert.ElementsMatch(t, []string{"web", "db"}, added.take())
		list := &appv1.AppList{}
		require.NoError(t, c.client.List(c.Context(), list, client.MatchingFields{"image": "nginx"}))
		require.Len(t, list.Items, 1)
		assert.Equal(t, "web", list.Items[0].Name)
		assert.Empty(t, c.log.Errors())
	})
}

func TestNothingWaitsForAForbiddenOptionalKindAndCheckNamesIt(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		c.create(appCRD(), configMapNamed("web"))
		allow := c.forbid("apps")
		c.install(optionalApps)
		require.NoError(t, c.manager.GetFieldIndexer().IndexField(c.Context(), &appv1.App{}, "none", func(client.Object) []string { return nil }))
		found := c.ownApps(nil, noMoreWatches)
		c.start()

		assert.True(t, c.manager.GetCache().WaitForCacheSync(c.Context()))
		assert.NotEmpty(t, found.take())
		assert.True(t, apierrors.IsForbidden(c.caches.Check()))
		allow()
		pass(time.Minute)
		require.NoError(t, c.caches.Check())
		assert.Contains(t, found.take(), "web: no child")
	})
}

func TestCheckSaysWhyAnOptionalKindCannotBegin(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		c.install(optionalApps)
		for range 2 {
			require.NoError(t, c.manager.GetFieldIndexer().IndexField(c.Context(), &appv1.App{}, "twice", func(client.Object) []string { return nil }))
		}
		c.start()
		require.NoError(t, c.caches.Check())
		c.create(appCRD())
		pass(6 * time.Second)
		require.ErrorContains(t, c.caches.Check(), "App.example.k8s.io v1: indexer conflict")
	})
}

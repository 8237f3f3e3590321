package crsync_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/crsync"
	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

func TestNewNamesEachSettingThatCannotWork(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.makeManager()
		_, err := crsync.New(o.manager, &appsv1.Deployment{}, crsync.Options{
			Window: -time.Second,
			Queue:  queue.Config{Name: "mine", RetryRate: -1, CacheTimeout: -time.Second},
			Policy: update.Options{SyncTimeout: time.Minute, DrainTimeout: time.Hour, Terminal: reconcile.TerminalError, RepeatAfter: time.Second},
		})
		for _, want := range []string{
			"Window is -1s", "Queue.Name is mine", "Queue.RetryRate is -1", "Queue.CacheTimeout is -1s",
			"Policy.SyncTimeout is 1m0s", "Policy.DrainTimeout is 1h0m0s", "Policy.Terminal is set", "RepeatAfter is 1s",
		} {
			require.ErrorContains(t, err, want)
		}

		_, err = crsync.New(nil, &appsv1.Deployment{}, crsync.Options{})
		require.ErrorContains(t, err, "the manager is nil")
		_, err = crsync.New(o.manager, nil, crsync.Options{})
		require.ErrorContains(t, err, "the primary object is <nil>")
		_, err = crsync.New(o.manager, (*appsv1.Deployment)(nil), crsync.Options{})
		require.ErrorContains(t, err, "the primary object is (*v1.Deployment)(nil)")
		_, err = crsync.New(o.manager, &metav1.PartialObjectMetadata{}, crsync.Options{})
		require.ErrorContains(t, err, "find kind of *v1.PartialObjectMetadata")

		c := must(crsync.New(o.manager, &appsv1.Deployment{}, crsync.Options{}))
		assert.Panics(t, func() {
			c.Options(controller.Options{NewQueue: func(string, workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
				return nil
			}})
		})
		c.Options(controller.Options{})
		assert.Panics(t, func() { c.Options(controller.Options{}) })
		assert.Panics(t, func() { c.Wrap(nil) })
		assert.Panics(t, func() { c.Sync(nil) })
	})
}

func TestInstallNamesEachSettingThatCannotWork(t *testing.T) {
	var ownInformers manager.Options
	ownInformers.Cache.NewInformer = cache.NewSharedIndexInformer
	misspelt := informer.Resync{Kinds: map[schema.GroupKind]time.Duration{{Kind: "pods"}: time.Hour}}
	for want, tt := range map[string]struct {
		manager *manager.Options
		opts    crsync.CacheOptions
	}{
		"options are nil":                          {},
		"PageSize is -1":                           {&manager.Options{}, crsync.CacheOptions{PageSize: -1}},
		"PageSize is 500, but Cache.NewInformer":   {&ownInformers, crsync.CacheOptions{PageSize: 500}},
		"there is no such kind; did you mean Pod?": {&manager.Options{}, crsync.CacheOptions{Resync: misspelt}},
	} {
		_, err := crsync.Install(tt.manager, tt.opts)
		assert.ErrorContains(t, err, want)
	}
}

func TestASetupThatBypassesCrsyncIsLoggedOnce(t *testing.T) {
	replacing := func(replace func(*ctrlcache.Options)) func(*operator) {
		return func(o *operator) {
			o.managerOptions.NewCache = func(config *rest.Config, opts ctrlcache.Options) (ctrlcache.Cache, error) {
				replace(&opts)
				return ctrlcache.New(config, opts)
			}
		}
	}
	for want, arrange := range map[string]func(*operator){
		`field="NewInformer"`: replacing(func(opts *ctrlcache.Options) { opts.NewInformer = cache.NewSharedIndexInformer }),
		`field="HTTPClient"`:  replacing(func(opts *ctrlcache.Options) { opts.HTTPClient = nil }),
		"pass Controller.Options": func(o *operator) {
			o.adapt = func(_ *crsync.Controller, r reconcile.Reconciler) reconcile.Reconciler {
				return must(crsync.New(o.manager, o.primary, crsync.Options{})).Wrap(r)
			}
		},
		"set Options.Settled": func(o *operator) { o.options.Window, o.options.Settled = time.Minute, nil },
	} {
		withOperator(t, true, func(t *testing.T, o *operator) {
			o.putMany(2, "web", unsettled)
			arrange(o)
			o.start(succeed)
			pass(time.Minute)

			assert.Equal(t, 2, o.namesReconciled("web"))
			assert.Equal(t, 1, strings.Count(o.log.String(), want), want)
		})
	}
}

func TestOneInstallServesOneManager(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		unused := must(crsync.Install(&manager.Options{}, crsync.CacheOptions{}))
		require.ErrorContains(t, unused.Check(), "no manager uses")

		o.makeManager()
		require.ErrorContains(t, o.caches.Check(), "has not started")
		_, err := manager.New(o.server.config(), o.managerOptions)
		assert.ErrorContains(t, err, "have made a manager already")
	})
}

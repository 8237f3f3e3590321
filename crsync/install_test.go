package crsync_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func TestTheManagersTenHourResyncStays(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.put(settled("web"))
		o.managerOptions.Cache.SyncPeriod = nil
		o.managerOptions.Controller.UsePriorityQueue = ptr.To(false) // That one costs more in each idle second.
		o.start(succeed)
		pass(34 * time.Hour)

		runs := o.runsOf("web")
		require.Greater(t, len(runs), 2)
		assert.InDelta(t, 10, (runs[2] - runs[1]).Hours(), 1)
	})
}

func TestResyncGivesKindsTheirOwnPeriods(t *testing.T) {
	for flag, want := range map[string]struct{ deployment, pod int }{
		"":                      {10, 10},
		"Pod=1m":                {10, 100},
		"Pod=0":                 {10, 0},
		"5m,Deployment.apps=1m": {100, 20},
	} {
		t.Run(flag, func(t *testing.T) {
			withOperator(t, true, func(t *testing.T, o *operator) {
				o.put(settled("by-deployment"), podOf("by-pod", "pod"))
				o.managerOptions.Cache.SyncPeriod = ptr.To(10 * time.Minute)
				require.NoError(t, o.cacheOptions.Resync.Set(flag))
				o.start(succeed)
				pass(100 * time.Minute)

				assert.InDelta(t, 1+want.deployment, len(o.runsOf("by-deployment")), 2)
				assert.InDelta(t, 1+want.pod, len(o.runsOf("by-pod")), 2)
			})
		})
	}
}

func TestHandlersCostNoMoreMemoryThanOnStock(t *testing.T) {
	const controllers, secrets = 50, 1000
	var used []int64
	sideBySide(t, func(t *testing.T, o *operator) {
		for i := range secrets {
			o.put(&corev1.Secret{ObjectMeta: named(fmt.Sprint("secret-", i))})
		}
		o.managerOptions.Cache.SyncPeriod = nil
		o.makeManager()
		before := testkit.Heap()
		for range controllers {
			require.NoError(t, builder.ControllerManagedBy(o.manager).Named("reader").Watches(&corev1.Secret{}, toApp).Complete(reconcile.Func(succeed)))
		}
		o.start(succeed)
		pass(time.Second)
		used = append(used, testkit.Heap()-before)
	})

	assert.Less(t, used[1]-used[0], int64(controllers*secrets*30), "stock takes %d bytes", used[0])
}

func TestTheObjectOfAFirstReadMayHoldAnything(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.put(podOf("", "pod"))
		o.start(succeed)
		pass(time.Second)
		pod := unstructuredPod()
		pod.Object["spec"] = map[string]any{"priority": 7} // A deep copy panics on an int.

		assert.NoError(t, o.client.Get(t.Context(), requestFor("pod").NamespacedName, pod))
	})
}

func TestPageSizeReachesTheLists(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.cacheOptions.PageSize = 7
		o.start(succeed)
		pass(time.Second)

		assert.Equal(t, []string{"limit=7"}, o.server.lists("pods"))
	})
}

// seen is a set that a test's hooks add to.
type seen struct{ sync.Map }

func (s *seen) add(name string) { s.Store(name, true) }

func (s *seen) all() (names []string) {
	for name := range s.Range {
		names = append(names, name.(string))
	}
	return names
}

func TestPredicatesSeeTheKindAlsoAfterATransformThatDropsIt(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		var kinds seen
		o.managerOptions.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Pod{}: {Transform: func(obj any) (any, error) {
			return &corev1.Pod{ObjectMeta: obj.(*corev1.Pod).ObjectMeta}, nil
		}}}
		o.watches = func(b *builder.Builder) *builder.Builder {
			return b.For(&appsv1.Deployment{}).Watches(&corev1.Pod{}, toApp).WithEventFilter(predicate.NewPredicateFuncs(func(obj client.Object) bool {
				kinds.add(obj.GetName() + ":" + obj.GetObjectKind().GroupVersionKind().Kind)
				return true
			}))
		}
		o.put(settled("listed"))
		o.start(succeed)
		pass(time.Second)
		o.put(settled("watched"), podOf("web", "pod"))
		pass(time.Second)

		assert.ElementsMatch(t, either(o, []string{"listed:", "watched:", "pod:"}, []string{"listed:Deployment", "watched:Deployment", "pod:Pod"}), kinds.all())
	})
}

func TestTheUsersHooksAndFieldIndexesAreKept(t *testing.T) {
	for _, ownInformers := range []bool{false, true} {
		sideBySide(t, func(t *testing.T, o *operator) {
			var called seen
			want := []string{"NewCache", "NewClient", "transform", "error handler"}
			o.managerOptions.NewCache = func(config *rest.Config, opts cache.Options) (cache.Cache, error) {
				called.add("NewCache")
				return cache.New(config, opts)
			}
			o.managerOptions.NewClient = func(config *rest.Config, opts client.Options) (client.Client, error) {
				called.add("NewClient")
				return client.New(config, opts)
			}
			o.managerOptions.Cache.DefaultTransform = func(obj any) (any, error) {
				called.add("transform")
				return obj, nil
			}
			o.managerOptions.Cache.DefaultWatchErrorHandler = func(context.Context, *toolscache.Reflector, error) { called.add("error handler") }
			if ownInformers {
				want = append(want, "NewInformer")
				o.managerOptions.Cache.NewInformer = func(lw toolscache.ListerWatcher, obj runtime.Object, period time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
					called.add("NewInformer")
					return toolscache.NewSharedIndexInformer(lw, obj, period, indexers)
				}
			}
			o.put(podOf("web", "mine"), podOf("db", "theirs"))
			allow := o.server.forbid("configmaps")
			o.makeManager()
			require.NoError(t, o.manager.GetFieldIndexer().IndexField(t.Context(), &corev1.Pod{}, "app", func(pod client.Object) []string {
				return []string{pod.GetLabels()["app"]}
			}))
			o.start(succeed)
			pass(time.Second)
			if o.adapted {
				assert.True(t, apierrors.IsForbidden(o.caches.Check()))
			}
			allow()
			pass(time.Minute)

			var pods corev1.PodList
			require.NoError(t, o.client.List(t.Context(), &pods, client.InNamespace("shop"), client.MatchingFields{"app": "web"}))
			assert.Len(t, pods.Items, 1)
			assert.ElementsMatch(t, want, called.all())
			if o.adapted {
				assert.NoError(t, o.caches.Check())
			}
		})
	}
}

// controller-runtime makes this informer from an object that has no kind set, so
// NewInformer cannot tell which of the two it is for.
func TestAGoTypeMayBeRegisteredForTwoKinds(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.managerOptions.Scheme = runtime.NewScheme()
		require.NoError(t, scheme.AddToScheme(o.managerOptions.Scheme))
		o.managerOptions.Scheme.AddKnownTypes(schema.GroupVersion{Group: "legacy.example.com", Version: "v1"}, &corev1.Pod{})
		o.watches = func(b *builder.Builder) *builder.Builder { return b.For(&appsv1.Deployment{}) }
		o.put(unsettled("web"), podOf("web", "old"))
		o.server.Lag("pods", lag)
		wait := o.waitAfter(func(ctx context.Context) {
			var pods corev1.PodList
			if assert.NoError(t, o.client.List(ctx, &pods)) && assert.Len(t, pods.Items, 1) {
				assert.NoError(t, o.client.Delete(ctx, podMetadata("old")))
			}
		})

		assert.InDelta(t, either(o, 0, lag.Seconds()), wait.Seconds(), 0.1)
		assert.Empty(t, o.log.Errors())
	})
}

func TestThePrimaryKindMayBeWatchedAsMetadata(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.put(podOf("", "calm"), podOf("", "hurried"))
		o.primary = podMetadata("")
		o.watches = func(b *builder.Builder) *builder.Builder { return b.For(&corev1.Pod{}, builder.OnlyMetadata) }
		o.options.Window, o.options.Settled = 10000*time.Hour, func(obj metav1.Object) bool { return obj.GetName() == "calm" }
		o.start(taking(0, reconcile.Result{}, errBroken))
		pass(time.Second)

		assert.Empty(t, o.runsOf("calm"))
		assert.NotEmpty(t, o.runsOf("hurried"))
		assert.Len(t, o.server.lists("pods"), 1, "there is no second informer")
	})
}

func TestACRDThatIsInstalledLateIsPickedUp(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.put(unsettled("web"))
		o.server.missing.Store("Deployment")
		o.start(succeed)
		pass(4 * time.Second)
		if o.adapted {
			require.ErrorContains(t, o.caches.Check(), "Deployment.apps v1")
		}
		o.server.missing.Store("")
		pass(time.Minute)

		assert.Len(t, o.runsOf("web"), 1)
		require.NoError(t, o.stop())
		if o.adapted {
			assert.NoError(t, o.caches.Check(), "a clean stop is no failure")
		}
	})
}

func TestAFailedStartNamesTheKindAndTheCause(t *testing.T) {
	for name, tt := range map[string]struct {
		arrange func(*apiServer)
		isCause func(error) bool
	}{
		"forbidden":   {func(s *apiServer) { s.forbid("pods") }, apierrors.IsForbidden},
		"missing CRD": {func(s *apiServer) { s.missing.Store("Pod") }, meta.IsNoMatchError},
	} {
		t.Run(name, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				tt.arrange(o.server)
				o.managerOptions.GracefulShutdownTimeout = ptr.To(2 * time.Minute)
				o.makeManager()
				require.NoError(t, o.manager.Add(manager.RunnableFunc(func(ctx context.Context) error {
					<-ctx.Done()
					time.Sleep(time.Minute) // The cache stops long after the watch has last asked.
					return nil
				})))
				o.start(succeed)
				pass(time.Hour)
				err := o.stop()
				require.ErrorContains(t, err, "timed out waiting for cache")
				if o.adapted {
					require.ErrorContains(t, o.caches.Check(), "Pod v1")
					assert.NotContains(t, o.caches.Check().Error(), "Deployment")
					err = errors.Join(err, o.caches.Check())
				}

				assert.Equal(t, o.adapted, tt.isCause(err), err)
			})
		})
	}
}

func TestAManagerThatHangsOnAnIndexedKindLogsTheCause(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		allow := o.server.forbid("pods")
		o.makeManager()
		require.NoError(t, o.manager.GetFieldIndexer().IndexField(t.Context(), &corev1.Pod{}, "app", func(client.Object) []string { return nil }))
		o.start(succeed)
		lines := func() int { return strings.Count(o.log.String(), "Pod v1: not synced: cannot list: pods is forbidden") }

		pass(9 * time.Second)
		assert.Zero(t, lines())
		pass(time.Second)
		assert.Equal(t, either(o, 0, 1), lines())
		pass(5 * time.Minute)
		assert.Equal(t, either(o, 0, 6), lines())
		allow()
		pass(time.Minute)
		recovered := lines()
		pass(5 * time.Minute)
		assert.Equal(t, recovered, lines())
	})
}

func TestAKindThatWasOnlyProbedForOrRemovedDoesNotFailCheck(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.watches = func(b *builder.Builder) *builder.Builder { return b.For(&appsv1.Deployment{}) }
		o.server.missing.Store("Pod")
		o.server.forbid("configmaps")
		o.start(succeed)
		pass(time.Second)
		_, err := o.manager.GetCache().GetInformerForKind(t.Context(), corev1.SchemeGroupVersion.WithKind("Pod"))
		require.Error(t, err)
		must(o.manager.GetCache().GetInformer(t.Context(), &corev1.ConfigMap{}, cache.BlockUntilSynced(false)))
		pass(time.Second)
		require.ErrorContains(t, o.caches.Check(), "Pod v1")
		require.ErrorContains(t, o.caches.Check(), "ConfigMap v1")

		require.NoError(t, o.manager.GetCache().RemoveInformer(t.Context(), &corev1.ConfigMap{}))
		pass(time.Minute)
		assert.NoError(t, o.caches.Check())
	})
}

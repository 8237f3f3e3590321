package crsync_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func onlyPods(b *builder.Builder) *builder.Builder { return b.Watches(&corev1.Pod{}, toApp) }

func TestAPrimaryKindThatIsNotWatchedGetsNoInformer(t *testing.T) {
	for name, tt := range map[string]struct {
		watches func(*builder.Builder) *builder.Builder
		lists   int
	}{
		"no For":       {onlyPods, 0},
		"another form": {func(b *builder.Builder) *builder.Builder { return b.For(&appsv1.Deployment{}, builder.OnlyMetadata) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				o.put(settled("web"), podOf("web", "pod"))
				o.managerOptions.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&appsv1.Deployment{}}}
				o.watches, o.options.Window = tt.watches, window
				o.start(taking(0, reconcile.Result{}, errBroken))
				pass(time.Second)

				assert.NotEmpty(t, o.runsOf("web"))
				assert.Len(t, o.server.lists("deployments"), tt.lists)
				assert.Equal(t, either(o, 0, 1), strings.Count(o.log.String(), "does not watch the primary kind"))
			})
		})
	}
}

func TestASingletonsRequestNeedNameNoObject(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.put(podOf("singleton", "a"), podOf("singleton", "b"))
		o.primary, o.watches, o.withoutInstall = &corev1.Pod{}, onlyPods, true
		o.options.Window, o.options.Policy.Recorder = window, &testkit.Recorder{}
		o.start(taking(0, reconcile.Result{}, reconcile.TerminalError(errBroken)))
		pass(time.Second)

		assert.NotEmpty(t, o.runsOf("singleton"))
		assert.Empty(t, o.server.lists("deployments"))
		assert.Contains(t, o.log.String(), "Reconciler error")
	})
}

func TestThePrimaryObjectIsFoundInEverySortOfCache(t *testing.T) {
	for name, tt := range map[string]struct {
		primary  client.Object
		cache    cache.Options
		newCache cache.NewCacheFunc
	}{
		"unstructured":                {primary: unstructuredPod()},
		"several namespaces":          {primary: &corev1.Pod{}, cache: cache.Options{DefaultNamespaces: map[string]cache.Config{"shop": {}, "other": {}}}},
		"ReaderFailOnMissingInformer": {primary: &corev1.Pod{}, cache: cache.Options{ReaderFailOnMissingInformer: true}},
		"informers that bypass Install": {primary: &corev1.Pod{}, newCache: func(config *rest.Config, opts cache.Options) (cache.Cache, error) {
			opts.NewInformer = toolscache.NewSharedIndexInformer
			return cache.New(config, opts)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			withOperator(t, true, func(t *testing.T, o *operator) {
				o.put(podOf("", "calm"), podOf("", "hurried"))
				recorder := &testkit.Recorder{}
				o.primary, o.options.Policy.Recorder = tt.primary, recorder
				o.managerOptions.Cache, o.managerOptions.NewCache = tt.cache, tt.newCache
				o.watches = func(b *builder.Builder) *builder.Builder { return b.For(tt.primary) }
				o.options.Window, o.options.Settled = 10000*time.Hour, func(obj metav1.Object) bool { return obj.GetName() == "calm" }
				o.start(taking(0, reconcile.Result{}, errBroken))
				pass(time.Second)

				assert.Empty(t, o.runsOf("calm"))
				require.Len(t, recorder.Events(), 1)
				assert.Equal(t, "hurried", recorder.Events()[0].Object.(client.Object).GetName())
			})
		})
	}
}

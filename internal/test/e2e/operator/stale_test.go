package operator_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

const watchDelay = 2 * time.Second

// inNewNamespace returns an operator that watches only a new namespace, through a proxy.
func inNewNamespace(t *testing.T, adapted bool, options ctrl.Options) (o *operator, proxy *cluster.Proxy, namespace string) {
	namespace = server.CreateNamespace(t, metav1.ObjectMeta{GenerateName: "test-"})
	proxy = cluster.NewProxy(t, server.Config, 1)
	options.Cache.DefaultNamespaces = map[string]cache.Config{namespace: {}}
	return newOperator(proxy.Config, options, adapted), proxy, namespace
}

func newDeployment(namespace, name string) *appsv1.Deployment {
	pod := newPod(namespace, name)
	return &appsv1.Deployment{ObjectMeta: pod.ObjectMeta, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
	}}
}

func newPod(namespace, name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"watched": "yes"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "main"}}},
	}
}

func TestADelayedWatchCausesNoDuplicateChildren(t *testing.T) {
	const parents, each = 5, 3
	sideBySide(t, func(t *testing.T, adapted bool) {
		o, proxy, namespace := inNewNamespace(t, adapted, ctrl.Options{})
		var satisfied atomic.Int32
		o.control(t, &appsv1.Deployment{}, func(b *builder.Builder) *builder.Builder { return b.Owns(&corev1.ConfigMap{}) },
			func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
				c, parent, children := o.GetClient(), &appsv1.Deployment{}, &corev1.ConfigMapList{}
				mine := client.MatchingLabels{"parent": request.Name}
				if err := c.Get(ctx, request.NamespacedName, parent); err != nil {
					return ctrl.Result{}, err
				}
				if err := c.List(ctx, children, mine); err != nil || len(children.Items) >= each {
					satisfied.Or(1 << (request.Name[0] - 'a'))
					return ctrl.Result{}, err
				}
				child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "child-", Labels: mine}}
				if err := ctrl.SetControllerReference(parent, child, c.Scheme()); err != nil {
					return ctrl.Result{}, err
				}
				return ctrl.Result{RequeueAfter: 200 * time.Millisecond}, c.Create(ctx, child)
			})
		o.start(t, &appsv1.Deployment{}, &corev1.ConfigMap{})
		proxy.DelayWatches(watchDelay)

		for i := range parents {
			require.NoError(t, admin.Create(t.Context(), newDeployment(namespace, string(rune('a'+i)))))
		}
		eventually(t, func(c *assert.CollectT) { assert.EqualValues(c, 1<<parents-1, satisfied.Load()) })

		var children corev1.ConfigMapList
		require.NoError(t, admin.List(t.Context(), &children, client.InNamespace(namespace)))
		t.Logf("%d children, of %d wanted", len(children.Items), parents*each)
		assert.Equal(t, adapted, len(children.Items) == parents*each)
	})
}

// The reconciler copies a count from outside the cluster into the status, if that
// differs from the cache. The count goes to 1, and back to 0 before 1 is cached.
func TestADelayedWatchCausesNoStuckStatus(t *testing.T) {
	sideBySide(t, func(t *testing.T, adapted bool) {
		o, proxy, namespace := inNewNamespace(t, adapted, ctrl.Options{})
		var truth, reconciles atomic.Int32
		changes, app := make(chan event.GenericEvent), newDeployment(namespace, "web")
		require.NoError(t, admin.Create(t.Context(), app))
		o.control(t, &appsv1.Deployment{}, func(b *builder.Builder) *builder.Builder {
			return b.WithEventFilter(predicate.GenerationChangedPredicate{}).WatchesRawSource(source.Channel(changes, &handler.EnqueueRequestForObject{}))
		}, func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
			defer reconciles.Add(1)
			cached := &appsv1.Deployment{}
			if err := o.GetClient().Get(ctx, request.NamespacedName, cached); err != nil || cached.Status.Replicas == truth.Load() {
				return ctrl.Result{}, err
			}
			cached.Status.Replicas = truth.Load()
			return ctrl.Result{}, o.GetClient().Status().Update(ctx, cached)
		})
		o.start(t, &appsv1.Deployment{})
		eventually(t, func(c *assert.CollectT) { assert.EqualValues(c, 1, reconciles.Load()) })
		proxy.DelayWatches(watchDelay)

		for i, count := range []int32{1, 0} {
			truth.Store(count)
			changes <- event.GenericEvent{Object: app.DeepCopy()}
			eventually(t, func(c *assert.CollectT) { assert.EqualValues(c, i+2, reconciles.Load()) })
		}

		require.NoError(t, admin.Get(t.Context(), client.ObjectKeyFromObject(app), app))
		assert.Equal(t, adapted, app.Status.Replicas == 0)
	})
}

// An operator that has controller-runtime's blocking reads counts on them within one
// reconcile, which a held request does not cover.
func TestControllerRuntimesBlockingReadsStillWork(t *testing.T) {
	sideBySide(t, func(t *testing.T, adapted bool) {
		var options ctrl.Options
		options.Client.Cache = &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}
		o, proxy, namespace := inNewNamespace(t, adapted, options)
		var readBack atomic.Bool
		o.control(t, &appsv1.Deployment{}, func(b *builder.Builder) *builder.Builder { return b },
			func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
				child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: request.Name}}
				assert.NoError(t, o.GetClient().Create(ctx, child))
				assert.NoError(t, o.GetClient().Get(ctx, request.NamespacedName, &corev1.ConfigMap{}))
				readBack.Store(true)
				return ctrl.Result{}, nil
			})
		o.start(t, &appsv1.Deployment{}, &corev1.ConfigMap{})
		proxy.DelayWatches(watchDelay)

		require.NoError(t, admin.Create(t.Context(), newDeployment(namespace, "web")))

		eventually(t, func(c *assert.CollectT) { assert.True(c, readBack.Load()) })
	})
}

func TestAFailedStartNamesTheKindAndTheCause(t *testing.T) {
	missing := &unstructured.Unstructured{}
	missing.SetGroupVersionKind(schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"})
	nobody := testkit.Must(server.User("nobody"))
	sideBySide(t, func(t *testing.T, adapted bool) {
		var options ctrl.Options
		options.Controller.CacheSyncTimeout = 4 * time.Second
		o := newOperator(nobody, options, adapted)
		o.control(t, &corev1.Secret{}, func(b *builder.Builder) *builder.Builder { return b.Owns(missing) }, nil)

		err := o.run(t.Context())

		require.Error(t, err)
		t.Log(err)
		assert.Equal(t, adapted, apierrors.IsForbidden(err))
		if adapted {
			assert.True(t, meta.IsNoMatchError(err))
			assert.Regexp(t, `Secret v1: .*secrets is forbidden`, fmt.Sprint(err))
			assert.ErrorContains(t, err, "Widget.example.com v1")
		}
	})
}

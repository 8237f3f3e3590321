package fakeserver_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// add creates a ConfigMap, and returns a reference that blocks its deletion.
func (c testCluster) add(t *testing.T, o *corev1.ConfigMap) metav1.OwnerReference {
	created := testkit.Must(c.CoreV1().ConfigMaps(o.Namespace).Create(t.Context(), o, create))
	return *metav1.NewControllerRef(created, corev1.SchemeGroupVersion.WithKind("ConfigMap"))
}

// left returns the owners of each ConfigMap by name.
func (c testCluster) left(t *testing.T) map[string][]string {
	left := map[string][]string{}
	for _, o := range testkit.Must(c.CoreV1().ConfigMaps("").List(t.Context(), list)).Items {
		left[o.Name] = nil
		for _, owner := range o.OwnerReferences {
			left[o.Name] = append(left[o.Name], owner.Name)
		}
	}
	return left
}

func TestEachPolicyOfDeletionIsCarriedOut(t *testing.T) {
	type left = map[string][]string
	tests := map[string]struct {
		policy        metav1.DeletionPropagation
		noCollection  bool
		held, finally left
	}{
		"in the background": {policy: metav1.DeletePropagationBackground,
			held: left{"grandchild": {"child"}, "other": nil, "shared": {"other"}}, finally: left{"other": nil, "shared": {"other"}}},
		"in the foreground": {policy: metav1.DeletePropagationForeground,
			held:    left{"owner": nil, "child": {"owner"}, "grandchild": {"child"}, "other": nil, "shared": {"other"}},
			finally: left{"other": nil, "shared": {"other"}}},
		"by orphaning": {policy: metav1.DeletePropagationOrphan,
			held: left{"child": nil, "grandchild": {"child"}, "other": nil, "shared": {"other"}}},
		"not at all, as in envtest": {policy: metav1.DeletePropagationForeground, noCollection: true,
			held: left{"owner": nil, "child": {"owner"}, "grandchild": {"child"}, "other": nil, "shared": {"owner", "other"}}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			onNew(t, fakeserver.Options{NoGarbageCollection: tt.noCollection}, func(t *testing.T, c testCluster) {
				api, owner, other := c.CoreV1().ConfigMaps(ns), c.add(t, settings("owner")), c.add(t, settings("other"))
				other.Controller = nil
				c.add(t, settings("shared", owner, other))
				grandchild := settings("grandchild", c.add(t, settings("child", owner)))
				grandchild.Finalizers = []string{"example.com/a"}
				c.add(t, grandchild)

				require.NoError(t, api.Delete(t.Context(), "owner", metav1.DeleteOptions{PropagationPolicy: &tt.policy}))
				time.Sleep(900 * time.Millisecond)
				assert.Equal(t, []string{"owner"}, c.left(t)["child"], "the collector waits for a second")
				time.Sleep(time.Minute)
				assert.Equal(t, tt.held, c.left(t))

				testkit.Must(api.Patch(t.Context(), "grandchild", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), patch))
				time.Sleep(time.Minute)
				if tt.finally == nil {
					tt.finally = tt.held
				}
				assert.Equal(t, tt.finally, c.left(t))
			})
		})
	}
}

func TestOnlyAnOwnerThatHasExistedCanBeMissed(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		gone := c.add(t, settings("owner"))
		require.NoError(t, c.CoreV1().ConfigMaps(ns).Delete(t.Context(), "owner", del))
		elsewhere := settings("elsewhere", c.add(t, settings("owner")))
		elsewhere.Namespace = "other"
		imagined := gone
		imagined.UID = "imagined"
		time.Sleep(time.Minute)

		c.add(t, elsewhere)
		c.add(t, settings("late", gone))
		c.add(t, settings("fixture", imagined))
		time.Sleep(2 * time.Second)
		assert.Equal(t, map[string][]string{"owner": nil, "fixture": {"owner"}}, c.left(t))
	})
}

func TestADeletedNamespaceIsClosedEmptiedAndRemoved(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		namespaces, bound := c.CoreV1().Namespaces(), pod("web")
		testkit.Must(namespaces.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: ns}}, create))
		bound.Spec.NodeName = "a"
		testkit.Must(c.CoreV1().Pods(ns).Create(t.Context(), bound, create))
		w := watchOf(t, c.CoreV1().Pods(ns), list)

		require.NoError(t, namespaces.Delete(t.Context(), ns, del))
		assert.Equal(t, corev1.NamespaceTerminating, testkit.Must(namespaces.Get(t.Context(), ns, get)).Status.Phase)
		_, err := c.CoreV1().ConfigMaps(ns).Create(t.Context(), settings("a"), create)
		assert.True(t, apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause), err)

		time.Sleep(5 * time.Second)
		assert.Equal(t, []string{"ADDED web", "MODIFIED web", "MODIFIED web", "DELETED web"}, arrived(w), "a bound Pod has a grace period")
		_, err = namespaces.Get(t.Context(), ns, get)
		assert.True(t, apierrors.IsNotFound(err), err)
	})
}

func TestAPodThatGoesAtOnceIsFirstSeenMarked(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		testkit.Must(c.CoreV1().Pods(ns).Create(t.Context(), pod("web"), create))
		w, seen := watchOf(t, c.CoreV1().Pods(ns), list), make(chan time.Time, 3)
		go func() {
			for range cap(seen) {
				<-w.ResultChan()
				seen <- time.Now()
			}
		}()

		require.NoError(t, c.CoreV1().Pods(ns).Delete(t.Context(), "web", del))

		require.Len(t, seen, 3, "the events come before the reply")
		_, marked, removed := <-seen, <-seen, <-seen
		assert.True(t, marked.Before(removed), "a reconcile has time to read the marked Pod")
	})
}

func TestWorkloadsAreReadyAfterEachNewGeneration(t *testing.T) {
	onNew(t, fakeserver.Options{ReadyAfter: 10 * time.Second}, func(t *testing.T, c testCluster) {
		ctx, apps, web := t.Context(), c.AppsV1(), validDeployment("web")
		name, selector, template := web.ObjectMeta, web.Spec.Selector, web.Spec.Template
		testkit.Must(apps.Deployments(ns).Create(ctx, web, create))
		testkit.Must(apps.StatefulSets(ns).Create(ctx, &appsv1.StatefulSet{ObjectMeta: name, Spec: appsv1.StatefulSetSpec{Selector: selector, Template: template, Replicas: ptr.To[int32](2)}}, create))
		testkit.Must(apps.DaemonSets(ns).Create(ctx, &appsv1.DaemonSet{ObjectMeta: name, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template}}, create))
		testkit.Must(apps.ReplicaSets(ns).Create(ctx, &appsv1.ReplicaSet{ObjectMeta: name, Spec: appsv1.ReplicaSetSpec{Selector: selector, Template: template}}, create))
		testkit.Must(c.CoreV1().Pods(ns).Create(ctx, &corev1.Pod{ObjectMeta: name, Spec: template.Spec}, create))
		ready := func() []int32 {
			return []int32{
				testkit.Must(apps.Deployments(ns).Get(ctx, "web", get)).Status.AvailableReplicas,
				testkit.Must(apps.StatefulSets(ns).Get(ctx, "web", get)).Status.ReadyReplicas,
				testkit.Must(apps.DaemonSets(ns).Get(ctx, "web", get)).Status.NumberReady,
				testkit.Must(apps.ReplicaSets(ns).Get(ctx, "web", get)).Status.ReadyReplicas,
				int32(len(testkit.Must(c.CoreV1().Pods(ns).List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Running"})).Items)),
			}
		}
		time.Sleep(9 * time.Second)
		assert.Equal(t, []int32{0, 0, 0, 0, 0}, ready())

		testkit.Must(apps.Deployments(ns).Patch(ctx, "web", types.MergePatchType, []byte(`{"spec":{"replicas":3}}`), patch))
		time.Sleep(2 * time.Second)
		assert.Equal(t, []int32{0, 2, 1, 1, 1}, ready(), "a new generation starts the wait again")
		time.Sleep(9 * time.Second)
		assert.Equal(t, []int32{3, 2, 1, 1, 1}, ready())
		assert.EqualValues(t, 2, testkit.Must(apps.Deployments(ns).Get(ctx, "web", get)).Status.ObservedGeneration)
	})
}

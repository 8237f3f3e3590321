package manual_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/ptr"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/manual/after"
	"github.com/ctrlsync/ctrlsync/internal/test/manual/before"
	"github.com/ctrlsync/ctrlsync/internal/test/manual/replicas"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

var (
	webSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	webTemplate = corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: webSelector.MatchLabels},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web:1"}}},
	}
)

func TestBothControllersPassExplore(t *testing.T) {
	const ns = testkit.Namespace
	script := func(t *testing.T, s *fakeserver.Server) {
		ctx, admin := t.Context(), kubernetes.NewForConfigOrDie(s.AdminConfig())
		for _, name := range []string{"web", "brief"} {
			meta := metav1.ObjectMeta{Name: name, Annotations: map[string]string{"port": "80"}}
			app := &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Selector: webSelector, Template: webTemplate}}
			testkit.Must(admin.AppsV1().Deployments(ns).Create(ctx, app, metav1.CreateOptions{}))
			time.Sleep(time.Second)
			testkit.Must(admin.CoreV1().Secrets(ns).Create(ctx, &corev1.Secret{ObjectMeta: meta}, metav1.CreateOptions{}))
		}
		s.Settle()
		require.NoError(t, admin.CoreV1().Services(ns).Delete(ctx, "web", metav1.DeleteOptions{}))
		require.NoError(t, admin.AppsV1().Deployments(ns).Delete(ctx, "brief", metav1.DeleteOptions{}))
	}
	check := func(t *testing.T, s *fakeserver.Server) {
		services := testkit.Must(kubernetes.NewForConfigOrDie(s.AdminConfig()).CoreV1().Services(ns).List(t.Context(), metav1.ListOptions{})).Items
		require.Len(t, services, 1)
		assert.EqualValues(t, 80, services[0].Spec.Ports[0].Port)
	}
	for name, run := range map[string]runFunc{"before": before.Run, "after": after.Run} {
		t.Run(name, func(t *testing.T) {
			fakeserver.Explore(t, fakeserver.Scenario{
				Run: func(ctx context.Context, config *rest.Config) error {
					return run(ctx, kubernetes.NewForConfigOrDie(config), &record.FakeRecorder{})
				},
				Script: script, Check: check, Seeds: 10,
			})
		})
	}
}

func TestTheReplicasControllerPassesExplore(t *testing.T) {
	const ns = testkit.Namespace
	pods := func(t *testing.T, s *fakeserver.Server) []corev1.Pod {
		return testkit.Must(kubernetes.NewForConfigOrDie(s.AdminConfig()).CoreV1().Pods(ns).List(t.Context(), metav1.ListOptions{})).Items
	}
	fakeserver.Explore(t, fakeserver.Scenario{
		Run: func(ctx context.Context, config *rest.Config) error {
			return replicas.Run(ctx, kubernetes.NewForConfigOrDie(config), replicas.Options{})
		},
		Script: func(t *testing.T, s *fakeserver.Server) {
			ctx, admin := t.Context(), kubernetes.NewForConfigOrDie(s.AdminConfig())
			set := &appsv1.ReplicaSet{Spec: appsv1.ReplicaSetSpec{Replicas: ptr.To[int32](3), Selector: webSelector, Template: webTemplate}}
			set.Name = "web"
			testkit.Must(admin.AppsV1().ReplicaSets(ns).Create(ctx, set, metav1.CreateOptions{}))
			time.Sleep(time.Minute)
			testkit.Must(admin.AppsV1().ReplicaSets(ns).Patch(ctx, "web", types.MergePatchType, []byte(`{"spec":{"replicas":2}}`), metav1.PatchOptions{}))
			time.Sleep(time.Minute)
			require.NoError(t, admin.CoreV1().Pods(ns).Delete(ctx, pods(t, s)[0].Name, metav1.DeleteOptions{}))
		},
		Check: func(t *testing.T, s *fakeserver.Server) { assert.Len(t, pods(t, s), 2) },
		Seeds: 10,
	})
}

package rotate_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/manual/rotate"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func app(name, secret string) *appsv1.Deployment {
	labels := map[string]string{"app": name}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{rotate.SecretAnnotation: secret}},
		Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
		}},
	}
}

func secret(password string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Data: map[string][]byte{"password": []byte(password)}}
}

func TestEveryDeploymentEndsOnTheLatestSecret(t *testing.T) {
	fakeserver.Explore(t, fakeserver.Scenario{
		Seeds: 8,
		Run:   func(ctx context.Context, config *rest.Config) error { return rotate.Run(testkit.Silent(ctx), config) },
		Script: func(t *testing.T, s *fakeserver.Server) {
			ctx, kube := t.Context(), kubernetes.NewForConfigOrDie(s.AdminConfig())
			apps, secrets := kube.AppsV1().Deployments("shop"), kube.CoreV1().Secrets("shop")
			testkit.Must(apps.Create(ctx, app("web", "db"), metav1.CreateOptions{}))
			time.Sleep(10 * time.Second)
			testkit.Must(secrets.Create(ctx, secret("first"), metav1.CreateOptions{}))
			testkit.Must(apps.Create(ctx, app("api", "db"), metav1.CreateOptions{}))
			time.Sleep(10 * time.Second)
			require.NoError(t, secrets.Delete(ctx, "db", metav1.DeleteOptions{}))
			testkit.Must(secrets.Create(ctx, secret("made again"), metav1.CreateOptions{}))
			time.Sleep(time.Second)
			testkit.Must(secrets.Update(ctx, secret("rotated"), metav1.UpdateOptions{}))
		},
		Check: func(t *testing.T, s *fakeserver.Server) {
			apps := testkit.Must(kubernetes.NewForConfigOrDie(s.AdminConfig()).AppsV1().Deployments("shop").List(t.Context(), metav1.ListOptions{}))
			require.Len(t, apps.Items, 2)
			for _, app := range apps.Items {
				assert.Equal(t, rotate.Checksum(secret("rotated")), app.Spec.Template.Annotations[rotate.ChecksumAnnotation], app.Name)
			}
		},
	})
}

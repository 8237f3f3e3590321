package main

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/ctrlsync/ctrlsync/fakeserver"
)

func secretOf(name, password string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Data: map[string][]byte{"password": []byte(password)}}
}

// The Secret of web comes late, is made again and is rotated. It ends with the
// data that the Secret of steady has had throughout.
func TestThePodsEndOnTheLatestSecret(t *testing.T) {
	role := &rbacv1.ClusterRole{}
	check(yaml.Unmarshal(must(os.ReadFile("../config/rbac/role.yaml")), role))
	fakeserver.Explore(t, fakeserver.Scenario{
		Server: fakeserver.Options{CRDs: crds, ReadyAfter: 5 * time.Second},
		Seeds:  8,
		Run: func(ctx context.Context, config *rest.Config) error {
			return run(ctx, restrict(config, role.Rules), forTests(settings{window: 5 * time.Minute}))
		},
		Script: func(t *testing.T, s *fakeserver.Server) {
			ctx, admin := t.Context(), must(client.New(s.AdminConfig(), client.Options{}))
			require.NoError(t, admin.Create(ctx, secretOf("steady", "last")))
			for _, name := range []string{"steady", "web"} {
				app := newApp(name)
				app.Spec.SecretName = name
				require.NoError(t, admin.Create(ctx, app))
			}
			time.Sleep(10 * time.Second)
			require.NoError(t, admin.Create(ctx, secretOf("web", "first")))
			time.Sleep(time.Minute)
			require.NoError(t, admin.Delete(ctx, secretOf("web", "")))
			require.NoError(t, admin.Create(ctx, secretOf("web", "made again")))
			time.Sleep(time.Minute)
			require.NoError(t, admin.Update(ctx, secretOf("web", "last")))
		},
		Check: func(t *testing.T, s *fakeserver.Server) {
			admin := must(client.New(s.AdminConfig(), client.Options{}))
			checksumOf := func(name string) string {
				app, child := newApp(name), &appsv1.Deployment{}
				require.NoError(t, admin.Get(t.Context(), client.ObjectKeyFromObject(app), app))
				assert.True(t, meta.IsStatusConditionTrue(app.Status.Conditions, "Ready"))
				require.NoError(t, admin.Get(t.Context(), client.ObjectKeyFromObject(app), child))
				return child.Spec.Template.Annotations["example.com/secret-checksum"]
			}
			assert.NotEmpty(t, checksumOf("steady"))
			assert.Equal(t, checksumOf("steady"), checksumOf("web"))
		},
	})
}

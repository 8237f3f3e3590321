package e2e_test

import (
	"context"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/crsync"
	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/manual/rotate"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// userWithRole returns a user who has this role and no other.
func userWithRole(t *testing.T, role *rbacv1.ClusterRole) *rest.Config {
	rbac := server.Admin().RbacV1()
	testkit.Must(rbac.ClusterRoles().Create(t.Context(), role, metav1.CreateOptions{}))
	testkit.Must(rbac.ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "only-" + role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: role.Name}},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
	}, metav1.CreateOptions{}))
	return testkit.Must(server.User(role.Name))
}

func newInstalledManager(config *rest.Config, namespace string, opts crsync.CacheOptions) (ctrl.Manager, *crsync.Caches) {
	options := ctrl.Options{}
	options.Metrics.BindAddress, options.Controller.SkipNameValidation = "0", new(true)
	options.Cache.DefaultNamespaces = map[string]cache.Config{namespace: {}}
	options.Client.Cache = &client.CacheOptions{Unstructured: true}
	caches := testkit.Must(crsync.Install(&options, opts))
	return testkit.Must(ctrl.NewManager(config, options)), caches
}

func TestTheGuidesOnDemandControllerWorksWithItsRole(t *testing.T) {
	t.Parallel()
	role, namespace, kube := &rbacv1.ClusterRole{}, newNamespace(t), server.Admin()
	require.NoError(t, yaml.UnmarshalStrict(testkit.Must(os.ReadFile("../manual/rotate/role.yaml")), role))
	config := userWithRole(t, role)
	runUntilCleanup(t, func(ctx context.Context) error { return rotate.Run(ctx, config) })

	labels := map[string]string{"app": "web"}
	testkit.Must(kube.AppsV1().Deployments(namespace).Create(t.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: map[string]string{rotate.SecretAnnotation: "db"}},
		Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
		}},
	}, metav1.CreateOptions{}))
	secrets := kube.CoreV1().Secrets(namespace)
	secret := testkit.Must(secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "db"}}, metav1.CreateOptions{}))
	for _, password := range []string{"one", "two"} {
		secret.Data = map[string][]byte{"password": []byte(password)}
		secret = testkit.Must(secrets.Update(t.Context(), secret, metav1.UpdateOptions{}))
		eventually(t, func(c *assert.CollectT) {
			app := testkit.Must(kube.AppsV1().Deployments(namespace).Get(t.Context(), "web", metav1.GetOptions{}))
			assert.Equal(c, rotate.Checksum(secret), app.Spec.Template.Annotations[rotate.ChecksumAnnotation])
		})
	}
}

func TestAnOptionalCRDComesAndGoesUnderAManager(t *testing.T) {
	t.Parallel()
	kind, namespace := schema.GroupVersionKind{Group: "optional.example.com", Version: "v1", Kind: "Monitor"}, newNamespace(t)
	monitor := func() *unstructured.Unstructured {
		obj := &unstructured.Unstructured{}
		obj.SetGroupVersionKind(kind)
		return obj
	}
	mgr, caches := newInstalledManager(server.Config, namespace, crsync.CacheOptions{Optional: []client.Object{monitor()}})
	var skipped atomic.Bool
	require.NoError(t, ctrl.NewControllerManagedBy(mgr).
		For(&corev1.ConfigMap{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(monitor()).
		Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			owner, child := &corev1.ConfigMap{}, monitor()
			if err := mgr.GetClient().Get(ctx, req.NamespacedName, owner); err != nil {
				return reconcile.Result{}, err
			}
			err := mgr.GetClient().Get(ctx, req.NamespacedName, child)
			skipped.Store(meta.IsNoMatchError(err))
			if !apierrors.IsNotFound(err) {
				return reconcile.Result{}, nil
			}
			child.SetNamespace(namespace)
			child.SetName(req.Name)
			child.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("ConfigMap"))})
			return reconcile.Result{}, mgr.GetClient().Create(ctx, child)
		})))
	runUntilCleanup(t, mgr.Start)
	create(t, corev1.SchemeGroupVersion.WithKind("ConfigMap"), namespace, "web", nil)

	crds := dynamic.NewForConfigOrDie(server.Config).Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	hasChild := func(c *assert.CollectT) {
		_, err := resource(kind, namespace).Get(t.Context(), "web", metav1.GetOptions{})
		assert.NoError(c, err)
	}
	for range 2 {
		eventually(t, func(c *assert.CollectT) {
			assert.True(c, skipped.Load())
			assert.NoError(c, caches.Check())
		})
		server.Install(t, cluster.Mapping(kind))
		eventually(t, hasChild)
		require.NoError(t, resource(kind, namespace).Delete(t.Context(), "web", metav1.DeleteOptions{}))
		eventually(t, hasChild) // The child's deletion has woken its owner.
		require.NoError(t, crds.Delete(t.Context(), "monitors.optional.example.com", metav1.DeleteOptions{}))
	}
}

func TestAForbiddenReadFailsItsReconcileUntilItIsGranted(t *testing.T) {
	t.Parallel()
	namespace := newNamespace(t)
	config := userWithRole(t, &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: "configmap-reader"},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"list", "watch"}}},
	})
	mgr, _ := newInstalledManager(config, namespace, crsync.CacheOptions{OnDemand: []client.Object{&corev1.Secret{}}})
	var latest atomic.Pointer[error]
	require.NoError(t, ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).
		Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			err := mgr.GetClient().Get(ctx, req.NamespacedName, &corev1.Secret{})
			latest.Store(&err)
			return reconcile.Result{RequeueAfter: 200 * time.Millisecond}, nil
		})))
	runUntilCleanup(t, mgr.Start)
	for _, kind := range []string{"Secret", "ConfigMap"} {
		create(t, corev1.SchemeGroupVersion.WithKind(kind), namespace, "db", nil)
	}

	eventually(t, func(c *assert.CollectT) { assert.NotNil(c, latest.Load()) })
	require.True(t, apierrors.IsForbidden(*latest.Load()), *latest.Load())
	server.Grant(t, "configmap-reader")
	eventually(t, func(c *assert.CollectT) { assert.NoError(c, *latest.Load()) })
}

package cluster

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// Admin returns a clientset that may do anything.
func (c *Cluster) Admin() kubernetes.Interface { return kubernetes.NewForConfigOrDie(c.Config) }

// CreateNamespace creates a namespace, and returns its name.
func (c *Cluster) CreateNamespace(t testing.TB, metadata metav1.ObjectMeta) string {
	t.Helper()
	created, err := c.Admin().CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metadata}, metav1.CreateOptions{})
	require.NoError(t, err)
	return created.Name
}

// Mapping returns the mapping of a namespaced kind whose plural ends in "s".
func Mapping(gvk schema.GroupVersionKind) *meta.RESTMapping {
	return &meta.RESTMapping{
		GroupVersionKind: gvk, Resource: gvk.GroupVersion().WithResource(strings.ToLower(gvk.Kind) + "s"), Scope: meta.RESTScopeNamespace,
	}
}

// Install serves a kind that has a status and accepts any fields.
func (c *Cluster) Install(t testing.TB, m *meta.RESTMapping) {
	t.Helper()
	crd := &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{
			Name:        m.Resource.GroupResource().String(),
			Annotations: map[string]string{apiextensionsv1.KubeAPIApprovedAnnotation: "unapproved, for a test"},
		},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: m.Resource.Group, Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: m.GroupVersionKind.Kind, Plural: m.Resource.Resource},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: m.Resource.Version, Served: true, Storage: true,
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
				},
			}},
		},
	}
	_, err := envtest.InstallCRDs(c.Config, envtest.CRDInstallOptions{CRDs: []*apiextensionsv1.CustomResourceDefinition{crd}, MaxTime: time.Minute})
	require.NoError(t, err)
}

// Grant lets user do anything, and returns the function that takes that back.
func (c *Cluster) Grant(t testing.TB, user string) (revoke func()) {
	t.Helper()
	bindings := c.Admin().RbacV1().ClusterRoleBindings()
	_, err := bindings.Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: user},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	return func() { require.NoError(t, bindings.Delete(t.Context(), user, metav1.DeleteOptions{})) }
}

// Each calls do for 0 to n-1, several at a time, and fails the test on an error.
func Each(t testing.TB, n int, do func(ctx context.Context, i int) error) {
	t.Helper()
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(16)
	for i := range n {
		group.Go(func() error {
			if err := do(ctx, i); err != nil {
				return fmt.Errorf("object %d: %w", i, err)
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
}

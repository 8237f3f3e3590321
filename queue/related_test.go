package queue_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/internal/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

func TestOwner(t *testing.T) {
	tests := []struct {
		name string
		edit func(*metav1.OwnerReference)
		want []cache.ObjectName
	}{
		{"any version matches", func(r *metav1.OwnerReference) { r.APIVersion = "apps/v1beta2" }, []cache.ObjectName{{Namespace: "shop", Name: "web"}}},
		{"another group does not", func(r *metav1.OwnerReference) { r.APIVersion = "example.com/v1" }, nil},
		{"another kind does not", func(r *metav1.OwnerReference) { r.Kind = "StatefulSet" }, nil},
		{"a plain owner does not", func(r *metav1.OwnerReference) { r.Controller = nil }, nil},
	}
	for _, tt := range tests {
		child := testkit.ChildOf(testkit.Settled("web"))
		tt.edit(&child.OwnerReferences[0])
		got, err := queue.Owner(testkit.DeploymentKind)(child)
		require.NoError(t, err)
		assert.Equal(t, tt.want, got, tt.name)
	}

	child := testkit.ChildOf(testkit.Settled("web"))
	got, err := queue.ClusterOwner(testkit.DeploymentKind)(child)
	require.NoError(t, err)
	assert.Equal(t, []cache.ObjectName{{Name: "web"}}, got)

	child.OwnerReferences[0].APIVersion = "a/b/c"
	_, err = queue.Owner(testkit.DeploymentKind)(child)
	require.ErrorContains(t, err, "a/b/c")
}

func TestAChildThatMovesWakesBothOwners(t *testing.T) {
	var q calls
	before, after := testkit.ChildOf(testkit.Settled("a")), testkit.ChildOf(testkit.Settled("b"))
	after.ResourceVersion = "2"

	newEnqueuer(t, &q, queue.Options{}).Related(queue.Owner(testkit.DeploymentKind), queue.RelatedOptions{}).OnUpdate(before, after)

	assert.Equal(t, "now shop/a, now shop/b", q.take())
}

func TestAChangedSecretWakesEachReferrer(t *testing.T) {
	owners := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{"secret": func(obj any) ([]string, error) {
		return []string{"shop/" + obj.(*appsv1.Deployment).Labels["secret"]}, nil
	}})
	for name, secret := range map[string]string{"a": "tls", "b": "tls", "c": "other"} {
		d := testkit.Settled(name)
		d.Labels = map[string]string{"secret": secret}
		require.NoError(t, owners.Add(d))
	}
	referrers, err := queue.Referrers(owners, "secret")
	require.NoError(t, err)
	var q calls
	old := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "tls"}}

	newEnqueuer(t, &q, queue.Options{}).Related(referrers, queue.RelatedOptions{}).OnUpdate(old, old.DeepCopy())

	assert.ElementsMatch(t, []string{"now shop/a", "now shop/b"}, q.made)
	_, err = queue.Referrers(owners, "secrets")
	require.ErrorContains(t, err, `no index "secrets", only ["secret"]`)
	_, err = queue.Referrers(nil, "secret")
	require.ErrorContains(t, err, "indexer is nil")
}

func TestAMappingErrorIsLoggedAndLosesNoName(t *testing.T) {
	var q calls
	log := testkit.NewLog(0)
	partial := func(metav1.Object) ([]cache.ObjectName, error) {
		return []cache.ObjectName{{Name: "found"}}, errors.New("the rest is lost")
	}

	newEnqueuer(t, &q, queue.Options{Logger: log.Logger}).Related(partial, queue.RelatedOptions{}).OnAdd(testkit.Settled("web"), false)

	assert.Equal(t, "now found", q.take())
	assert.Contains(t, log.String(), "the rest is lost")
}

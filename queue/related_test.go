package queue_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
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

func TestViaOwner(t *testing.T) {
	replicaSetKind := schema.GroupKind{Group: "apps", Kind: "ReplicaSet"}
	between := testkit.ChildOf(testkit.Settled("web"))
	between.UID = "between"
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: "pod", OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(between, replicaSetKind.WithVersion("v1"))},
	}}
	tests := []struct {
		name string
		edit func(*appsv1.ReplicaSet)
		kind schema.GroupKind
		want []cache.ObjectName
	}{
		{"it leads on", func(*appsv1.ReplicaSet) {}, replicaSetKind, []cache.ObjectName{{Namespace: "shop", Name: "web"}}},
		{"through a cluster-scoped kind too", func(rs *appsv1.ReplicaSet) { rs.Namespace = "" }, replicaSetKind, []cache.ObjectName{{Name: "web"}}},
		{"not through another kind", func(*appsv1.ReplicaSet) {}, testkit.DeploymentKind, nil},
		{"not through a missing owner", func(rs *appsv1.ReplicaSet) { rs.Name = "other" }, replicaSetKind, nil},
		{"not through a namesake", func(rs *appsv1.ReplicaSet) { rs.UID = "other" }, replicaSetKind, nil},
	}
	for _, tt := range tests {
		store, stored := cache.NewStore(cache.MetaNamespaceKeyFunc), between.DeepCopy()
		tt.edit(stored)
		require.NoError(t, store.Add(stored))
		got, err := queue.ViaOwner(tt.kind, store, queue.Owner(testkit.DeploymentKind))(pod)
		require.NoError(t, err)
		assert.Equal(t, tt.want, got, tt.name)
	}

	assert.PanicsWithValue(t, "queue: ViaOwner: the store is nil", func() { queue.ViaOwner(replicaSetKind, nil, itself) })
	assert.PanicsWithValue(t, "queue: ViaOwner: the next MapFunc is nil", func() { queue.ViaOwner(replicaSetKind, cache.NewStore(nil), nil) })
}

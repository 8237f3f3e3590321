package controller_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache/informertest"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ctrlsync/ctrlsync/examples/controller-runtime/internal/controller"
)

var _ source.SyncingSource = &controller.SpreadSource{}

func TestSpreadKeysHaveLowPriority(t *testing.T) {
	informers, q := &informertest.FakeInformers{}, priorityqueue.New[reconcile.Request]("")
	defer q.ShutDown()
	require.NoError(t, (&controller.SpreadSource{Cache: informers, For: &appsv1.Deployment{}}).Start(t.Context(), q))
	deployments, err := informers.FakeInformerFor(t.Context(), &appsv1.Deployment{})
	require.NoError(t, err)

	resynced := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "resynced"}}
	deployments.Update(resynced, resynced)
	deployments.Add(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "created"}})

	priorities := map[string]int{}
	for range 2 {
		request, priority, _ := q.GetWithPriority()
		priorities[request.Name] = priority
	}
	assert.Equal(t, map[string]int{"created": 0, "resynced": handler.LowPriority}, priorities)
}

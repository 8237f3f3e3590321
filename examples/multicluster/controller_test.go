package main

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clienttesting "k8s.io/client-go/testing"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/update"
)

func namespacesIn(t *testing.T, client kubernetes.Interface) []string {
	t.Helper()
	list, err := client.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	var names []string
	for _, namespace := range list.Items {
		names = append(names, namespace.Name)
	}
	return names
}

// readinessOf returns the status and reason of a Tenant's Ready condition.
func readinessOf(t *testing.T, clusters *clusters, name string) string {
	t.Helper()
	tenant, err := clusters.management.Resource(tenantMapping.Resource).Get(t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	var stored struct {
		Status tenantStatus `json:"status"`
	}
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(tenant.Object, &stored))
	require.Equal(t, tenant.GetGeneration(), stored.Status.ObservedGeneration)
	ready := meta.FindStatusCondition(stored.Status.Conditions, "Ready")
	return fmt.Sprint(ready.Status, " ", ready.Reason)
}

func TestEveryStatusEndsTrueToTheClustersWhateverTheFaults(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				clusters := newClusters()
				server := fakeserver.Serve(t, clusters.management, clusters.east, clusters.west)
				server.Disturb(seed)
				c, err := clusters.controller(update.Options{})
				require.NoError(t, err)
				go func() { assert.NoError(t, c.run(t.Context(), time.Second)) }()

				for _, edited := range []runtime.Object{tenant("bakery", "north"), tenant("grocer", "north"), tenant("bakery", "west")} {
					time.Sleep(time.Second)
					require.NoError(t, clusters.management.Tracker().Update(tenantMapping.Resource, edited, ""))
				}
				server.Settle()

				assert.Equal(t, []string{"bakery", "florist"}, namespacesIn(t, clusters.west))
				assert.Equal(t, "True Synced", readinessOf(t, clusters, "bakery"))
				assert.Equal(t, "True Synced", readinessOf(t, clusters, "florist"))
				assert.Equal(t, "False SyncFatalError", readinessOf(t, clusters, "grocer"))
			})
		})
	}
}

func TestARestartBesideASlowClusterWritesNoStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clusters := newClusters()
		server := fakeserver.Serve(t, clusters.management, clusters.east, clusters.west)
		runUntilSettled := func() {
			c, err := clusters.controller(update.Options{})
			require.NoError(t, err)
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			go func() { assert.NoError(t, c.run(ctx, time.Minute)) }()
			server.Settle()
		}
		runUntilSettled()

		clusters.management.PrependReactor("update", "tenants", func(action clienttesting.Action) (bool, runtime.Object, error) {
			t.Errorf("the restart wrote %v", action)
			return false, nil, nil
		})
		clusters.cutOffWest()
		time.AfterFunc(5*time.Second, func() { clusters.westIsUp.Store(true) })
		runUntilSettled()
	})
}

func TestAnUnreachableClusterHoldsUpOnlyItsOwnTenants(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var syncs atomic.Int32
		clusters := newClusters()
		fakeserver.Serve(t, clusters.management, clusters.east, clusters.west)
		clusters.cutOffWest()
		c, err := clusters.controller(update.Options{Observe: func(context.Context, update.Outcome) { syncs.Add(1) }})
		require.NoError(t, err)
		go func() { assert.NoError(t, c.run(t.Context(), time.Second)) }()
		time.Sleep(3 * time.Second)

		assert.ElementsMatch(t, []string{"bakery", "grocer"}, namespacesIn(t, clusters.east))
		failing := c.policy.Failing()
		require.Len(t, failing, 1)
		assert.Equal(t, "florist", failing[0].Key)
		assert.Equal(t, update.KindIncomplete, failing[0].Kind)
		assert.Contains(t, failing[0].Message, "connection refused")
		assert.Equal(t, "False ClusterUnreachable", readinessOf(t, clusters, "florist"))

		clusters.westIsUp.Store(true)
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"florist"}, namespacesIn(t, clusters.west))
		assert.Empty(t, c.policy.Failing())

		syncs.Store(0)
		time.Sleep(3 * resyncPeriod)
		assert.EqualValues(t, 9, syncs.Load(), "each Tenant once a period, and the Namespaces add nothing")

		require.NoError(t, clusters.east.CoreV1().Namespaces().Delete(t.Context(), "bakery", metav1.DeleteOptions{}))
		synctest.Wait()
		assert.Contains(t, namespacesIn(t, clusters.east), "bakery")
	})
}

func TestTheDemonstrationEndsWithEveryTenantPlaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		var out strings.Builder
		require.NoError(t, demonstrate(ctx, &out))
		require.NoError(t, ctx.Err(), "a Tenant kept failing:\n%s", &out)
		assert.Regexp(t, `(?s)florist +Warning +ClusterUnreachable.*connection refused.*is back.*florist +Normal`, out.String())
	})
}

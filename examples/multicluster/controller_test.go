package main

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/ctrlsync/ctrlsync/internal/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

func TestMain(m *testing.M) {
	testkit.AllowVirtualTime()
	m.Run()
}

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

func TestAnUnreachableClusterHoldsUpOnlyItsOwnTenants(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var syncs atomic.Int32
		clusters := newClusters()
		c, err := clusters.controller(update.Options{Observe: func(context.Context, update.Outcome) { syncs.Add(1) }})
		require.NoError(t, err)
		go func() { assert.NoError(t, c.run(testkit.Silent(t.Context()))) }()
		time.Sleep(time.Second)

		assert.ElementsMatch(t, []string{"bakery", "grocer"}, namespacesIn(t, clusters.east))
		failing := c.policy.Failing()
		require.Len(t, failing, 1)
		assert.Equal(t, "florist", failing[0].Key)
		assert.Equal(t, update.KindIncomplete, failing[0].Kind)
		assert.Contains(t, failing[0].Message, "connection refused")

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
		var out strings.Builder
		require.NoError(t, demonstrate(t.Context(), &out))
		assert.Regexp(t, `(?s)florist +Warning +ClusterUnreachable.*connection refused.*is back.*florist +Normal`, out.String())
	})
}

// Package scenario runs whole controllers, built from the run-time packages, on
// fake clientsets. All but EventWrites must be called inside a testing/synctest bubble.
package scenario

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

// Queue is a work queue from any library.
type Queue = workqueue.TypedRateLimitingInterface[cache.ObjectName]

// Controller describes a controller whose primary kind is Deployments, and that
// watches their ReplicaSets.
type Controller struct {
	Client  kubernetes.Interface
	Queue   Queue
	Resync  informer.Resync
	Enqueue queue.Options
	Policy  update.Options
	Sync    func(context.Context, cache.ObjectName) update.Status
	// Children, when set, gets the ReplicaSets' own events too.
	Children cache.ResourceEventHandler
}

// Start runs c with one worker until the test ends.
func (c Controller) Start(t testing.TB) {
	t.Helper()
	factory, err := informer.NewFactory(scheme.Scheme, informer.Options{Resync: c.Resync})
	require.NoError(t, err)
	t.Cleanup(factory.Shutdown)
	if c.Enqueue.Settled == nil {
		c.Enqueue.Settled = queue.Settled // The Deployments stand in for a custom resource.
	}
	enqueuer, err := queue.NewEnqueuer(c.Queue, queue.ByName, c.Enqueue)
	require.NoError(t, err)
	policy, err := update.NewPolicy[cache.ObjectName](c.Policy)
	require.NoError(t, err)

	owners, err := informer.For(factory, c.Client.AppsV1().Deployments)
	require.NoError(t, err)
	_, err = owners.AddEventHandler(enqueuer)
	require.NoError(t, err)
	children, err := informer.For(factory, c.Client.AppsV1().ReplicaSets)
	require.NoError(t, err)
	_, err = children.AddEventHandler(enqueuer.Related(queue.Owner(testkit.DeploymentKind), queue.RelatedOptions{}))
	require.NoError(t, err)
	if c.Children != nil {
		_, err = children.AddEventHandler(c.Children)
		require.NoError(t, err)
	}

	ctx := testkit.Silent(t.Context())
	factory.Start(ctx)
	require.NoError(t, factory.WaitForSync(ctx))
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, policy.Run(ctx, c.Queue, 1, c.Sync)) })
	t.Cleanup(running.Wait)
}

// Fleet returns a fake clientset with n settled Deployments, each with a child
// if asked, and any extra objects.
func Fleet(n int, withChildren bool, extra ...runtime.Object) *fake.Clientset {
	for i := range n {
		owner := testkit.Settled(testkit.Name(i))
		extra = append(extra, owner)
		if withChildren {
			extra = append(extra, testkit.ChildOf(owner))
		}
	}
	return fake.NewSimpleClientset(extra...) // tracking managed fields is slow, and beside the point
}

package fakeserver_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

const seeds = 50

// startCounter runs a controller that gives the Deployment "web" at least its
// replicas in Pods, and counts them in its status. It trusts its caches, and
// its own status does not wake it, so it is right only if it is tracked.
func startCounter(t *testing.T, client *fake.Clientset, tracked bool) {
	ctx, factory := testkit.Silent(t.Context()), informers.NewSharedInformerFactory(client, 24*time.Hour)
	apps, pods := factory.Apps().V1().Deployments(), factory.Core().V1().Pods()
	q, key := queue.New[cache.ObjectName](nil, queue.Config{}), cache.NewObjectName(ns, "web")

	enqueuer := testkit.Must(queue.NewEnqueuer(q, queue.ByName, queue.Options{Changed: queue.ChangedOutsideStatus}))
	testkit.Must(apps.Informer().AddEventHandler(enqueuer))
	toApp := func(metav1.Object) ([]cache.ObjectName, error) { return []cache.ObjectName{key}, nil }
	testkit.Must(pods.Informer().AddEventHandler(enqueuer.Related(toApp, queue.RelatedOptions{})))

	wroteApp := func(cache.ObjectName, metav1.Object, error) {}
	wrotePod := wroteApp
	if tracked {
		wroteApp, wrotePod = testkit.Must(q.Track(apps.Informer())).Wrote, testkit.Must(q.Track(pods.Informer())).Wrote
	}
	factory.Start(ctx.Done())
	synctest.Wait()

	sync := func(ctx context.Context, key cache.ObjectName) update.Status {
		app := testkit.Must(apps.Lister().Deployments(ns).Get(key.Name)).DeepCopy()
		have := int32(len(testkit.Must(pods.Lister().List(labels.Everything()))))
		for range *app.Spec.Replicas - have {
			created, err := client.CoreV1().Pods(ns).Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "web-"}}, create)
			if wrotePod(key, created, err); err != nil {
				return update.FromError(err)
			}
		}
		if app.Status.Replicas == have {
			return update.Noop("")
		}
		app.Status.Replicas = have
		app, err := client.AppsV1().Deployments(ns).UpdateStatus(ctx, app, put)
		wroteApp(key, app, err)
		return update.FromError(err)
	}
	policy := testkit.Must(update.NewPolicy[cache.ObjectName](update.Options{}))
	go func() { assert.NoError(t, policy.Run(ctx, q, 2, sync)) }()
}

// outcome is what the counter has made of its Deployment.
type outcome struct{ pods, counted int }

func runCounter(t *testing.T, tracked bool, replicas int32, script func(*testing.T, *fake.Clientset, *fakeserver.Server)) (result outcome) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewClientset(&appsv1.Deployment{ObjectMeta: pod("web").ObjectMeta, Spec: appsv1.DeploymentSpec{Replicas: &replicas}})
		server := fakeserver.Serve(t, client)
		script(t, client, server)
		startCounter(t, client, tracked)
		server.Settle()
		result.pods = len(testkit.Must(client.CoreV1().Pods(ns).List(t.Context(), list)).Items)
		result.counted = int(testkit.Must(client.AppsV1().Deployments(ns).Get(t.Context(), "web", get)).Status.Replicas)
	})
	return result
}

func TestDisturbFindsADuplicateChildUnlessWritesAreTracked(t *testing.T) {
	found := 0
	for seed := range uint64(seeds) {
		disturb := func(_ *testing.T, _ *fake.Clientset, server *fakeserver.Server) { server.Disturb(seed) }
		if runCounter(t, false, 2, disturb).pods > 2 {
			found++
		}
		assert.Equal(t, outcome{2, 2}, runCounter(t, true, 2, disturb), "seed %d", seed)
	}
	t.Logf("%d of %d seeds found it", found, seeds)
	assert.GreaterOrEqual(t, found, seeds/2)
}

func TestDisturbFindsAStuckStatusUnlessWritesAreTracked(t *testing.T) {
	found := 0
	for seed := range uint64(seeds) {
		podComesAndGoes := func(t *testing.T, client *fake.Clientset, server *fakeserver.Server) {
			server.Disturb(seed)
			time.AfterFunc(time.Second, func() { assert.NoError(t, client.Tracker().Add(pod("brief"))) })
			time.AfterFunc(2*time.Second, func() { assert.NoError(t, client.Tracker().Delete(podsResource, ns, "brief")) })
		}
		if runCounter(t, false, 0, podComesAndGoes).counted != 0 {
			found++
		}
		assert.Equal(t, outcome{}, runCounter(t, true, 0, podComesAndGoes), "seed %d", seed)
	}
	t.Logf("%d of %d seeds found it", found, seeds)
	assert.GreaterOrEqual(t, found, seeds/10)
}

func TestALostReplyMakesNoDuplicateIfTheCacheIsSecondsBehind(t *testing.T) {
	loseReply := func(_ *testing.T, _ *fake.Clientset, server *fakeserver.Server) {
		server.Lag("pods", 2*time.Second)
		server.LoseReply("create", "pods")
	}
	require.Greater(t, runCounter(t, false, 1, loseReply).pods, 1)
	assert.Equal(t, outcome{1, 1}, runCounter(t, true, 1, loseReply))
}

// Package lagging measures what a controller of ReplicaSets does on a real API
// server while its watches are late.
package lagging

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/manual/replicas"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

const (
	// Owners is the number of ReplicaSets.
	Owners = 200
	// Lag is how late each event of a watch arrives.
	Lag = 2 * time.Second

	podsEach = 2
)

// Controller keeps the Pods of each ReplicaSet in a namespace, and counts them in
// its status, until ctx ends.
type Controller func(ctx context.Context, config *rest.Config, namespace string) error

// Tracked is the client-go controller that the manual quotes.
func Tracked(ctx context.Context, config *rest.Config, namespace string) error {
	return replicas.Run(ctx, kubernetes.NewForConfigOrDie(config), replicas.Options{Namespace: namespace, Unpaced: true})
}

// Untracked is that controller without queue.Track.
func Untracked(ctx context.Context, config *rest.Config, namespace string) error {
	return replicas.Run(ctx, kubernetes.NewForConfigOrDie(config), replicas.Options{Namespace: namespace, Unpaced: true, Untracked: true})
}

// Result is what a Controller did on its way to the right state.
type Result struct {
	Duplicates, Conflicts int
	// Took is the time from the first owner's creation to the last write that succeeded.
	Took time.Duration
}

// Run creates owners that each want two Pods, and labels each once, as some other
// controller might. It returns when all are right and the controller has gone quiet.
func Run(t *testing.T, server *cluster.Cluster, controller Controller) Result {
	namespace, proxy := server.CreateNamespace(t, metav1.ObjectMeta{GenerateName: "lagging-"}), cluster.NewProxy(t, server.Config, 1)
	config, counter := rest.CopyConfig(proxy.Config), &answerCounter{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return countingTransport{next, counter} })
	proxy.DelayWatches(Lag)

	ctx, stop := context.WithCancel(testkit.Silent(t.Context()))
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { assert.NoError(t, controller(ctx, config, namespace)) })
	time.Sleep(2 * Lag) // A streamed list is late too.

	kube, began := server.Admin(), time.Now()
	createOwners(t, kube, namespace)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		require.Greater(c, time.Since(counter.read().lastWrite), 2*Lag)
		requireRightState(ctx, c, kube, namespace)
	}, 2*time.Minute, time.Second)

	got := counter.read()
	return Result{Duplicates: got.created - Owners*podsEach, Conflicts: got.conflicts, Took: got.lastWrite.Sub(began)}
}

func createOwners(t *testing.T, kube kubernetes.Interface, namespace string) {
	sets, labels := kube.AppsV1().ReplicaSets(namespace), map[string]string{"app": "web"}
	cluster.Each(t, Owners, func(ctx context.Context, i int) error {
		set, err := sets.Create(ctx, &appsv1.ReplicaSet{
			ObjectMeta: metav1.ObjectMeta{Name: testkit.Name(i)},
			Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(podsEach)), Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
			}},
		}, metav1.CreateOptions{})
		if err == nil {
			time.Sleep(50 * time.Millisecond)
			_, err = sets.Patch(ctx, set.Name, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{"n":"%d"}}}`, i), metav1.PatchOptions{})
		}
		return err
	})
}

func requireRightState(ctx context.Context, t require.TestingT, kube kubernetes.Interface, namespace string) {
	pods, err := kube.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	podsOf := map[types.UID]int{}
	for _, pod := range pods.Items {
		podsOf[metav1.GetControllerOf(&pod).UID]++
	}
	sets, err := kube.AppsV1().ReplicaSets(namespace).List(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	for _, set := range sets.Items {
		require.Equal(t, podsEach, podsOf[set.UID], "the Pods of %s", set.Name)
		require.EqualValues(t, podsEach, set.Status.Replicas, "the status of %s", set.Name)
	}
}

// answers sums up what the API server has said to a controller's writes.
type answers struct {
	created, conflicts int
	lastWrite          time.Time
}

type answerCounter struct {
	mu sync.Mutex
	answers
}

func (c *answerCounter) read() answers {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.answers
}

func (c *answerCounter) count(code int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch code {
	case http.StatusConflict:
		c.conflicts++
	case http.StatusCreated:
		c.created++
		c.lastWrite = time.Now()
	case http.StatusOK:
		c.lastWrite = time.Now()
	}
}

type countingTransport struct {
	next    http.RoundTripper
	counter *answerCounter
}

func (c countingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(r)
	if err == nil && r.Method != http.MethodGet {
		c.counter.count(response.StatusCode)
	}
	return response, err
}

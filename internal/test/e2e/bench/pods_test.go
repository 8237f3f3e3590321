//go:build bench

package bench_test

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func startServer(t *testing.T) *cluster.Cluster {
	server := testkit.Must(cluster.Start())
	t.Cleanup(func() { assert.NoError(t, server.Stop()) })
	server.CreateNamespace(t, metav1.ObjectMeta{Name: testkit.Namespace})
	return server
}

// storePods writes the first Pod of each workload through the API server. The
// others get that Pod's managedFields and go straight into etcd, which saves the
// server minutes of CPU.
func storePods(t *testing.T, server *cluster.Cluster) {
	var firsts, others []*corev1.Pod
	firstOf := map[string]*corev1.Pod{}
	for i := range storedPods {
		if pod := testkit.Pod(i, storedPods); firstOf[pod.GenerateName] == nil {
			firstOf[pod.GenerateName], firsts = pod, append(firsts, pod)
		} else {
			pod.UID, others = testkit.UID("pod", i), append(others, pod)
		}
	}

	pods := server.Admin().CoreV1().Pods(testkit.Namespace)
	cluster.Each(t, len(firsts), func(ctx context.Context, i int) error {
		running, err := createRunning(ctx, pods, firsts[i])
		if err == nil {
			firsts[i].ManagedFields = running.ManagedFields
		}
		return err
	})
	for _, pod := range others {
		pod.Generation, pod.CreationTimestamp, pod.ManagedFields = 1, *pod.Status.StartTime, firstOf[pod.GenerateName].ManagedFields
	}
	for batch := range slices.Chunk(others, 50) {
		putInEtcd(t, server, batch)
	}

	// At version "0" the answer comes from the server's watch cache, which must have caught up.
	last := metav1.ListOptions{ResourceVersion: "0", FieldSelector: "metadata.name=" + others[len(others)-1].Name}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		list, err := pods.List(t.Context(), last)
		require.NoError(c, err)
		assert.Len(c, list.Items, 1)
	}, 5*time.Minute, time.Second)
}

// createRunning writes pod as a ReplicaSet's controller and a kubelet do, so that the
// server gives it their managedFields.
func createRunning(ctx context.Context, pods corev1client.PodInterface, pod *corev1.Pod) (*corev1.Pod, error) {
	created, err := pods.Create(ctx, pod, metav1.CreateOptions{FieldManager: "kube-controller-manager"})
	if err != nil {
		return nil, err
	}
	created.Status = pod.Status
	return pods.UpdateStatus(ctx, created, metav1.UpdateOptions{FieldManager: "kubelet"})
}

// putInEtcd stores pods as the API server would, in one transaction.
func putInEtcd(t *testing.T, server *cluster.Cluster, pods []*corev1.Pod) {
	encoder := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	var puts []map[string]map[string][]byte
	for _, pod := range pods {
		pod.APIVersion, pod.Kind = "v1", "Pod"
		puts = append(puts, map[string]map[string][]byte{"requestPut": {
			"key": []byte("/registry/pods/" + pod.Namespace + "/" + pod.Name), "value": testkit.Must(runtime.Encode(encoder, pod)),
		}})
	}
	body := testkit.Must(json.Marshal(map[string]any{"success": puts}))
	response, err := http.Post(server.ControlPlane.Etcd.URL.JoinPath("v3/kv/txn").String(), "application/json", bytes.NewReader(body))
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode)
}

// podSource reads Pods from the real server, and lets the test expire its watch.
type podSource struct {
	*cache.ListWatch
	streams bool
	expire  chan struct{}
	lists   atomic.Int32
}

func newPodSource(kube kubernetes.Interface, streams bool) *podSource {
	s, pods := &podSource{streams: streams, expire: make(chan struct{})}, kube.CoreV1().Pods(testkit.Namespace)
	s.ListWatch = &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			s.lists.Add(1)
			return pods.List(ctx, opts)
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			w, err := pods.Watch(ctx, opts)
			if err != nil {
				return nil, err
			}
			return s.expirable(w), nil
		},
	}
	return s
}

func (s *podSource) IsWatchListSemanticsUnSupported() bool { return !s.streams }

func (s *podSource) expirable(w watch.Interface) watch.Interface {
	events := make(chan watch.Event)
	proxy := watch.NewProxyWatcher(events)
	go func() {
		defer close(events)
		defer w.Stop()
		for {
			event, open := watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("injected").ErrStatus}, true
			select {
			case event, open = <-w.ResultChan():
			case <-s.expire:
			case <-proxy.StopChan():
				return
			}
			if !open {
				return
			}
			select {
			case events <- event:
			case <-proxy.StopChan():
				return
			}
		}
	}()
	return proxy
}

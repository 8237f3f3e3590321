// Multicluster runs one controller, with one queue, over a management cluster
// and two workload clusters, all of them fakes. One workload cluster is
// unreachable at first. controller.go is the part to copy.
package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/update"
)

func main() {
	if err := demonstrate(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "multicluster:", err)
		os.Exit(1)
	}
}

// clusters are the three fakes.
type clusters struct {
	management *dynamicfake.FakeDynamicClient
	east, west *fake.Clientset
	westIsUp   atomic.Bool
}

func newClusters() *clusters {
	c := &clusters{east: fake.NewClientset(), west: fake.NewClientset()}
	c.management = dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(),
		map[schema.GroupVersionResource]string{tenantMapping.Resource: "TenantList"},
		tenant("bakery", "east"), tenant("florist", "west"), tenant("grocer", "east"))
	return c
}

// cutOffWest makes that cluster refuse connections until westIsUp.
func (c *clusters) cutOffWest() {
	c.west.PrependReactor("*", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		return !c.westIsUp.Load(), nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	})
}

// openWatches opens the workload clusters' watches before anything is listed. The
// controller does not wait for those informers, and unlike a real server, a fake
// before client-go v0.36 loses what is created between the list and the watch.
func (c *clusters) openWatches() {
	namespaces := corev1.SchemeGroupVersion.WithResource("namespaces")
	for _, cluster := range []*fake.Clientset{c.east, c.west} {
		cluster.PrependWatchReactor(namespaces.Resource, clienttesting.DefaultWatchReactor(cluster.Tracker().Watch(namespaces, "")))
	}
}

func (c *clusters) controller(opts update.Options) (*controller, error) {
	return newController(c.management, map[string]kubernetes.Interface{"east": c.east, "west": c.west}, opts)
}

func tenant(name, cluster string) *unstructured.Unstructured {
	t := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"cluster": cluster}}}
	t.SetGroupVersionKind(tenantMapping.GroupVersionKind)
	t.SetName(name)
	return t
}

// eventLines is a recorder that turns each Event into a line.
type eventLines chan string

func (lines eventLines) Event(obj runtime.Object, eventtype, reason, message string) {
	lines <- fmt.Sprintf("%-8s %-8s %-19s %s", obj.(*unstructured.Unstructured).GetName(), eventtype, reason, message)
}

func demonstrate(ctx context.Context, out io.Writer) error {
	// The Events tell the story, so the log is discarded.
	ctx, stop := context.WithCancel(klog.NewContext(ctx, klog.Logger{}))
	defer stop()
	clusters, lines := newClusters(), make(eventLines, 100)
	clusters.openWatches()
	clusters.cutOffWest()
	c, err := clusters.controller(update.Options{Recorder: update.LegacyRecorder(lines), IncompleteDelay: 250 * time.Millisecond})
	if err != nil {
		return err
	}
	stopped := make(chan error, 1)
	go func() { stopped <- c.run(ctx, 200*time.Millisecond) }()

	fmt.Fprintln(out, "Cluster west is unreachable.")
	recovery, tick := time.After(time.Second), time.Tick(100*time.Millisecond)
	for {
		select {
		case line := <-lines:
			fmt.Fprintln(out, line)
		case <-recovery:
			fmt.Fprintln(out, "\nCluster west is back.")
			clusters.westIsUp.Store(true)
		case <-tick:
			if clusters.westIsUp.Load() && len(c.policy.Failing()) == 0 {
				stop()
			}
		case err := <-stopped:
			for range len(lines) {
				fmt.Fprintln(out, <-lines)
			}
			return err
		}
	}
}

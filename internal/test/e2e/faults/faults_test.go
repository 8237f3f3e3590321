package faults_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

var (
	seed   = flag.Uint64("seed", 1, "seed of the edits, the injected errors and the order of the faults")
	rounds = flag.Int("rounds", 0, "further rounds in which three faults strike at once")
)

const (
	objects       = 2000
	faultLasts    = 4 * time.Second
	convergeLimit = 4 * time.Minute // a reflector alone can back off for a minute
)

type harness struct {
	witness
	t       *testing.T
	server  *cluster.Cluster
	proxy   *cluster.Proxy
	admin   kubernetes.Interface
	widgets dynamic.ResourceInterface
	random  *rand.Rand

	revoke   func()
	replicas map[string]func()
	started  int
}

type fault struct {
	name  string
	begin func(*harness) (end func())
}

var faults = []fault{
	{"the API server stops", func(h *harness) func() {
		api := h.server.ControlPlane.GetAPIServer()
		require.NoError(h.t, api.Stop())
		return func() { require.NoError(h.t, api.Start()) }
	}},
	{"watches are cut and expire", func(h *harness) func() { return h.proxy.HoldWatches() }},
	{"requests get 409, 429 and 500", func(h *harness) func() {
		h.proxy.Fail(0.4)
		return func() { h.proxy.Fail(0) }
	}},
	{"permissions are taken away", func(h *harness) func() {
		h.revoke()
		time.AfterFunc(faultLasts/2, h.proxy.CutWatches) // until then, edits arrive and writes fail
		return func() { h.revoke = h.server.Grant(h.t, "controller") }
	}},
	{"syncs panic", func(h *harness) func() {
		h.panicking.Store(true)
		return func() { h.panicking.Store(false) }
	}},
	{"watches lag", func(h *harness) func() {
		h.proxy.DelayWatches(faultLasts / 2)
		return func() { h.proxy.DelayWatches(0) }
	}},
	{"the queue is paused", func(h *harness) func() {
		q := h.leading().queue
		q.Pause()
		return q.Resume
	}},
	{"the leader stops", func(h *harness) func() {
		leader := h.leading().replica
		h.replicas[leader]()
		delete(h.replicas, leader)
		return h.addReplica
	}},
}

func TestTheControllerConvergesThroughEveryFault(t *testing.T) {
	h := newHarness(t)
	cluster.Each(t, objects, func(ctx context.Context, i int) error { return h.create(ctx, testkit.Name(i), "initial") })
	h.proxy.DropConnections()
	heapBefore, goroutinesBefore := testkit.Heap(), runtime.NumGoroutine()

	h.addReplica()
	h.addReplica()
	h.converge("the start")
	running := libraryGoroutines()
	require.Positive(t, running)

	// It must converge after each fault, or a later relist or a new leader could
	// make up for what was lost.
	for _, i := range h.random.Perm(len(faults)) {
		h.endure(i)
	}
	for range *rounds {
		h.endure(h.random.Perm(len(faults))[:3]...)
	}

	assert.Zero(t, h.overlaps.Load(), "keys with two workers")
	for what, count := range map[string]int{
		"tombstones": int(h.tombstones.Load()), "panics": int(h.panics.Load()), "403s": int(h.forbidden.Load()),
		"409s": h.proxy.Injected(http.StatusConflict), "429s": h.proxy.Injected(http.StatusTooManyRequests),
		"500s": h.proxy.Injected(http.StatusInternalServerError),
	} {
		t.Log(count, what)
		assert.Positive(t, count, "the faults caused no %s", what)
	}
	// The first count may include goroutines that were about to end, so only growth is a fault.
	eventually(t, time.Minute, func(t *assert.CollectT) { assert.LessOrEqual(t, libraryGoroutines(), running) })

	h.stopReplicas()
	eventually(t, time.Minute, func(t *assert.CollectT) {
		h.proxy.DropConnections()
		assert.Zero(t, libraryGoroutines())
		// The polling itself takes a goroutine, and the test's own connections vary.
		assert.LessOrEqual(t, runtime.NumGoroutine(), goroutinesBefore+4)
		assert.Less(t, testkit.Heap(), heapBefore+2<<20)
	})
	t.Logf("goroutines %d, then %d; heap %d KiB, then %d KiB", goroutinesBefore, runtime.NumGoroutine(), heapBefore>>10, testkit.Heap()>>10)
}

func newHarness(t *testing.T) *harness {
	server, err := cluster.Start()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Stop()) })
	server.CreateNamespace(t, metav1.ObjectMeta{Name: testkit.Namespace})
	server.Install(t, widgets)

	h := &harness{
		t: t, server: server, admin: server.Admin(), random: rand.New(rand.NewPCG(*seed, 0)), replicas: map[string]func(){},
		proxy:   cluster.NewProxy(t, testkit.Must(server.User("controller")), *seed),
		widgets: dynamic.NewForConfigOrDie(server.Config).Resource(widgets.Resource).Namespace(testkit.Namespace),
		revoke:  server.Grant(t, "controller"),
	}
	t.Cleanup(h.stopReplicas)
	return h
}

func (h *harness) addReplica() {
	h.started++
	name := fmt.Sprint("replica-", h.started)
	h.replicas[name] = startReplica(testkit.Silent(h.t.Context()), name, h.admin, h.proxy.Config, &h.witness)
}

func (h *harness) stopReplicas() {
	for _, stop := range h.replicas {
		stop()
	}
}

func (h *harness) leading() (leader *controller) {
	eventually(h.t, convergeLimit, func(t *assert.CollectT) {
		leader = h.leader.Load()
		assert.NotNil(t, leader)
	})
	return leader
}

// endure runs the faults with these indexes at once, while objects change.
func (h *harness) endure(indexes ...int) {
	ctx, stopEditing := context.WithCancel(h.t.Context())
	defer stopEditing()
	var editor sync.WaitGroup
	random := rand.New(rand.NewPCG(h.random.Uint64(), 0))
	editor.Go(func() { h.edit(ctx, random) })

	// The others need the API server, so it stops last and returns first.
	slices.Sort(indexes)
	var names []string
	var ends []func()
	for _, i := range slices.Backward(indexes) {
		names, ends = append(names, faults[i].name), append(ends, faults[i].begin(h))
	}
	time.Sleep(faultLasts)
	for _, end := range slices.Backward(ends) {
		end()
	}
	time.Sleep(time.Second)
	stopEditing()
	editor.Wait()
	h.converge(strings.Join(names, " + "))
}

// edit creates, changes, deletes and replaces Widgets until ctx ends. It goes
// on through errors, since what the server holds at the end is the truth.
func (h *harness) edit(ctx context.Context, random *rand.Rand) {
	for tick := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-tick {
		name, value := testkit.Name(random.IntN(objects+objects/10)), fmt.Sprint(random.Uint64())
		switch random.IntN(4) {
		case 0:
			_ = h.widgets.Delete(ctx, name, metav1.DeleteOptions{})
		case 1:
			_ = h.widgets.Delete(ctx, name, metav1.DeleteOptions{})
			_ = h.create(ctx, name, value)
		default:
			_, err := h.widgets.Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"value":%q}}`, value), metav1.PatchOptions{})
			if apierrors.IsNotFound(err) {
				_ = h.create(ctx, name, value)
			}
		}
	}
}

func (h *harness) create(ctx context.Context, name, value string) error {
	widget := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"value": value}}}
	widget.SetGroupVersionKind(widgets.GroupVersionKind)
	widget.SetName(name)
	_, err := h.widgets.Create(ctx, widget, metav1.CreateOptions{})
	return err
}

// converge judges by the API server's contents, not by the controller's caches.
func (h *harness) converge(after string) {
	began := time.Now()
	eventually(h.t, convergeLimit, func(t *assert.CollectT) {
		leader := h.leader.Load()
		require.NotNil(t, leader, "a leader")
		require.NoError(t, leader.factory.Check())
		require.NoError(t, leader.policy.Check())
		require.Empty(t, leader.policy.Failing())

		owners, err := h.widgets.List(h.t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		children, err := h.admin.CoreV1().ConfigMaps(testkit.Namespace).List(h.t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		orphans := map[string]*corev1.ConfigMap{}
		for _, child := range children.Items {
			orphans[child.Name] = &child
		}
		for _, widget := range owners.Items {
			require.True(t, isChildOf(orphans[widget.GetName()], &widget) && isObserved(&widget), "%s has converged after %s", widget.GetName(), after)
			delete(orphans, widget.GetName())
		}
		require.Empty(t, slices.Collect(maps.Keys(orphans)), "missed deletions after %s", after)
	})
	h.t.Logf("converged %v after: %s", time.Since(began).Round(time.Second), after)
}

func eventually(t *testing.T, limit time.Duration, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, limit, time.Second)
}

// libraryGoroutines counts those in ctrlsync, or in client-go's informers and queues.
func libraryGoroutines() (count int) {
	dump := make([]byte, 4<<20)
	library := regexp.MustCompile(`ctrlsync/(update|queue|informer)\.|client-go/(tools/cache|util/workqueue)\.`)
	for stack := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		if library.MatchString(stack) {
			count++
		}
	}
	return count
}

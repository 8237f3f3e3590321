//go:build bench

package bench_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// configMaps is a client that lists some objects, and then watches what is sent.
type configMaps struct {
	informer.Client[*corev1.ConfigMap, *corev1.ConfigMapList]
	objects int
	events  chan watch.Event
}

func newConfigMaps(objects int) configMaps {
	return configMaps{objects: objects, events: make(chan watch.Event, 10_000)}
}

func configMap(i int) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: testkit.Namespace, Name: testkit.Name(i), ResourceVersion: "1"}}
}

func (c configMaps) List(context.Context, metav1.ListOptions) (*corev1.ConfigMapList, error) {
	list := &corev1.ConfigMapList{}
	for i := range c.objects {
		list.Items = append(list.Items, *configMap(i))
	}
	return list, nil
}

func (c configMaps) Watch(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if opts.SendInitialEvents != nil {
		return nil, errors.ErrUnsupported
	}
	return watch.NewProxyWatcher(c.events), nil
}

// starter returns once handler has seen the initial list.
type starter func(c configMaps, period time.Duration, handler cache.ResourceEventHandler) (stop func())

func startOurInformer(c configMaps, period time.Duration, handler cache.ResourceEventHandler) func() {
	f := testkit.Must(informer.NewFactory(scheme.Scheme, informer.Options{Resync: informer.Resync{Default: period}}))
	testkit.Must(testkit.Must(informer.For(f, func(string) configMaps { return c })).AddEventHandler(handler))
	f.Start(context.Background())
	check(f.WaitForSync(context.Background()))
	return f.Shutdown
}

func startClientGoInformer(c configMaps, period time.Duration, handler cache.ResourceEventHandler) func() {
	inf := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (apiruntime.Object, error) {
			return c.List(ctx, opts)
		},
		WatchFuncWithContext: c.Watch,
	}, &corev1.ConfigMap{}, period, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	registration := testkit.Must(inf.AddEventHandler(handler))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { inf.RunWithContext(ctx) })
	cache.WaitFor(ctx, "", registration.HasSyncedChecker())
	return func() {
		cancel()
		running.Wait()
	}
}

// On the real clock: the delay comes from the CPU that a burst takes.
func TestEventDelayDuringResync(t *testing.T) {
	const period = 10 * time.Second
	worstDelay := func(start starter) func() float64 {
		return func() float64 {
			// The handler does the least that a controller's does: it enqueues the key.
			q, client, delays := workqueue.NewTyped[string](), newConfigMaps(manyKeys), make(chan time.Duration, 10_000)
			defer q.ShutDown()
			enqueue := func(obj any) { q.Add(testkit.Must(cache.MetaNamespaceKeyFunc(obj))) }
			defer start(client, period, cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(old, obj any) {
				if enqueue(obj); old != obj {
					delays <- time.Since(obj.(*corev1.ConfigMap).CreationTimestamp.Time)
				}
			}})()
			runtime.GC()

			sent := 0
			for end := time.Now().Add(period + time.Second); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
				sent++
				changed := configMap(sent)
				changed.ResourceVersion, changed.CreationTimestamp = strconv.Itoa(sent+1), metav1.Now()
				client.events <- watch.Event{Type: watch.Modified, Object: changed}
			}
			var worst time.Duration
			for range sent {
				worst = max(worst, <-delays)
			}
			return milliseconds(worst)
		}
	}
	m := medians(3, worstDelay(startOurInformer), worstDelay(startClientGoInformer))
	row{measure: "Worst delay of an event while 100,000 objects resync", unit: " ms", ours: m[0], peer: "client-go", theirs: m[1]}.print()
}

func TestResyncHeap(t *testing.T) {
	heap := func(start starter, period time.Duration) float64 {
		before := testkit.Heap()
		defer start(newConfigMaps(manyKeys), period, cache.ResourceEventHandlerFuncs{})()
		return float64(testkit.Heap()-before) / manyKeys
	}
	forResync := func(start starter) func() float64 {
		return func() float64 { return heap(start, time.Hour) - heap(start, 0) }
	}
	m := medians(3, forResync(startOurInformer), forResync(startClientGoInformer))
	row{measure: "Heap per object for a handler that resyncs", unit: " B", ours: m[0], peer: "client-go", theirs: m[1]}.print()
}

//go:build bench

package bench_test

import (
	"context"
	"fmt"
	"runtime/metrics"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

const (
	storedPods = 20_000
	mebibyte   = 1 << 20
	pageSize   = 250 // as the guide advises
)

// podCache is one way to cache the Pods. Each strips their managedFields.
type podCache struct {
	streams, compacts bool
	inFactory         bool // Otherwise the informer is client-go's.
}

func (c podCache) informer(source *podSource) cache.SharedIndexInformer {
	transforms := []cache.TransformFunc{informer.StripManagedFields}
	if c.compacts {
		transforms = append(transforms, informer.Compact())
	}
	if c.inFactory {
		f := testkit.Must(informer.NewFactory(scheme.Scheme, informer.Options{PageSize: pageSize, Transform: informer.Chain(transforms...)}))
		return testkit.Must(informer.ForListWatch(f, source, &corev1.Pod{}))
	}
	inf := cache.NewSharedIndexInformer(source, &corev1.Pod{}, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	check(inf.SetTransform(informer.Chain(transforms...)))
	return inf
}

// measure fills the cache and then makes it list again. It returns the figures by name.
func (c podCache) measure(t *testing.T, kube kubernetes.Interface) map[string]float64 {
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()

	before, source := testkit.Heap(), newPodSource(kube, c.streams)
	require.Less(t, before, int64(10*mebibyte), "what is live already puts off the collector, and so raises the peak")
	inf, wholeList := c.informer(source), make(chan struct{}, 2)
	var seen int
	count := func() {
		if seen++; seen%storedPods == 0 {
			wholeList <- struct{}{}
		}
	}
	testkit.Must(inf.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { count() }, UpdateFunc: func(_, _ any) { count() }}))

	figures := map[string]float64{}
	read := func(name string, begin func()) {
		figures[name+" CPU"] = cpuPer(storedPods, func() {
			figures[name+" peak"] = float64(peakHeap(func() { begin(); <-wholeList })-before) / mebibyte
		}) / 1000
	}
	read("first", func() { running.Go(func() { inf.RunWithContext(ctx) }) })
	figures["rest"] = float64(testkit.Heap()-before) / mebibyte
	read("relist", func() { source.expire <- struct{}{} })

	require.Equal(t, c.streams, source.lists.Load() == 0, "the Pods came in the way that was asked for")
	return figures
}

// peakHeap returns the most bytes that the heap's objects took during work,
// garbage included, as a memory limit must allow for.
func peakHeap(work func()) (peak int64) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	sample, ticks := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}, time.Tick(2*time.Millisecond)
	for working := true; working; {
		select {
		case <-done:
			working = false
		case <-ticks:
		}
		metrics.Read(sample)
		peak = max(peak, int64(sample[0].Value.Uint64()))
	}
	return peak
}

func TestPodHeap(t *testing.T) {
	server := startServer(t)
	storePods(t, server)
	kube := server.Admin()

	for _, how := range []string{"streamed", "listed"} {
		streams := how == "streamed"
		ours, sameTransforms, stripped := podCache{streams, true, true}, podCache{streams, true, false}, podCache{streams, false, false}
		runs := map[podCache][]map[string]float64{}
		for range 3 {
			for _, c := range []podCache{ours, sameTransforms, stripped} {
				runs[c] = append(runs[c], c.measure(t, kube))
			}
		}
		for _, f := range []struct{ name, title, unit string }{
			{"rest", "heap at rest", " MiB"},
			{"first peak", "peak in the first list", " MiB"},
			{"relist peak", "peak in a relist", " MiB"},
			{"first CPU", "CPU per Pod in the first list", " µs"},
		} {
			medianOf := func(c podCache) float64 {
				var samples []float64
				for _, run := range runs[c] {
					samples = append(samples, run[f.name])
				}
				return median(samples)
			}
			measure := fmt.Sprintf("20,000 Pods, %s: %s", how, f.title)
			row{measure: measure, unit: f.unit, ours: medianOf(ours), peer: "client-go, stripped", theirs: medianOf(stripped)}.print()
			row{measure: measure, unit: f.unit, ours: medianOf(ours), peer: "client-go, with Compact", theirs: medianOf(sameTransforms)}.print()
		}
	}
}

//go:build bench

package bench_test

import (
	"context"
	"flag"
	"fmt"
	"math"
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

	// The guide advises the first. The second is what client-go's pager uses.
	pageSize, largePageSize = 250, 500
)

var heapRuns = flag.Int("heap-runs", 3, "runs of each informer in TestPodHeap")

// podCache is one way to cache the Pods.
type podCache struct {
	streams, strips, compacts bool
	pageSize                  int64 // Zero means client-go's informer.
}

var inLargePages = podCache{strips: true, compacts: true, pageSize: largePageSize}

// sides returns our informer and client-go's, with the same transforms.
func sides(streams, compacts bool) (ours, theirs podCache) {
	return podCache{streams, true, compacts, pageSize}, podCache{streams, true, compacts, 0}
}

func (c podCache) informer(source *podSource) cache.SharedIndexInformer {
	var transforms []cache.TransformFunc
	if c.strips {
		transforms = append(transforms, informer.StripManagedFields)
	}
	if c.compacts {
		transforms = append(transforms, informer.Compact())
	}
	if c.pageSize > 0 {
		f := testkit.Must(informer.NewFactory(scheme.Scheme, informer.Options{PageSize: c.pageSize, Transform: informer.Chain(transforms...)}))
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
			all, live := peakHeap(func() { begin(); <-wholeList })
			figures[name+" peak"], figures[name+" live"] = float64(all-before)/mebibyte, float64(live-before)/mebibyte
		}) / 1000
	}
	read("first", func() { running.Go(func() { inf.RunWithContext(ctx) }) })
	figures["settled"] = float64(testkit.Heap()-before) / mebibyte
	read("relist", func() { source.expire <- struct{}{} })

	require.Equal(t, c.streams, source.lists.Load() == 0, "the Pods came in the way that was asked for")
	return figures
}

// peakHeap returns the most bytes that the heap's objects took during work,
// garbage included, as a memory limit must allow for. It also returns the most
// that a collection found live, which no setting of the collector can get below.
func peakHeap(work func()) (all, live int64) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	sample, ticks := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/heap/live:bytes"}}, time.Tick(2*time.Millisecond)
	for working := true; working; {
		select {
		case <-done:
			working = false
		case <-ticks:
		}
		metrics.Read(sample)
		all, live = max(all, int64(sample[0].Value.Uint64())), max(live, int64(sample[1].Value.Uint64()))
	}
	return all, live
}

func TestPodHeap(t *testing.T) {
	server := startServer(t)
	storePods(t, server)
	kube := server.Admin()

	caches := []podCache{inLargePages}
	for _, streams := range []bool{false, true} {
		caches = append(caches, podCache{streams: streams})
		for _, compacts := range []bool{false, true} {
			ours, theirs := sides(streams, compacts)
			caches = append(caches, theirs, ours)
		}
	}
	runs := map[podCache][]map[string]float64{}
	for range *heapRuns {
		for _, c := range caches {
			runs[c] = append(runs[c], c.measure(t, kube))
		}
	}
	printHeap(func(c podCache, figure string) float64 {
		var samples []float64
		for _, run := range runs[c] {
			samples = append(samples, run[figure])
		}
		return median(samples)
	})
}

// heapTarget returns the most that a figure of c may be, as a share of that of
// client-go's informer with the same transforms. Zero means no target.
func heapTarget(c podCache, figure string) float64 {
	switch {
	case figure == "settled" && c.compacts:
		return 1.15
	case figure == "settled":
		return 1.05
	case figure == "first peak" && c.streams:
		return 1.3
	case figure == "relist peak" && c.streams && c.compacts:
		return 0.65
	case (figure == "first peak" || figure == "relist peak") && c.compacts:
		return 0.25
	}
	return 0
}

func printHeap(medianOf func(podCache, string) float64) {
	for _, streams := range []bool{false, true} {
		how := map[bool]string{false: "listed", true: "streamed"}[streams]
		for _, f := range []struct{ name, title, unit string }{
			{"settled", "settled heap", " MiB"},
			{"first peak", "peak in the first list", " MiB"},
			{"relist peak", "peak in a relist", " MiB"},
			{"first live", "most live in the first list", " MiB"},
			{"relist live", "most live in a relist", " MiB"},
			{"first CPU", "CPU per Pod in the first list", " µs"},
			{"relist CPU", "CPU per Pod in a relist", " µs"},
		} {
			measure := fmt.Sprintf("20,000 Pods, %s: %s", how, f.title)
			for _, compacts := range []bool{false, true} {
				ours, theirs := sides(streams, compacts)
				r := row{
					measure: measure + map[bool]string{false: ", stripped", true: ", compacted"}[compacts], unit: f.unit,
					ours: medianOf(ours, f.name), peer: "client-go, same transforms", theirs: medianOf(theirs, f.name),
				}
				if share := heapTarget(ours, f.name); share > 0 {
					r.wantRatio = math.Ceil(1000/share) / 1000 // rounded against us
				}
				r.print()
				if compacts {
					row{measure: r.measure, unit: f.unit, ours: r.ours, peer: "client-go, no transform", theirs: medianOf(podCache{streams: streams}, f.name)}.print()
				}
				if compacts && !streams {
					row{measure: fmt.Sprintf("  in pages of %d", largePageSize), unit: f.unit, ours: medianOf(inLargePages, f.name), peer: r.peer, theirs: r.theirs}.print()
				}
			}
		}
		compacted, _ := sides(streams, true)
		_, stripped := sides(streams, false)
		row{
			measure: fmt.Sprintf("20,000 Pods, %s: settled heap, compacted", how), unit: " MiB", ours: medianOf(compacted, "settled"),
			peer: "client-go, stripped", theirs: medianOf(stripped, "settled"), wantRatio: 3,
		}.print()
	}
}

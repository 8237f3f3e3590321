//go:build bench

package bench_test

import (
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/internal/test/scenario"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

var chartFolder = flag.String("charts", "", "write restart.svg and outage.svg to this `folder`")

func saveChart(t *testing.T, name string, svg []byte) {
	if *chartFolder != "" {
		require.NoError(t, os.WriteFile(filepath.Join(*chartFolder, name), svg, 0o644))
	}
}

const (
	restartKeys   = 10_000
	restartWindow = 300 * time.Second
	restartMean   = restartKeys / 300.0
)

type delayingQueue = workqueue.TypedDelayingInterface[string]

// restart returns the syncs per second after enqueue has been given every key.
func restart(t *testing.T, newEnqueue func(delayingQueue) func(string)) (rate *testkit.Rate) {
	synctest.Test(t, func(t *testing.T) {
		q := workqueue.NewTypedDelayingQueue[string]()
		defer q.ShutDown()
		rate = testkit.NewRate()
		enqueue := newEnqueue(q)
		for i := range restartKeys {
			enqueue(testkit.Name(i))
		}
		for range restartKeys {
			key, _ := q.Get()
			rate.Count(0)
			q.Done(key)
		}
	})
	return rate
}

func TestSpread(t *testing.T) {
	none := func(uint64) *testkit.Rate {
		return restart(t, func(q delayingQueue) func(string) { return q.Add })
	}
	jitter := func(seed uint64) *testkit.Rate {
		return restart(t, func(q delayingQueue) func(string) {
			random := rand.New(rand.NewPCG(seed, 0))
			return func(key string) { q.AddAfter(key, time.Duration(random.Int64N(int64(restartWindow)))) }
		})
	}
	ours := func(seed uint64) *testkit.Rate {
		return restart(t, func(q delayingQueue) func(string) {
			e := testkit.Must(queue.NewEnqueuer(q, cache.ObjectName.String, queue.Options{Window: restartWindow, Seed: seed}))
			return func(key string) { e.Spread(key) }
		})
	}
	peakOverMean := func(run func(uint64) *testkit.Rate) func() float64 {
		var seed uint64
		return func() float64 {
			seed++
			return float64(run(seed).Peak()) / restartMean
		}
	}

	m := medians(21, peakOverMean(ours), peakOverMean(jitter), peakOverMean(none))
	const measure = "Peak/mean per second, 10,000 keys over 300 s"
	row{measure: measure, ours: m[0], peer: "random jitter", theirs: m[1], wantAtMost: 1.06}.print()
	row{measure: measure, ours: m[0], peer: "no jitter", theirs: m[2]}.print()

	saveChart(t, "restart.svg", restartChart([]panel{
		{"No jitter", orange, none(1)}, {"Random jitter", grey, jitter(1)}, {"ctrlsync", blue, ours(1)},
	}))
}

func TestEvents(t *testing.T) {
	writes := func(start scenario.MixedFleet) (total float64) {
		for _, n := range scenario.EventWrites(t, start) {
			total += float64(n)
		}
		return total
	}
	row{
		measure: "Event writes, 1,000 objects for 10 min", ours: writes(scenario.MixedFleetOnCtrlsync),
		peer: "client-go, changes and failures", theirs: writes(scenario.MixedFleetOnClientGo), wantAtMost: 400,
	}.print()
}

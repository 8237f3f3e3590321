package bench_test

import (
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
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
	peaksOverMean := func(run func(uint64) *testkit.Rate) (ratios []float64) {
		for seed := range uint64(11) {
			ratios = append(ratios, float64(run(seed+1).Peak())/restartMean)
		}
		return ratios
	}

	const measure = "Busiest second over the mean, 10,000 keys over 300 s"
	ratios := peaksOverMean(ours)
	row{measure: measure, ours: median(ratios), peer: "random jitter", theirs: median(peaksOverMean(jitter))}.print()
	row{measure: measure, ours: median(ratios), peer: "no jitter", theirs: float64(none(1).Peak()) / restartMean}.print()
	row{measure: "  with the worst seed", ours: slices.Max(ratios), wantAtMost: 1.06}.enforce(t)

	saveChart(t, "restart.svg", restartChart([]panel{
		{"No jitter", orange, none(1)}, {"Random jitter", grey, jitter(1)}, {"ctrlsync", blue, ours(1)},
	}))
}

func TestEvents(t *testing.T) {
	compare := func(name string, broadcaster scenario.Broadcaster) {
		writes := func(start scenario.MixedFleet) (total float64) {
			for _, n := range scenario.EventWrites(t, broadcaster, start) {
				total += float64(n)
			}
			return total
		}
		row{
			measure: "Event writes through " + name, ours: writes(scenario.MixedFleetOnCtrlsync),
			peer: "client-go, changes and failures", theirs: writes(scenario.MixedFleetOnClientGo), wantAtMost: 400,
		}.enforce(t)
	}
	compare("tools/events", scenario.ToolsEvents)
	compare("tools/record", scenario.ToolsRecord)
}

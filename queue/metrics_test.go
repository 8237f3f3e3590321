package queue_test

import (
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/queue"
)

// metrics sums what each of one queue's metrics is told.
type metrics struct {
	mu     sync.Mutex
	values map[string]float64
}

type metric struct {
	*metrics
	name string
}

func (m metric) change(keep, add float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil {
		m.values = map[string]float64{}
	}
	m.values[m.name] = keep*m.values[m.name] + add
}

func (m metric) Inc()              { m.change(1, 1) }
func (m metric) Dec()              { m.change(1, -1) }
func (m metric) Observe(v float64) { m.change(1, v) }
func (m metric) Set(v float64)     { m.change(0, v) }

func (m *metrics) NewDepthMetric(string) workqueue.GaugeMetric       { return metric{m, "depth"} }
func (m *metrics) NewAddsMetric(string) workqueue.CounterMetric      { return metric{m, "adds"} }
func (m *metrics) NewRetriesMetric(string) workqueue.CounterMetric   { return metric{m, "retries"} }
func (m *metrics) NewLatencyMetric(string) workqueue.HistogramMetric { return metric{m, "latency"} }

func (m *metrics) NewWorkDurationMetric(string) workqueue.HistogramMetric { return metric{m, "work"} }

func (m *metrics) NewUnfinishedWorkSecondsMetric(string) workqueue.SettableGaugeMetric {
	return metric{m, "unfinished"}
}

func (m *metrics) NewLongestRunningProcessorSecondsMetric(string) workqueue.SettableGaugeMetric {
	return metric{m, "longest"}
}

func (m *metrics) take() map[string]float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer clear(m.values)
	return maps.Clone(m.values)
}

// Only the first SetProvider of a process counts.
var globalMetrics metrics

// queue/metrics.go relies on this, which upstream does not document: A workqueue keeps its
// metrics whatever its storage holds, and a delaying queue counts retries for as long as
// the queue below it is not shut down.
func TestTheStandardMetricsAreReported(t *testing.T) {
	workqueue.SetProvider(&globalMetrics)
	own := &metrics{}
	for m, cfg := range map[*metrics]queue.Config{&globalMetrics: {Name: "q"}, own: {Name: "q", MetricsProvider: own}} {
		synctest.Test(t, func(t *testing.T) {
			q := newQueue(t, cfg)
			q.Add("a")
			q.Add("b")
			q.AddAfter("c", 0)
			q.AddAfter("d", time.Hour)
			pass(time.Second)
			q.Get()
			q.Get()
			pass(2 * time.Second)
			q.Done("a")
			q.AddRateLimited("c")
			pass(time.Second)

			assert.Equal(t, map[string]float64{
				"adds": 3, "depth": 1, "retries": 3, "latency": 2, "work": 2, "unfinished": 3, "longest": 3,
			}, m.take())
		})
	}
}

func TestAKeyAddedDuringItsSyncIsMeasuredTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &metrics{}
		q := newQueue(t, queue.Config{Name: "q", MetricsProvider: m})
		q.Add("a")
		q.Get()
		q.Add("a")
		pass(time.Second)
		q.Done("a")
		q.Get()
		pass(2 * time.Second)
		q.Done("a")
		pass(time.Second)

		assert.Equal(t, map[string]float64{"adds": 2, "depth": 0, "latency": 1, "work": 3, "unfinished": 0, "longest": 0}, m.take())
	})
}

// Package rivalmetrics takes client-go's global slot for a provider of workqueue
// metrics, as k8s.io/component-base/metrics/prometheus/workqueue does. Go runs its
// init before controller-runtime's, because its import path sorts first.
package rivalmetrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"
)

func init() { workqueue.SetProvider(provider{}) }

// provider makes metrics that no registry has.
type provider struct{}

func gauge() prometheus.Gauge { return prometheus.NewGauge(prometheus.GaugeOpts{Name: "unseen"}) }

func histogram() prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{Name: "unseen"})
}

func (provider) NewDepthMetric(string) workqueue.GaugeMetric            { return gauge() }
func (provider) NewAddsMetric(string) workqueue.CounterMetric           { return gauge() }
func (provider) NewRetriesMetric(string) workqueue.CounterMetric        { return gauge() }
func (provider) NewLatencyMetric(string) workqueue.HistogramMetric      { return histogram() }
func (provider) NewWorkDurationMetric(string) workqueue.HistogramMetric { return histogram() }

func (provider) NewUnfinishedWorkSecondsMetric(string) workqueue.SettableGaugeMetric { return gauge() }

func (provider) NewLongestRunningProcessorSecondsMetric(string) workqueue.SettableGaugeMetric {
	return gauge()
}

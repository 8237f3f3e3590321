package crsync_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// metricsOf returns the names of the metrics with this prefix that a controller has.
func metricsOf(controller, prefix string) (names []string) {
	for _, family := range must(metrics.Registry.Gather()) {
		for _, series := range family.GetMetric() {
			for _, label := range series.GetLabel() {
				if strings.HasPrefix(family.GetName(), prefix) && label.GetName() == "controller" && label.GetValue() == controller {
					names = append(names, family.GetName())
				}
			}
		}
	}
	return names
}

// The package rivalmetrics has the global slot in these tests.
func TestTheWorkqueueMetricsReachControllerRuntimesRegistry(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.put(unsettled("web"))
		o.watches = func(b *builder.Builder) *builder.Builder { return onlyDeployments(b).Named("metered") }
		o.start(taking(0, reconcile.Result{}, errBroken))
		pass(time.Second)

		assert.Len(t, metricsOf("metered", "workqueue_"), 7)
	})
}

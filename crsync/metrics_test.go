package crsync_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/crsync"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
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

// valueOf returns the value of a controller's series whose other label, if it has one,
// has this value. It is -1 if there is no such series.
func valueOf(controller, name, other string) float64 {
	for _, family := range must(metrics.Registry.Gather()) {
		for _, series := range family.GetMetric() {
			labels := series.GetLabel() // They are sorted, and "controller" comes first.
			if family.GetName() == name && labels[0].GetValue() == controller && (other == "" || labels[1].GetValue() == other) {
				return series.GetCounter().GetValue() + series.GetGauge().GetValue()
			}
		}
	}
	return -1
}

func TestSyncsAreCountedByResultAndKeysByState(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		results := map[string]reconcile.Func{
			"Success":     succeed,
			"Fatal":       taking(0, reconcile.Result{}, reconcile.TerminalError(errBroken)),
			"Incomplete":  taking(0, reconcile.Result{}, update.Incomplete(errBroken).After(time.Hour).Err()),
			"Recoverable": taking(0, reconcile.Result{}, errBroken),
			"Panic":       func(context.Context, reconcile.Request) (reconcile.Result, error) { panic("bug") },
		}
		counted := map[string]func() int{}
		for result := range results {
			o.put(podOf(result, strings.ToLower(result)))
			before := max(0, valueOf("web", "ctrlsync_syncs_total", result))
			counted[result] = func() int { return int(valueOf("web", "ctrlsync_syncs_total", result) - before) }
		}
		o.controllerOptions.RateLimiter = queue.Backoff[reconcile.Request](time.Hour, time.Hour)
		o.start(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			return results[request.Name](ctx, request)
		})
		pass(time.Second)

		for result, count := range counted {
			assert.Equal(t, 1, count(), result)
		}
		assert.InDelta(t, 3, valueOf("web", "ctrlsync_keys", "delayed"), 0)
		assert.Zero(t, valueOf("web", "ctrlsync_keys", "ready"))
		require.NoError(t, o.stop())
		assert.Empty(t, metricsOf("web", "ctrlsync_keys"), "a controller that has ended has no keys")
	})
}

func TestAHoldAndItsTimeoutShowInTheMetricsAndTheControllersLog(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.put(unsettled("web"))
		o.server.Lag("pods", time.Hour)
		o.start(o.keepOnePod(o.cachedPods))
		pass(time.Minute)
		assert.InDelta(t, 1, valueOf("web", "ctrlsync_keys", "held"), 0)
		assert.Zero(t, valueOf("web", "ctrlsync_cache_timeouts_total", ""))

		pass(90 * time.Second)
		assert.InDelta(t, 1, valueOf("web", "ctrlsync_cache_timeouts_total", ""), 0)
		assert.Regexp(t, `has not shown a write.* controller="web"`, o.log.String())
	})
}

func TestControllersThatShareANameDoNotFailTheScrape(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.put(unsettled("web"))
		o.makeManager()
		poll, twin := taking(0, reconcile.Result{RequeueAfter: time.Hour}, nil), must(crsync.New(o.manager, o.primary, crsync.Options{}))
		require.NoError(t, onlyDeployments(builder.ControllerManagedBy(o.manager)).Named("web").WithOptions(twin.Options(controller.Options{})).Complete(twin.Wrap(poll)))
		o.start(poll)
		pass(time.Second)

		assert.InDelta(t, 2, valueOf("web", "ctrlsync_keys", "delayed"), 0)
	})
}

// The package rivalmetrics has the global slot in these tests. This relies on
// priorityqueue.New leaving its provider in its Opts, which upstream does not document.
func TestTheWorkqueueMetricsReachControllerRuntimesRegistry(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.put(unsettled("web"))
		o.watches = func(b *builder.Builder) *builder.Builder { return onlyDeployments(b).Named("metered") }
		o.start(taking(0, reconcile.Result{}, errBroken))
		pass(time.Second)

		assert.Len(t, metricsOf("metered", "workqueue_"), 7)
	})
}

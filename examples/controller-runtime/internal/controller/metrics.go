package controller

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/ctrlsync/ctrlsync/update"
)

var syncs = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
	Name: "app_syncs_total",
	Help: "Reconciles of Apps, by how they ended.",
}, []string{"result", "reason"})

func countSync(_ context.Context, o update.Outcome) {
	syncs.WithLabelValues(o.Kind.String(), o.Reason).Inc()
}

package compat_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ctrlsync/ctrlsync/queue"
)

// A client-go controller serves its queue's page, and the metrics that crsync would.
func Example_pageAndMetrics() {
	workQueue := queue.New[string](nil, queue.Config{})
	defer workQueue.ShutDown()
	mux, registry := http.NewServeMux(), prometheus.NewRegistry()
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	mux.Handle("/debug/apps", workQueue.Handler())
	metrics := promauto.With(registry)
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "ctrlsync_looping_keys"},
		func() float64 { return float64(workQueue.Stats().Looping) })
	metrics.NewCounterFunc(prometheus.CounterOpts{Name: "ctrlsync_cache_timeouts_total"},
		func() float64 { return float64(workQueue.Stats().CacheTimeouts) })

	workQueue.Add("shop/web")
	for _, path := range []string{"/debug/apps", "/metrics"} {
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
		for line := range strings.Lines(response.Body.String()) {
			if strings.HasPrefix(line, "ctrlsync") || strings.Contains(line, "ready,") {
				fmt.Print(line)
			}
		}
	}
	// Output:
	// 1 ready, 0 held, 0 delayed, 0 syncing; 0 looping, 0 cache timeouts
	// ctrlsync_cache_timeouts_total 0
	// ctrlsync_looping_keys 0
}

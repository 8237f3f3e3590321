package crsync

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

// resultPanic is the result of a reconcile that has no Status because it panicked.
const resultPanic = "Panic"

var (
	syncsTotal = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "ctrlsync_syncs_total",
		Help: "Reconciles, by how they ended: Success, Noop, Incomplete, Recoverable, Fatal or Panic.",
	}, []string{"controller", "result"})

	keysByState = prometheus.NewDesc("ctrlsync_keys",
		"Keys in the queue, by their state: ready, held, delayed or syncing.", []string{"controller", "state"}, nil)
	loopingKeys = prometheus.NewDesc("ctrlsync_looping_keys",
		"Keys whose own reconciles keep them busy.", []string{"controller"}, nil)
	cacheTimeouts = prometheus.NewDesc("ctrlsync_cache_timeouts_total",
		"Times that a key ran although a cache had not shown its write within CacheTimeout.", []string{"controller"}, nil)

	runningQueues = &queueRegistry{byAddress: map[uintptr]*requestQueue{}}
)

func init() { metrics.Registry.MustRegister(syncsTotal, runningQueues) }

// startCountingSyncs makes each series exist, so that its first increase shows as one.
func startCountingSyncs(controller string) {
	for _, kind := range []update.Kind{update.KindSuccess, update.KindNoop, update.KindIncomplete, update.KindRecoverable, update.KindFatal} {
		syncsTotal.WithLabelValues(controller, kind.String())
	}
	syncsTotal.WithLabelValues(controller, resultPanic)
}

// queueRegistry holds every queue of this process from its making to its shutdown. It is
// the collector of their Stats. It knows them by address, which is all that reflection
// can tell of the queue in one of controller-runtime's handlers.
type queueRegistry struct {
	mu        sync.Mutex
	byAddress map[uintptr]*requestQueue
}

func (r *queueRegistry) add(q *requestQueue) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byAddress[reflect.ValueOf(q).Pointer()] = q
}

func (r *queueRegistry) remove(q *requestQueue) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byAddress, reflect.ValueOf(q).Pointer())
}

// at returns nil if no running queue has that address.
func (r *queueRegistry) at(address uintptr) *requestQueue {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byAddress[address]
}

func (r *queueRegistry) Describe(out chan<- *prometheus.Desc) {
	out <- keysByState
	out <- loopingKeys
	out <- cacheTimeouts
}

func (r *queueRegistry) Collect(out chan<- prometheus.Metric) {
	for name, stats := range r.statsByName() {
		for state, keys := range map[string]int{"ready": stats.Ready, "held": stats.Held, "delayed": stats.Delayed, "syncing": stats.Syncing} {
			out <- prometheus.MustNewConstMetric(keysByState, prometheus.GaugeValue, float64(keys), name, state)
		}
		out <- prometheus.MustNewConstMetric(loopingKeys, prometheus.GaugeValue, float64(stats.Looping), name)
		out <- prometheus.MustNewConstMetric(cacheTimeouts, prometheus.CounterValue, float64(stats.CacheTimeouts), name)
	}
}

// statsByName adds up the controllers that share a name, as SkipNameValidation allows.
// Two series with the same labels would fail the whole scrape.
func (r *queueRegistry) statsByName() map[string]queue.Stats {
	r.mu.Lock()
	queues := slices.Collect(maps.Values(r.byAddress))
	r.mu.Unlock()

	sums := map[string]queue.Stats{}
	for _, q := range queues {
		sum, stats := sums[q.name], q.Stats()
		sum.Ready += stats.Ready
		sum.Held += stats.Held
		sum.Delayed += stats.Delayed
		sum.Syncing += stats.Syncing
		sum.Looping += stats.Looping
		sum.CacheTimeouts += stats.CacheTimeouts
		sums[q.name] = sum
	}
	return sums
}

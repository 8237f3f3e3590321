package crsync

import (
	"cmp"
	"math"
	"reflect"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/queue"
)

// stockRetryRate is the limit over all keys in client-go's default rate limiter.
const stockRetryRate = 10

// queueSettings is what a controller's options make of its queue.
type queueSettings struct {
	config   queue.Config
	limiter  workqueue.TypedRateLimiter[reconcile.Request] // limiter is nil unless the user has set one.
	requeues workqueue.TypedRateLimiter[reconcile.Request]
}

// queueSettings fills what the user has left unset with what controller-runtime
// would have done for a controller with these options.
func (c *Controller) queueSettings(own controller.Options) queueSettings {
	s := queueSettings{config: c.opts.Queue, limiter: own.RateLimiter, requeues: own.RateLimiter}
	usesPriorityQueue := c.stockUsesPriorityQueue(own)
	switch {
	case own.RateLimiter != nil:
	case usesPriorityQueue || math.IsInf(s.config.RetryRate, 1):
		s.requeues = queue.Backoff[reconcile.Request](5*time.Millisecond, 5*time.Minute)
	default:
		// Stock's limit over all keys also covers the calls that follow no failure.
		s.config.RetryRate = cmp.Or(s.config.RetryRate, stockRetryRate)
		s.requeues = workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]()
	}
	s.config.RetryRate = cmp.Or(s.config.RetryRate, math.Inf(1))
	s.config.DropTimers = s.config.DropTimers || usesPriorityQueue
	if s.config.MetricsProvider == nil {
		s.config.MetricsProvider = stockMetricsProvider()
	}
	if s.config.Clock == nil {
		s.config.Clock = clock.RealClock{}
	}
	return s
}

func (c *Controller) stockUsesPriorityQueue(own controller.Options) bool {
	for _, setting := range []*bool{own.UsePriorityQueue, c.manager.GetControllerOptions().UsePriorityQueue} {
		if setting != nil {
			return *setting
		}
	}
	// It became the default in v0.23, the release that added this field.
	_, isDefault := reflect.TypeFor[reconcile.Result]().FieldByName("Priority")
	return isDefault
}

// stockMetricsProvider returns the provider that feeds controller-runtime's
// registry. The global one may be another library's, and this one is in an internal
// package. It shows only in the options of a priority queue that has been made.
func stockMetricsProvider() workqueue.MetricsProvider {
	var opts *priorityqueue.Opts[reconcile.Request]
	priorityqueue.New("", func(o *priorityqueue.Opts[reconcile.Request]) { opts = o }).ShutDown()
	return opts.MetricProvider
}

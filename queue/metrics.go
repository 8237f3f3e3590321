package queue

import (
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
)

// newRetryCounter returns a function that counts one retry.
//
// The global metrics provider has no getter, and client-go's delaying queue is
// the only thing that asks it for the retries counter. So this builds one over
// a stub, ends its goroutine, and keeps its AddAfter, which then only counts.
func newRetryCounter(cfg Config) func() {
	if cfg.Name == "" {
		return func() {}
	}
	counter := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[struct{}]{
		Name: cfg.Name, MetricsProvider: cfg.MetricsProvider, Queue: discardingQueue{},
	})
	counter.ShutDown()
	return func() { counter.AddAfter(struct{}{}, 0) }
}

type discardingQueue struct {
	workqueue.TypedInterface[struct{}]
}

func (discardingQueue) Add(struct{})       {}
func (discardingQueue) ShutDown()          {}
func (discardingQueue) ShuttingDown() bool { return false }

// metricsClock is the clock that client-go's queue keeps its metrics by.
type metricsClock struct {
	clock.WithTicker
	epoch time.Time
	stop  <-chan struct{}
}

// Now reads only the monotonic clock, at half the cost: the metrics are all durations.
func (c metricsClock) Now() time.Time { return c.epoch.Add(c.Since(c.epoch)) }

// NewTicker returns a ticker whose channel closes when stop does.
//
// In client-go v0.34 the goroutine that updates a queue's metrics notices a
// shutdown only on its next tick, which on a fake clock may never come.
func (c metricsClock) NewTicker(period time.Duration) clock.Ticker {
	t := stoppableTicker{Ticker: c.WithTicker.NewTicker(period), ticks: make(chan time.Time, 1)}
	source := t.Ticker.C()
	go func() {
		defer close(t.ticks)
		for {
			select {
			case <-c.stop:
				return
			case tick := <-source:
				select {
				case t.ticks <- tick:
				default: // a ticker drops ticks for a slow reader
				}
			}
		}
	}()
	return t
}

type stoppableTicker struct {
	clock.Ticker
	ticks chan time.Time
}

func (t stoppableTicker) C() <-chan time.Time { return t.ticks }

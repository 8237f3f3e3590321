package queue

import (
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
)

// meter reports the standard workqueue metrics. A nil meter reports nothing.
//
// The global metrics provider has no getter, and only client-go's own queues can
// reach it. So a meter tells two such queues, which store nothing, what happens
// to each entry, and they keep the metrics. Queue.mu guards add and get.
type meter[K comparable] struct {
	keys    *workqueue.Typed[*entry[K]]
	next    *nextItem[*entry[K]]
	retries workqueue.TypedDelayingInterface[struct{}]
}

func newMeter[K comparable](cfg Config, c metricsClock) *meter[K] {
	if cfg.Name == "" {
		return nil
	}
	m := &meter[K]{next: &nextItem[*entry[K]]{}}
	m.keys = workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[*entry[K]]{
		Name: cfg.Name, MetricsProvider: cfg.MetricsProvider, Clock: c, Queue: m.next,
	})
	m.retries = workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[struct{}]{
		Name: cfg.Name, MetricsProvider: cfg.MetricsProvider, Queue: discardingQueue{},
	})
	// This ends its goroutine. Its AddAfter goes on counting, since it asks the
	// queue below whether it is shut down.
	m.retries.ShutDown()
	return m
}

func (m *meter[K]) add(e *entry[K]) {
	if m != nil {
		m.keys.Add(e)
	}
}

func (m *meter[K]) get(e *entry[K]) {
	if m != nil {
		m.next.item = e
		m.keys.Get()
	}
}

func (m *meter[K]) done(e *entry[K]) {
	if m != nil {
		m.keys.Done(e)
	}
}

func (m *meter[K]) retry() {
	if m != nil {
		m.retries.AddAfter(struct{}{}, 0)
	}
}

func (m *meter[K]) shutDown() {
	if m != nil {
		m.keys.ShutDown()
	}
}

// nextItem is a workqueue.Queue that is never empty, and pops what it is told to.
type nextItem[T comparable] struct{ item T }

func (*nextItem[T]) Touch(T)  {}
func (*nextItem[T]) Push(T)   {}
func (*nextItem[T]) Len() int { return 1 }
func (n *nextItem[T]) Pop() T { return n.item }

type discardingQueue struct {
	workqueue.TypedInterface[struct{}]
}

func (discardingQueue) Add(struct{})       {}
func (discardingQueue) ShutDown()          {}
func (discardingQueue) ShuttingDown() bool { return false }

// metricsClock is the clock that client-go's queue keeps its metrics by.
type metricsClock struct {
	clock.WithTicker
	stop <-chan struct{}
}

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

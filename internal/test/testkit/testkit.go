// Package testkit holds the fixtures that the tests and benchmarks share.
package testkit

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"
)

// AllowVirtualTime must be called from TestMain before an informer runs in a
// synctest bubble. It drops apimachinery's error throttle, which remembers the
// real time and so sleeps for decades of virtual time.
func AllowVirtualTime() { utilruntime.ErrorHandlers = utilruntime.ErrorHandlers[:1] }

// Must returns value, and panics on err.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Silent returns ctx with a logger that discards everything.
func Silent(ctx context.Context) context.Context { return klog.NewContext(ctx, klog.Logger{}) }

// Log is a logger whose entries a test can read.
type Log struct{ klog.Logger }

// NewLog returns a Log that keeps entries up to the given verbosity.
func NewLog(verbosity int) Log {
	return Log{ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(verbosity)))}
}

// In returns ctx with l as its logger.
func (l Log) In(ctx context.Context) context.Context { return klog.NewContext(ctx, l.Logger) }

func (l Log) buffer() ktesting.Buffer { return l.GetSink().(ktesting.Underlier).GetBuffer() }

// String returns all that was logged.
func (l Log) String() string { return l.buffer().String() }

// Entries returns all that was logged.
func (l Log) Entries() ktesting.Log { return l.buffer().Data() }

// Errors returns the entries that were logged as errors.
func (l Log) Errors() ktesting.Log {
	return slices.DeleteFunc(l.Entries(), func(e ktesting.LogEntry) bool { return e.Type != ktesting.LogError })
}

// Heap returns the bytes of live heap.
func Heap() int64 {
	runtime.GC()
	runtime.GC() // the first only moves the contents of each sync.Pool aside
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Rate counts events by the second in which they happen.
type Rate struct {
	start time.Time

	mu        sync.Mutex
	perSecond []int
}

// NewRate returns a Rate whose first second begins now.
func NewRate() *Rate { return &Rate{start: time.Now()} }

// Count adds an event that happens after delay.
func (r *Rate) Count(delay time.Duration) {
	second := int((time.Since(r.start) + delay) / time.Second)
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.perSecond) <= second {
		r.perSecond = append(r.perSecond, 0)
	}
	r.perSecond[second]++
}

// PerSecond returns the count of each second, up to the last event.
func (r *Rate) PerSecond() []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.perSecond)
}

// Peak returns the count of the busiest second.
func (r *Rate) Peak() int { return slices.Max(append(r.PerSecond(), 0)) }

// Total returns the number of events.
func (r *Rate) Total() (total int) {
	for _, n := range r.PerSecond() {
		total += n
	}
	return total
}

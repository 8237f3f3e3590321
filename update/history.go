package update

import (
	"container/list"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/ctrlsync/ctrlsync/internal/shrinkmap"
)

const (
	// A key that is this late for its retry will not come back: its object was
	// deleted unseen, or the queue was replaced.
	abandonedAfter = 24 * time.Hour

	// A Fatal has no retry to be late for, and stands until someone edits the object.
	// If it names that object, the object existed, and its deletion will cause a sync.
	fatalKeptFor = 7 * 24 * time.Hour

	sweepInterval = time.Hour
)

// Failure describes a key whose latest sync failed.
type Failure[K comparable] struct {
	Key K
	// Kind, Reason and Message are those of the latest sync. Message is cut to
	// 1,024 bytes.
	Kind            Kind
	Reason, Message string
	// Attempts counts the failed syncs in a row, and Since is when the first ended.
	Attempts int
	Since    time.Time
}

// Failing returns the keys whose latest sync failed, the longest failing
// first. A key is removed from the list when a sync succeeds, or when it has not
// been synced for 24 hours past its next retry. A Fatal that names its object
// with [Status.For] stays for a week without a sync. The Policy remembers no
// other keys.
func (p *Policy[K]) Failing() []Failure[K] { return p.history.list() }

// history holds the failureRun of each failing key. It has no goroutine, so its
// calls sweep out the runs that have expired. mu guards the runs too.
type history[K comparable] struct {
	clock clock.PassiveClock

	mu      sync.Mutex
	runs    list.List // of *keyedRun[K], the oldest first
	byKey   shrinkmap.Map[K, *list.Element]
	sweptAt time.Time
}

type keyedRun[K comparable] struct {
	key K
	failureRun
}

func (h *history[K]) add(key K, a attempt, opts *Options) decision {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.clock.Now()
	h.sweepIfDue(now)

	e := h.byKey.Get(key)
	if e == nil || h.runOf(e).expired(now) {
		h.remove(key)
		e = h.runs.PushBack(&keyedRun[K]{key, failureRun{since: now, editedAt: now}})
		h.byKey.Set(key, e)
	}
	return h.runOf(e).add(a, now, opts)
}

func (h *history[K]) forget(key K) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.remove(key)
	h.sweepIfDue(h.clock.Now())
}

func (h *history[K]) list() (failures []Failure[K]) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sweep(h.clock.Now())

	failures = slices.Grow(failures, h.runs.Len())
	for e := h.runs.Front(); e != nil; e = e.Next() {
		r := h.runOf(e)
		failures = append(failures, Failure[K]{
			Key: r.key, Kind: r.latest.kind, Reason: r.latest.reason, Message: r.latest.message,
			Attempts: r.attempts, Since: r.since,
		})
	}
	return failures
}

func (*history[K]) runOf(e *list.Element) *keyedRun[K] { return e.Value.(*keyedRun[K]) }

func (h *history[K]) remove(key K) {
	if e := h.byKey.Get(key); e != nil {
		h.runs.Remove(e)
		h.byKey.Delete(key)
	}
}

func (h *history[K]) sweepIfDue(now time.Time) {
	if now.Sub(h.sweptAt) >= sweepInterval {
		h.sweep(now)
	}
}

func (h *history[K]) sweep(now time.Time) {
	h.sweptAt = now
	for key, e := range h.byKey.All() {
		if h.runOf(e).expired(now) {
			h.remove(key)
		}
	}
}

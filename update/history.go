package update

import (
	"cmp"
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

// history holds the streak of each failing key. It has no goroutine, so calls
// sweep out the abandoned keys. mu also guards the streaks themselves.
type history[K comparable] struct {
	clock clock.PassiveClock

	mu           sync.Mutex
	streaks      shrinkmap.Map[K, *streak]
	streaksBegun uint64
	sweptAt      time.Time
}

func (h *history[K]) add(key K, a attempt, opts *Options) decision {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.clock.Now()
	h.sweepIfDue(now)

	s := h.streaks.Get(key)
	if s == nil || s.abandoned(now) {
		h.streaksBegun++
		s = &streak{since: now, order: h.streaksBegun, editedAt: now}
		h.streaks.Set(key, s)
	}
	return s.add(a, now, opts)
}

func (h *history[K]) forget(key K) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.streaks.Delete(key)
	h.sweepIfDue(h.clock.Now())
}

func (h *history[K]) sweepIfDue(now time.Time) {
	if now.Sub(h.sweptAt) >= sweepInterval {
		h.sweep(now)
	}
}

func (h *history[K]) sweep(now time.Time) {
	h.sweptAt = now
	for key, s := range h.streaks.All() {
		if s.abandoned(now) {
			h.streaks.Delete(key)
		}
	}
}

// list sorts outside the lock, which every sync needs.
func (h *history[K]) list() []Failure[K] {
	unsorted := h.snapshot()
	slices.SortFunc(unsorted, func(a, b orderedFailure[K]) int { return cmp.Compare(a.order, b.order) })

	failures := slices.Grow([]Failure[K](nil), len(unsorted))
	for _, f := range unsorted {
		failures = append(failures, f.Failure)
	}
	return failures
}

type orderedFailure[K comparable] struct {
	Failure[K]
	order uint64
}

func (h *history[K]) snapshot() []orderedFailure[K] {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sweep(h.clock.Now())

	failures := make([]orderedFailure[K], 0, h.streaks.Len())
	for key, s := range h.streaks.All() {
		failures = append(failures, orderedFailure[K]{order: s.order, Failure: Failure[K]{
			Key: key, Kind: s.latest.kind, Reason: s.latest.reason, Message: s.latest.message,
			Attempts: s.attempts, Since: s.since,
		}})
	}
	return failures
}

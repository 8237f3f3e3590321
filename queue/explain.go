package queue

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ctrlsync/ctrlsync/queue/internal/record"
)

// mostCountedKeys bounds the walk that finds a key's place in its lane.
const mostCountedKeys = 10_000

// Stats counts a queue's keys by their state.
type Stats struct {
	// Ready keys wait for a worker, Held ones for a cache to show their writes, and
	// Delayed ones for a time or for the retry budget. Syncing ones are with a worker.
	Ready, Held, Delayed, Syncing int
	// Looping counts the keys that are in a loop, whatever their state; see [Config.Logger].
	Looping int
	// CacheTimeouts counts how often a key has waited for all of [Config.CacheTimeout].
	CacheTimeouts uint64
}

// Stats returns the present counts. It is cheap enough for each scrape of metrics.
func (q *Queue[K]) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	return Stats{
		Ready: q.inState[ready], Held: q.inState[held], Delayed: q.inState[delayed], Syncing: q.inState[syncing],
		Looping: len(q.record.Looping(q.clock.Elapsed())), CacheTimeouts: q.cacheTimeouts.Load(),
	}
}

// Explain says what key is waiting for, and what woke it for its last syncs. The text is
// for people, and may change.
//
// The queue always keeps a record of its latest syncs, in 1 MiB at most. That has kinds,
// names and the paths of fields, but no value from an object. It has the first 200 bytes
// of each result's message, which is as sensitive as the log. Causes come from an
// [Enqueuer], results from update.Policy, and writes from [Queue.Track]. The record never
// changes when or whether a key runs.
func (q *Queue[K]) Explain(key K) string {
	return q.explain(keyText(key), func() *entry[K] { return q.entries.Get(key) })
}

// explain calls find under the lock. That returns nil for a key with no entry.
func (q *Queue[K]) explain(name string, find func() *entry[K]) string {
	q.mu.Lock()
	e := cmp.Or(find(), &entry[K]{})
	state := q.describe(e)
	lines := q.record.Describe(name, e.wantedFor, e.sync, q.clock.Elapsed())
	q.mu.Unlock()
	return name + ": " + state() + "\n" + strings.Join(lines, "\n") + "\n"
}

// describe needs q.mu. The function that it returns must be called without that lock,
// because it may ask an informer how far it has come.
func (q *Queue[K]) describe(e *entry[K]) func() string {
	now := q.clock.Elapsed()
	lasted := record.Rounded(now - e.since)
	switch e.state {
	case syncing:
		return fixed(fmt.Sprint("syncing for ", lasted))
	case ready:
		return fixed(fmt.Sprintf("ready for %v, %s", lasted, q.describePlace(e)))
	case held:
		return describeHold(e, lasted, now)
	case delayed:
		if e.failures != nil && e.failures.inDue != nil {
			return fixed(fmt.Sprintf("delayed for %v; its retry is due, and waits for the retry budget with %d others", lasted, q.budget.dueByWait.Len()-1))
		}
		next := e.nextTimer()
		return fixed(fmt.Sprintf("delayed for %v, and for %v more, by %s", lasted, record.Rounded(next.due-now), describeTimer(next)))
	case idle, keyStates:
	}
	return fixed("idle")
}

func fixed(text string) func() string { return func() string { return text } }

func describeTimer[K comparable](t *timer[K]) string {
	switch {
	case t.purpose == spreadTimer:
		return "a spread over the window"
	case t.purpose == paceTimer:
		return "a pace, since it is woken so often"
	case t.reason == record.ByRetry:
		return "the backoff of a retry"
	}
	return "its own request"
}

func (q *Queue[K]) describePlace(e *entry[K]) string {
	ahead := 0
	for other := e.inGroup.Prev(); other != nil && ahead < mostCountedKeys; other = other.Prev() {
		ahead++
	}
	text := fmt.Sprintf("behind %d others", ahead)
	if ahead == mostCountedKeys {
		text = fmt.Sprintf("behind at least %d others", ahead)
	}
	if q.lanes.groupOf != nil {
		text += " of its group"
	}
	if e.nextLane == urgent {
		text += " in the urgent lane"
	} else {
		text += fmt.Sprintf(" in the background lane, while %d are urgent", q.lanes.byLane[urgent].keys)
	}
	if q.paused {
		text += "; the queue is paused"
	}
	return text
}

func describeHold[K comparable](e *entry[K], lasted, now time.Duration) func() string {
	if t := e.timers[openWriteTimer]; t != nil && len(e.holds) == 0 {
		return fixed(fmt.Sprintf("held for %v, and for %v more, after a write whose outcome is not known", lasted, record.Rounded(t.due-now)))
	}
	w, others := slices.MinFunc(e.holds.UnsortedList(), func(a, b *pendingWrite[K]) int { return cmp.Compare(a.deadline, b.deadline) }), len(e.holds)-1
	if w.tracker == nil {
		return fixed("held, since the queue has shut down")
	}
	return func() string {
		text := fmt.Sprintf("held for %v, until %s", lasted, w.tracker.describe(w))
		if others > 0 {
			text += fmt.Sprintf(", and for %d more writes", others)
		}
		return text
	}
}

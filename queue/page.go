package queue

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/queue/internal/record"
)

const (
	overviewRows    = 10
	scanBatch       = 1000 // scanBatch is how many keys are looked at before the workers get the lock.
	mostLoggedKeys  = 1000
	waitingLogEvery = 10 * time.Second
)

// Handler serves plain text: an overview of the queue or, with ?key=namespace/name, that
// key's [Queue.Explain]. A key is written as fmt.Sprint prints it or, if it holds a pointer,
// as its type and a number. The page shows names and checks no permission, so mount it where
// only those who may read the log can reach it.
func (q *Queue[K]) Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		var page string
		if name := record.Key(strings.TrimSpace(r.URL.Query().Get("key"))); name != "" {
			page = q.explainByName(name)
		} else {
			page = q.overview()
		}
		_, _ = io.WriteString(w, page) // It fails only if the reader has gone.
	})
}

func (q *Queue[K]) explainByName(name string) string {
	var found *entry[K]
	q.scan(func(e *entry[K]) {
		if found == nil && keyText(e.key) == name {
			found = e
		}
	})
	return q.explain(name, func() *entry[K] {
		if found == nil {
			return nil
		}
		return q.entries.Get(found.key)
	})
}

// scan calls visit under the lock for each entry, but lets go of the lock now and then,
// so that a million keys stall no worker. What it sees is therefore no snapshot.
func (q *Queue[K]) scan(visit func(*entry[K])) {
	q.mu.Lock()
	defer q.mu.Unlock()
	visited := 0
	for _, e := range q.entries.All() {
		visit(e)
		if visited++; visited%scanBatch == 0 {
			q.mu.Unlock()
			runtime.Gosched()
			q.mu.Lock()
		}
	}
}

func (q *Queue[K]) overview() string {
	var running, waiting, failing longest[K]
	q.scan(func(e *entry[K]) {
		next := e.nextTimer()
		switch {
		case e.state == syncing:
			running.add(e)
		case e.state == idle, e.state == delayed && next != nil && next.reason == record.ByOwnRequest:
			// A key that polls each hour is not kept waiting.
		default:
			waiting.add(e)
		}
		if e.failures != nil || e.timers[failureTimer] != nil || next != nil && next.reason == record.ByRetry {
			failing.add(e)
		}
	})

	var page strings.Builder
	stats := q.Stats()
	fmt.Fprintf(&page, "%d ready, %d held, %d delayed, %d syncing; %d looping, %d cache timeouts\n",
		stats.Ready, stats.Held, stats.Delayed, stats.Syncing, stats.Looping, stats.CacheTimeouts)
	q.mu.Lock()
	now, paused := q.clock.Elapsed(), q.paused
	recent, looping := q.record.Recent(now), q.record.Looping(now)
	q.mu.Unlock()
	if paused {
		page.WriteString("The queue is paused.\n")
	}
	slices.Sort(looping)
	writeSection(&page, "Looping", len(looping), looping)
	writeSection(&page, "Syncing", running.total, q.rows(running.entries, q.describe))
	writeSection(&page, "Longest waits", waiting.total, q.rows(waiting.entries, q.describe))
	writeSection(&page, "Failing", failing.total, q.rows(failing.entries, func(e *entry[K]) func() string {
		return fixed(cmp.Or(q.record.LastOutcome(keyText(e.key)), "its last sync is no longer on record"))
	}))
	period := fmt.Sprintf("the last %d syncs, in the past %v", recent.Syncs, record.Rounded(recent.Over))
	writeSection(&page, "Keys of "+period, len(recent.Keys), shareRows(recent.Keys))
	writeSection(&page, "Causes of "+period, len(recent.Causes), shareRows(recent.Causes))
	page.WriteString("\nAdd ?key=namespace/name for one key.\n")
	return page.String()
}

// longest keeps the few entries that have been in their state for longest.
type longest[K comparable] struct {
	entries []*entry[K]
	total   int
}

func (l *longest[K]) add(e *entry[K]) {
	l.total++
	if i := slices.IndexFunc(l.entries, func(other *entry[K]) bool { return e.since < other.since }); i >= 0 {
		l.entries = slices.Insert(l.entries[:min(len(l.entries), overviewRows-1)], i, e)
	} else if len(l.entries) < overviewRows {
		l.entries = append(l.entries, e)
	}
}

func (q *Queue[K]) rows(entries []*entry[K], describe func(*entry[K]) func() string) (rows []string) {
	for _, e := range entries {
		q.mu.Lock()
		text := describe(e)
		q.mu.Unlock()
		rows = append(rows, keyText(e.key)+": "+text())
	}
	return rows
}

func shareRows(shares []record.Share) (rows []string) {
	for _, s := range shares {
		rows = append(rows, fmt.Sprintf("%3d  %s", s.Syncs, s.Name))
	}
	return rows
}

func writeSection(page *strings.Builder, title string, total int, rows []string) {
	if total == 0 {
		return
	}
	rows = rows[:min(len(rows), overviewRows)]
	fmt.Fprintf(page, "\n%s\n  %s\n", title, strings.Join(rows, "\n  "))
	if total > len(rows) {
		fmt.Fprintf(page, "  and %d more\n", total-len(rows))
	}
}

// logWaiting runs from the first Get at V(5) until the shutdown.
func (q *Queue[K]) logWaiting(logger klog.Logger) {
	for next := q.clock.In(waitingLogEvery); !q.ShuttingDown(); q.clock.SleepUntil(next, nil, q.stop) {
		if q.clock.Elapsed() < next {
			continue
		}
		next = q.clock.In(waitingLogEvery)
		var waiting []*entry[K]
		q.scan(func(e *entry[K]) {
			if e.state != idle && e.state != syncing && len(waiting) < mostLoggedKeys {
				waiting = append(waiting, e)
			}
		})
		if len(waiting) > 0 && logger.Enabled() {
			logger.Info("Keys are waiting", "keys", q.rows(waiting, q.describe), "counts", q.Stats())
		}
	}
}

// Package record remembers a queue's latest syncs, to explain them and to notice loops.
// It keeps kinds, names and the paths of fields, but no value from an object and no
// reference to one. Nothing here locks, and nothing decides when a key runs.
package record

import (
	"container/list"
	"slices"
	"time"
)

const (
	// budget is for the sizes that the size methods estimate. It leaves room below 1 MiB
	// for the map, and for what the allocator rounds up.
	budget = 768 << 10

	syncsPerKey   = 5
	eventsPerSync = 6
	writesPerSync = 6
	recentSyncs   = 500
)

// Record drops the key that was touched longest ago when it is full. Each key has only a
// few syncs, so a busy key takes no room from the others. The zero value is empty.
type Record struct {
	byKey  map[string]*history
	byAge  list.List // byAge holds each *history, the last touched at the back.
	recent []recentSync
	oldest int // oldest is where the next sync goes once recent is full.
	size   int

	loopLines lineLimit
}

// history is what the record knows of one key.
type history struct {
	key   string
	inAge *list.Element
	size  int

	// These are the causes since the last sync began.
	pendingWake Wake
	pending     events

	syncs []*Sync // syncs has the latest first.
	loops loopDetector
}

// events is the events that woke one sync.
type events struct {
	list []Event
	more bool // more says that there were too many to keep.
}

// Sync is one sync, or a run of syncs that differ only in their times and messages.
type Sync struct {
	key             string
	wake            Wake
	events          events
	writes          []write
	moreWrites      bool
	changedAnything bool
	rewrote         []uint64 // rewrote has the id of each object that it changed, until it ends.
	result, message string
	began, ended    time.Duration
	repeats         int
}

type write struct {
	Object
	effect string // effect is empty until an event has shown what the write did.
}

const (
	effectNone    = "no change"
	effectCreated = "created"
	effectDeleted = "deleted"
)

// recentSync is one of the latest syncs of the whole queue.
type recentSync struct {
	key, cause string
	ended      time.Duration
}

// NoteCause keeps a reason for the next sync of key, and e if that is ByEvent.
func (r *Record) NoteCause(key string, reason Wake, e Event) {
	h := r.historyOf(key)
	defer r.touched(h)
	if h.pendingWake |= reason; reason != ByEvent {
		return
	}
	h.attribute(&e)
	i := slices.IndexFunc(h.pending.list, func(other Event) bool { return e.repeats(other) && e.manager == other.manager })
	switch {
	case i >= 0:
		h.pending.list[i] = e
	case len(h.pending.list) < eventsPerSync:
		h.pending.list = append(h.pending.list, e)
	default:
		h.pending.more = true
	}
}

// Begin returns the Sync to pass to the methods below. The caller keeps it until
// [Record.End], so that a long sync is not lost if its key is dropped meanwhile.
func (r *Record) Begin(key string, wake Wake, now time.Duration) *Sync {
	s := &Sync{key: key, wake: wake, began: now}
	if h := r.byKey[key]; h != nil {
		s.wake, s.events = wake|h.pendingWake, h.pending
		h.pendingWake, h.pending = 0, events{}
		r.touched(h)
	}
	return s
}

// NoteWrite is given the object that the server answered with, or that was deleted.
func (r *Record) NoteWrite(s *Sync, obj Object, deleted bool) {
	if slices.ContainsFunc(s.writes, func(w write) bool {
		return w.id == obj.id && w.version == obj.version && (w.effect == effectDeleted) == deleted
	}) {
		return // It has been reported for another cache of the same kind.
	}
	h := r.historyOf(s.key)
	defer r.touched(h)
	w := write{Object: obj}
	if deleted {
		w.effect = effectDeleted
		h.loops.noteDeletion(s, obj)
	} else if !h.loops.noteWrite(s, obj) {
		w.effect = effectNone
	}
	s.changedAnything = s.changedAnything || w.effect != effectNone
	if len(s.writes) < writesPerSync {
		s.writes = append(s.writes, w)
		return
	}
	// Among many writes, those that changed something are the ones to see.
	s.moreWrites = true
	if i := slices.IndexFunc(s.writes, func(w write) bool { return w.effect == effectNone }); i >= 0 && w.effect != effectNone {
		s.writes[i] = w
	}
}

// NoteResult says how the sync ended.
func (s *Sync) NoteResult(kind, message string) {
	s.result, s.message = Text(kind, maxPath), Text(message, maxMessage)
}

// End returns a Loop if it is time to log one for the sync's key.
func (r *Record) End(s *Sync, now time.Duration) *Loop {
	h := r.historyOf(s.key)
	defer r.touched(h)
	s.ended = now
	if len(h.syncs) > 0 && s.isRepeatOf(h.syncs[0]) {
		s.repeats = h.syncs[0].repeats + 1
		h.syncs[0] = s
	} else {
		h.syncs = slices.Insert(h.syncs[:min(len(h.syncs), syncsPerKey-1)], 0, s)
	}
	// A cache often shows a write before the reply to it has come.
	for i := range h.pending.list {
		h.attribute(&h.pending.list[i])
	}
	r.addRecent(recentSync{key: s.key, cause: s.summary(), ended: now})
	return h.loops.noteSync(s, h.pending.list, &r.loopLines)
}

// Looping returns the keys that are in a loop.
func (r *Record) Looping(now time.Duration) (keys []string) {
	for key, h := range r.byKey {
		if h.loops.loopingUntil > now {
			keys = append(keys, key)
		}
	}
	return keys
}

// attribute finds out whether e shows one of the key's own writes, by its version.
func (h *history) attribute(e *Event) {
	if e.own = h.loops.noteEvent(*e); !e.own || e.action == Deleted {
		return
	}
	for _, s := range h.syncs {
		for i, w := range s.writes {
			if w.id == e.id && w.version == e.version && w.effect == "" {
				s.writes[i].effect = e.effect()
			}
		}
	}
}

func (s *Sync) isRepeatOf(last *Sync) bool {
	return s.wake == last.wake && s.result == last.result && s.changedAnything == last.changedAnything &&
		slices.EqualFunc(s.events.list, last.events.list, Event.repeats) &&
		slices.EqualFunc(s.writes, last.writes, func(a, b write) bool { return a.id == b.id })
}

func (r *Record) addRecent(s recentSync) {
	r.size += s.size()
	if len(r.recent) < recentSyncs {
		r.recent = append(r.recent, s)
		return
	}
	r.size -= r.recent[r.oldest].size()
	r.recent[r.oldest] = s
	r.oldest = (r.oldest + 1) % recentSyncs
}

func (r *Record) historyOf(key string) *history {
	h := r.byKey[key]
	if h == nil {
		if r.byKey == nil {
			r.byKey = map[string]*history{}
		}
		h = &history{key: key}
		h.inAge = r.byAge.PushBack(h)
		r.byKey[key] = h
	}
	return h
}

// touched must follow each change to h.
func (r *Record) touched(h *history) {
	r.byAge.MoveToBack(h.inAge)
	size := h.currentSize()
	r.size, h.size = r.size+size-h.size, size
	for r.size > budget && r.byAge.Len() > 0 {
		dropped := r.byAge.Remove(r.byAge.Front()).(*history)
		delete(r.byKey, dropped.key)
		r.size -= dropped.size
	}
}

package record

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const (
	rewritesPerMinute   = 30
	emptySyncsPerMinute = 60

	// A loop never reaches those counts if a pace slows it, or many keys in the same loop
	// share the workers. It is logged after slowRewrites over slowFor, with no gap longer
	// than slowGap.
	slowFor      = 5 * time.Minute
	slowRewrites = 5
	slowGap      = 10 * time.Minute

	repeatLineAfter = time.Hour
	linesPerMinute  = 10

	writtenPerKey = 64
)

// Loop is a key that keeps itself busy.
type Loop struct {
	Key, Object string
	// Fields are those that the key's syncs keep rewriting, and that keep waking it.
	// There are none if its writes change nothing, or the object is Recreated.
	Fields []string
	// Recreated says that the key's syncs keep creating an object and deleting it.
	Recreated bool
	// Rival is another manager who writes those fields, if one is known.
	Rival string
	// WokenBy says what woke the latest sync.
	WokenBy string
}

// loopDetector watches the syncs of one key.
//
// A busy key is not a looping one. During a rollout a healthy controller writes its status
// many times a minute, and each of those writes wakes it. So a sync counts only if it
// rewrote an object whose change woke it, and no news from elsewhere explains that.
type loopDetector struct {
	written      []writtenObject
	emptySyncs   minuteCount
	recreations  minuteCount
	loopingUntil time.Duration
	quietUntil   time.Duration // No line is logged before quietUntil.
	lastWake     Wake          // lastWake is what woke the latest sync that ended.
}

// writtenObject is an object that the key's syncs write.
type writtenObject struct {
	id                       uint64
	version, previousVersion string        // These are from its last two writes that changed it.
	changedAt                time.Duration // changedAt is the beginning of the sync that last did.
	fields                   []string      // fields are those that such a write changed.
	manager, rival           string
	deleted                  bool

	selfWoken bool // selfWoken says that the last rewrite answered the key's own write.
	rewrites  minuteCount
	paced     slowCount // paced counts the rewrites that waited for a pace.
	unbroken  slowCount // unbroken counts those that answered the key's own write, since the last news.
}

func (d *loopDetector) find(id uint64) *writtenObject {
	if i := slices.IndexFunc(d.written, func(w writtenObject) bool { return w.id == id }); i >= 0 {
		return &d.written[i]
	}
	return nil
}

func (d *loopDetector) findOrAdd(id uint64) *writtenObject {
	if w := d.find(id); w != nil {
		return w
	}
	if len(d.written) == writtenPerKey {
		stalest := slices.MinFunc(d.written, func(a, b writtenObject) int { return cmp.Compare(a.changedAt, b.changedAt) })
		d.written = slices.DeleteFunc(d.written, func(w writtenObject) bool { return w.id == stalest.id })
	}
	d.written = append(d.written, writtenObject{id: id})
	return &d.written[len(d.written)-1]
}

func (d *loopDetector) noteDeletion(s *Sync, obj Object) {
	w := d.findOrAdd(obj.id)
	w.deleted, w.changedAt = true, s.began
}

func (d *loopDetector) hasDeleted(id uint64) bool {
	w := d.find(id)
	return w != nil && w.deleted
}

// noteWrite reports whether the write may have changed its object. It did not if the
// reply has a version that the key had met before the sync began.
func (d *loopDetector) noteWrite(s *Sync, obj Object) (changed bool) {
	w := d.findOrAdd(obj.id)
	wokeIt := slices.ContainsFunc(s.events.list, func(e Event) bool { return e.id == obj.id && e.version == obj.version })
	if obj.version != "" && (obj.version == w.version || wokeIt) {
		w.version = obj.version
		return false
	}
	w.version, w.previousVersion, w.changedAt = obj.version, w.version, s.began
	s.rewrote = append(s.rewrote, obj.id)
	return true
}

// noteEvent reports whether e shows one of the key's own writes.
func (d *loopDetector) noteEvent(e Event) (own bool) {
	if e.action == Deleted || slices.Contains(e.fields, DeletionBegun) {
		return d.hasDeleted(e.id)
	}
	w := d.find(e.id)
	if w == nil || e.version == "" || e.version != w.version && e.version != w.previousVersion {
		return false
	}
	if fields := e.writableFields(); len(fields) > 0 {
		w.fields, w.manager = fields, e.manager
		return true
	}
	return e.action == Created
}

// writableFields leaves out the status of a related object. That is another controller's,
// though on a lagging cache a write that changed nothing comes back with its version.
func (e Event) writableFields() []string {
	if e.Primary {
		return e.fields
	}
	return slices.DeleteFunc(slices.Clone(e.fields), func(path string) bool {
		return path == "status" || strings.HasPrefix(path, "status.") || e.mayBeStatus
	})
}

const (
	// InvisibleChange is the path that stands for an update in which the cache shows no change.
	InvisibleChange = "metadata.resourceVersion"
	// DeletionBegun is the path that stands for the beginning of a deletion.
	DeletionBegun = "metadata.deletionTimestamp"
)

// loopFields returns the fields of e that the key's own syncs write.
func (d *loopDetector) loopFields(e Event) (fields []string) {
	if w := d.find(e.id); w != nil {
		for _, path := range e.fields {
			if slices.Contains(w.fields, path) {
				fields = append(fields, path)
			}
		}
	}
	return fields
}

func (d *loopDetector) noteSync(s *Sync, meanwhile []Event, lines *lineLimit) *Loop {
	loop := cmp.Or(d.recreateLoop(s), d.rewriteLoop(s, meanwhile), d.emptyLoop(s))
	s.rewrote, d.lastWake = nil, s.wake
	if loop == nil {
		return nil
	}
	d.loopingUntil = s.ended + time.Minute
	if s.wake&ByPace != 0 {
		d.loopingUntil = s.ended + slowGap
	}
	if s.ended < d.quietUntil || !lines.allow(s.ended) {
		return nil
	}
	d.quietUntil = s.ended + repeatLineAfter
	loop.Key, loop.WokenBy = s.key, s.WokenBy()
	return loop
}

// recreateLoop counts the syncs that only the key's own writes woke, among them the creation
// of an object that it has deleted again. That object had no time to do anything.
func (d *loopDetector) recreateLoop(s *Sync) *Loop {
	i := slices.IndexFunc(s.events.list, func(e Event) bool { return e.action == Created && d.hasDeleted(e.id) })
	news := s.events.more || slices.ContainsFunc(s.events.list, func(e Event) bool { return !e.own })
	if i < 0 || news || !s.changedAnything || d.recreations.add(s.ended) < rewritesPerMinute {
		return nil
	}
	return &Loop{Object: s.events.list[i].String(), Recreated: true}
}

// rewriteLoop is also given the events that came during the sync, which may have read
// their news from the cache.
func (d *loopDetector) rewriteLoop(s *Sync, meanwhile []Event) (loop *Loop) {
	if s.events.more || slices.ContainsFunc(slices.Concat(s.events.list, meanwhile), func(e Event) bool { return d.isNews(s, e) }) {
		for i := range d.written {
			d.written[i].unbroken = slowCount{}
		}
		return nil
	}
	for i, e := range s.events.list {
		fields, w := d.loopFields(e), d.find(e.id)
		if len(fields) == 0 {
			continue
		}
		if !e.own && e.manager != "" && e.manager != w.manager {
			w.rival = e.manager
		}
		countedLater := slices.ContainsFunc(s.events.list[i+1:], func(later Event) bool { return later.id == e.id && len(d.loopFields(later)) > 0 })
		switch {
		case countedLater:
		case slices.Contains(s.rewrote, e.id):
			if w.selfWoken = e.own; w.countRewrite(s) && loop == nil {
				loop = &Loop{Object: e.String(), Fields: fields, Rival: w.rival}
			}
		case w.selfWoken:
			// It stops by itself, as one does that polls and stamps the time. In a fight a key
			// also leaves its own write alone, but there the rival's wakes it again.
			w.rewrites, w.paced, w.unbroken = minuteCount{}, slowCount{}, slowCount{}
		}
	}
	return loop
}

// isNews reports whether e is a change that the key did not bring about, or a deletion,
// which is progress. The status with which a child answers being rewritten is no news.
func (d *loopDetector) isNews(s *Sync, e Event) bool {
	if e.own && !d.hasDeleted(e.id) || len(d.loopFields(e)) > 0 {
		return false
	}
	return e.action != Updated || len(e.writableFields()) > 0 ||
		!slices.ContainsFunc(s.events.list, func(other Event) bool { return other.id == e.id && len(d.loopFields(other)) > 0 })
}

// countRewrite reports whether the object has now been rewritten often enough for a loop.
func (w *writtenObject) countRewrite(s *Sync) bool {
	if s.wake&ByPace != 0 {
		w.paced.add(s.ended)
	}
	if w.selfWoken && s.wake&(ByOwnRequest|ByRetry) == 0 {
		w.unbroken.add(s.ended)
	}
	return w.rewrites.add(s.ended) >= rewritesPerMinute || w.paced.isLoop(s.ended) || w.unbroken.isLoop(s.ended)
}

// emptyLoop passes over the syncs that events woke: a write that changes nothing causes
// no event, so those have another reason. A bare Add just after such a sync is taken for
// an event too, because a sync can begin between a handler's NoteCause and its Add.
func (d *loopDetector) emptyLoop(s *Sync) *Loop {
	byEvent := s.wake&ByEvent != 0 || s.wake == ByAdd && d.lastWake&ByEvent != 0
	if len(s.writes) == 0 || s.changedAnything || byEvent || d.emptySyncs.add(s.ended) <= emptySyncsPerMinute {
		return nil
	}
	return &Loop{Object: s.writes[0].String()}
}

// minuteCount counts from one again a minute after it began.
type minuteCount struct {
	began time.Duration
	n     int
}

func (c *minuteCount) add(now time.Duration) int {
	if c.n == 0 || now-c.began > time.Minute {
		c.began, c.n = now, 0
	}
	c.n++
	return c.n
}

// slowCount counts from one again after a gap of more than slowGap.
type slowCount struct {
	first, last time.Duration
	n           int
}

func (c *slowCount) add(now time.Duration) {
	if c.n == 0 || now-c.last > slowGap {
		c.first, c.n = now, 0
	}
	c.n, c.last = c.n+1, now
}

func (c *slowCount) isLoop(now time.Duration) bool {
	return c.n >= slowRewrites && now-c.first >= slowFor && now-c.last <= slowGap
}

// lineLimit allows linesPerMinute in any minute. A token bucket would allow twice that.
type lineLimit struct {
	free [linesPerMinute]time.Duration // Each is when one line may next be written.
}

func (l *lineLimit) allow(now time.Duration) bool {
	i := slices.IndexFunc(l.free[:], func(free time.Duration) bool { return free <= now })
	if i >= 0 {
		l.free[i] = now + time.Minute
	}
	return i >= 0
}

package fakeserver

import (
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/endstate"
)

const (
	keptEntries       = 2000 // at least; a timeline holds up to twice as many
	entriesOfAFailure = 20   // what a failing test is shown
)

// timeline keeps a server's latest writes and faults. It leaves out reads, and
// Events and Leases. The server's lock guards it.
type timeline struct {
	began   time.Time
	entries []entry
}

// entry is a write, or else a note. Its text is made only if it is shown.
type entry struct {
	exchange
	repeats int // of a write that stored nothing

	note  string
	topic string // of the notes on one topic between two writes, only the last is kept
}

// keepTimeline starts the timeline, and logs its end if the test fails.
func (s *Server) keepTimeline() {
	s.timeline.began = time.Now()
	s.observe(observer{request: s.timeline.addRequest, fault: s.timeline.addFault})
	s.t.Cleanup(func() {
		if !s.t.Failed() || s.run != nil {
			return
		}
		if tl := s.copyTimeline(); len(tl.entries) > 0 {
			s.t.Logf("fakeserver: the last writes and faults:\n%s", strings.Join(tl.lines(lastOf(tl.entries, entriesOfAFailure), ""), "\n"))
		}
	})
}

func (s *Server) copyTimeline() (tl timeline) {
	s.locked(func() { tl = timeline{s.timeline.began, slices.Clone(s.timeline.entries)} })
	return tl
}

func (tl *timeline) addRequest(e exchange) {
	if e.effect == effectRead || isHousekeeping(e.resource) {
		return
	}
	if n := len(tl.entries); n > 0 && e.effect != effectStored {
		last := &tl.entries[n-1]
		if last.effect == e.effect && last.sender == e.sender && last.request() == e.request() && last.code() == e.code() {
			last.repeats++
			return
		}
	}
	tl.add(entry{exchange: e})
}

func (tl *timeline) addFault(f injected) {
	watches := "watches of " + f.resource
	if f.resource == everything {
		watches = "all watches"
	}
	e := entry{exchange: exchange{at: f.at, sender: "fault"}, note: watches + " expire", topic: string(f.kind) + f.resource}
	if f.kind == faultLag {
		e.note = fmt.Sprintf("%s lag by %v", watches, f.lag.Round(time.Millisecond))
	}
	for i := len(tl.entries) - 1; i >= 0 && tl.entries[i].topic != ""; i-- {
		if tl.entries[i].topic == e.topic {
			tl.entries = slices.Delete(tl.entries, i, i+1)
		}
	}
	tl.add(e)
}

func (tl *timeline) add(e entry) {
	if len(tl.entries) == 2*keptEntries {
		tl.entries = slices.Delete(tl.entries, 0, keptEntries)
	}
	tl.entries = append(tl.entries, e)
}

// lines returns a line for each of some entries. focus is as in [exchange.outcome].
func (tl *timeline) lines(entries []entry, focus endstate.Path) (lines []string) {
	for _, e := range entries {
		text := e.note
		if text == "" {
			text = strings.TrimSuffix(e.request()+": "+e.outcome(focus), ": ")
		}
		if e.repeats > 0 {
			text += fmt.Sprintf(" (%d times)", e.repeats+1)
		}
		switch e.fault { //nolint:exhaustive // a refusal shows in the outcome, and the others hit no request
		case faultCrash:
			text += "  <- CRASH"
		case faultLostReply:
			text += "  <- REPLY LOST"
		}
		lines = append(lines, fmt.Sprintf("%9.3fs  %-10s  %s", e.at.Sub(tl.began).Seconds(), e.sender, text))
	}
	return lines
}

// object returns the subject of a request, as in "pods shop/web".
func (e exchange) object() string { return e.resource.Resource + " " + e.name.String() }

// request returns the verb and the subject, as in "update pods/status shop/web".
func (e exchange) request() string {
	return fmt.Sprintf("%s %s %s", e.verb, strings.TrimSuffix(e.resource.Resource+"/"+e.subresource, "/"), e.name)
}

// outcome says what a write changed, or why it changed nothing. Of several
// changes it prefers one at focus, if that is not empty.
func (e exchange) outcome(focus endstate.Path) string {
	switch {
	case e.effect == effectUnchanged:
		return "no change"
	case e.effect == effectRefused:
		refusal := fmt.Sprintf("refused with %d %s", e.code(), apierrors.ReasonForError(e.err))
		if e.fault != "" || apierrors.IsConflict(e.err) || apierrors.IsAlreadyExists(e.err) || apierrors.IsNotFound(e.err) {
			return refusal
		}
		return fmt.Sprintf("%s: %.160v", refusal, e.err)
	case e.updated == nil && !strings.HasPrefix(e.verb, "delete"):
		return "the object is gone"
	case e.old == nil || e.updated == nil:
		return ""
	case beginsDeletion(e):
		return "the object is terminating"
	}
	changes := endstate.Changes(e.old.Object, e.updated.Object)
	if len(changes) == 0 {
		return ""
	}
	// There is room for one change, so narrow them down to the one that says most.
	best := changes
	for _, saysMore := range []func(endstate.Change) bool{
		func(c endstate.Change) bool { return focus.Contains(c.Path) },
		func(c endstate.Change) bool { return strings.HasSuffix(string(c.Path), "].status") },
		func(c endstate.Change) bool { return !c.MovesTime() },
	} {
		if slices.ContainsFunc(best, saysMore) {
			best = slices.DeleteFunc(slices.Clone(best), func(c endstate.Change) bool { return !saysMore(c) })
		}
	}
	c := best[0]
	_, value := endstate.Excerpts(c.From, c.To)
	if len(changes) > 1 {
		value += fmt.Sprintf(", and %d more", len(changes)-1)
	}
	return fmt.Sprintf("%s is %s", c.Path, value)
}

func beginsDeletion(e exchange) bool {
	return e.old != nil && e.old.GetDeletionTimestamp() == nil && (e.updated == nil || e.updated.GetDeletionTimestamp() != nil)
}

// firstOf returns the first n texts, and then one that counts the rest.
func firstOf(texts []string, n int) []string {
	if len(texts) <= n {
		return texts
	}
	return append(texts[:n:n], fmt.Sprintf("and %d more", len(texts)-n))
}

func lastOf(entries []entry, n int) []entry { return entries[max(0, len(entries)-n):] }

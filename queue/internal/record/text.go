package record

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Rounded returns d with the precision that a person wants to read.
func Rounded(d time.Duration) time.Duration {
	if d < time.Second {
		return max(d, 0).Round(time.Millisecond)
	}
	return d.Round(time.Second)
}

// Describe returns the lines that tell the latest syncs of key. waiting is why its next
// sync is wanted so far, and running is its running sync or nil.
func (r *Record) Describe(key string, waiting Wake, running *Sync, now time.Duration) (lines []string) {
	h := cmp.Or(r.byKey[key], &history{})
	add := func(when, text string) { lines = append(lines, fmt.Sprintf("  %-10s %s", when, text)) }
	addDetails := func(when string, s *Sync) {
		add(when, "woken by "+s.WokenBy())
		if len(s.writes) > 0 {
			add("", "wrote "+s.wrote())
		}
	}
	if waiting |= h.pendingWake; waiting != 0 {
		addDetails("next", &Sync{wake: waiting, events: h.pending})
	}
	if running != nil {
		addDetails("now", running)
	}
	for _, s := range h.syncs {
		add(fmt.Sprint(Rounded(now-s.ended), " ago"), s.outcome())
		addDetails("", s)
		if s.repeats > 0 {
			add("", fmt.Sprintf("the last of %d such syncs in a row", s.repeats+1))
		}
	}
	if len(h.syncs) == 0 {
		lines = append(lines, "  no earlier sync is on record")
	}
	return lines
}

// LastOutcome returns how the last sync of key ended, or "" if that is not on record.
func (r *Record) LastOutcome(key string) string {
	if h := r.byKey[key]; h != nil && len(h.syncs) > 0 {
		return h.syncs[0].outcome()
	}
	return ""
}

// Share is how many of the recent syncs had one key, or one cause.
type Share struct {
	Name  string
	Syncs int
}

// Recent sums up the latest syncs of the whole queue.
type Recent struct {
	Syncs        int
	Over         time.Duration
	Keys, Causes []Share // Each has the largest share first.
}

// Recent returns the summary.
func (r *Record) Recent(now time.Duration) Recent {
	if len(r.recent) == 0 {
		return Recent{}
	}
	keys, causes := map[string]int{}, map[string]int{}
	for _, s := range r.recent {
		keys[s.key]++
		causes[s.cause]++
	}
	return Recent{Syncs: len(r.recent), Over: now - r.recent[r.oldest].ended, Keys: shares(keys), Causes: shares(causes)}
}

func shares(counts map[string]int) (shares []Share) {
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		shares = append(shares, Share{name, counts[name]})
	}
	slices.SortStableFunc(shares, func(a, b Share) int { return b.Syncs - a.Syncs })
	return shares
}

func (s *Sync) outcome() string {
	text := fmt.Sprint(cmp.Or(s.result, "ended"), " after ", Rounded(s.ended-s.began))
	if s.message != "" {
		text += ": " + s.message
	}
	return text
}

// WokenBy says why the sync ran.
func (s *Sync) WokenBy() string {
	var causes []string
	for _, e := range s.events.list {
		text := e.describe(e.String())
		if e.own {
			text += " (its own write)"
		} else if e.manager != "" {
			text += " (by " + e.manager + ")"
		}
		causes = append(causes, text)
	}
	if s.events.more {
		causes = append(causes, "more events")
	}
	return strings.Join(append(causes, s.otherReasons()...), "; ")
}

// summary is the first cause with no name in it, so that the syncs of many keys add up.
func (s *Sync) summary() string {
	if len(s.events.list) > 0 {
		e := s.events.list[0]
		return Text(e.describe(cmp.Or(e.kind, "an object")), maxMessage)
	}
	return s.otherReasons()[0]
}

var reasonTexts = []struct {
	reason Wake
	text   string
	// saidBy are the reasons that say the same thing more exactly.
	saidBy Wake
}{
	{ByInitialList, "the initial list", 0},
	{ByResync, "a resync", 0},
	{BySpread, "the initial list or a resync", ByInitialList | ByResync},
	{ByRetry, "a retry", 0},
	{ByOwnRequest, "its own request", 0},
	{ByPace, "the end of a pace's wait", 0},
	{ByAdd, "a call of Add, with no known cause", ByInitialList | ByResync | ByEvent},
}

// otherReasons has at least one item if the sync has no event, since each has a reason.
func (s *Sync) otherReasons() (texts []string) {
	for _, r := range reasonTexts {
		if s.wake&r.reason != 0 && s.wake&r.saidBy == 0 {
			texts = append(texts, r.text)
		}
	}
	return texts
}

func (e Event) describe(object string) string {
	text := string(e.action) + " of " + object
	if e.action == Updated {
		text += ": " + e.effect()
	}
	return text
}

func (e Event) effect() string {
	if e.action == Created {
		return effectCreated
	}
	if e.moreFields {
		return strings.Join(e.fields, ", ") + " and more"
	}
	return strings.Join(e.fields, ", ")
}

func (s *Sync) wrote() string {
	var texts []string
	for _, w := range s.writes {
		if w.effect == "" {
			texts = append(texts, w.String())
		} else {
			texts = append(texts, fmt.Sprintf("%s (%s)", w, w.effect))
		}
	}
	if s.moreWrites {
		texts = append(texts, "and more")
	}
	return strings.Join(texts, ", ")
}

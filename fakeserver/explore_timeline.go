package fakeserver

import (
	"fmt"
	"slices"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/endstate"
)

const (
	entriesOfAFinding = 12
	entriesOfARepeat  = 200
)

// timelineOf returns the lines that show how a run came by a problem.
func (x *exploration) timelineOf(r *result, p problem) (lines []string) {
	var calmLines []string
	var precedingRequest string
	// The write that this run lacks is often the best clue.
	if p.ignorable && !r.hasSurplus(p, x.calm[0]) {
		calm := x.calm[0]
		all := calm.timeline.entries
		if i := calm.lastWriteOf(p); i >= 0 {
			calmLines = append([]string{"The last such write in a calm run:"}, calm.timeline.lines(all[i:i+1], p.path)...)
			precedingRequest = all[max(0, i-1)].request()
		}
	}
	all := r.timeline.entries
	if len(all) == 0 {
		return calmLines
	}
	shown, heading := lastOf(all, entriesOfARepeat), "What happened:"
	if !x.repeating {
		shown = r.excerpt(p, x.centre(r, p, precedingRequest))
	}
	if len(shown) < len(all) {
		heading = fmt.Sprintf("What happened (%d of %d steps):", len(shown), len(all))
	}
	return slices.Concat([]string{heading}, r.timeline.lines(shown, p.path), calmLines)
}

func (r *result) hasSurplus(p problem, calm *result) bool {
	return p.path == "" && r.generated[p.object].total > calm.generated[p.object].total
}

func (r *result) isAbout(e entry, p problem) bool {
	return e.note == "" && r.names.ID(e.resource, e.name.String()) == p.object
}

// lastWriteOf returns the index of the entry that made the subject of p what it is, or -1.
func (r *result) lastWriteOf(p problem) int {
	return lastIndex(r.timeline.entries, func(e entry) bool { return r.isAbout(e, p) && changesPath(e, p.path) })
}

// sortByOnset puts first what was written first, since the rest may follow from it.
func (r *result) sortByOnset(problems []problem) {
	onset := map[problem]int{}
	for _, p := range problems {
		if onset[p] = r.lastWriteOf(p); onset[p] < 0 {
			onset[p] = len(r.timeline.entries)
		}
	}
	slices.SortStableFunc(problems, func(a, b problem) int { return onset[a] - onset[b] })
}

// changesPath reports whether e creates or removes its object, or changes it at path.
func changesPath(e entry, path endstate.Path) bool {
	if e.effect != effectStored || e.old == nil || e.updated == nil {
		return e.effect == effectStored
	}
	return path != "" && slices.ContainsFunc(endstate.Changes(e.old.Object, e.updated.Object), func(c endstate.Change) bool { return path.Contains(c.Path) })
}

// centre returns the index of the entry that most likely explains p. A calm run
// wrote the object of p just after precedingRequest.
func (x *exploration) centre(r *result, p problem, precedingRequest string) int {
	all := r.timeline.entries
	if i := slices.IndexFunc(all, func(e entry) bool { return e.fault != "" && e.fault == r.fault.kind }); i >= 0 {
		return i
	}
	if p.ignorable && r.hasSurplus(p, x.calm[0]) {
		wanted := x.calm[0].generated[p.object].total
		for i, e := range all {
			if e.generatedName && e.effect == effectStored && r.isAbout(e, p) {
				if wanted--; wanted < 0 {
					return i
				}
			}
		}
	}
	for _, matches := range []func(entry) bool{
		func(e entry) bool { return p.ignorable && p.path == "" && r.isAbout(e, p) && changesPath(e, "") },
		func(e entry) bool { return r.isAbout(e, p) },
		func(e entry) bool { return e.request() == precedingRequest },
		func(e entry) bool { return e.note == "" },
	} {
		if i := lastIndex(all, matches); i >= 0 {
			return i
		}
	}
	return len(all) - 1
}

// excerpt picks entries around a centre. It takes a few of each sort that helps,
// the nearest first, and fills up with any writes.
func (r *result) excerpt(p problem, centre int) (picked []entry) {
	all := r.timeline.entries
	var nearest []int
	for distance := range all {
		if centre-distance >= 0 {
			nearest = append(nearest, centre-distance)
		}
		if centre+distance+1 < len(all) {
			nearest = append(nearest, centre+distance+1)
		}
	}
	chosen := map[int]bool{}
	choose := func(most int, isOfSort func(entry) bool) {
		for _, i := range nearest {
			if most > 0 && len(chosen) < entriesOfAFinding && isOfSort(all[i]) {
				chosen[i] = true
				most--
			}
		}
	}
	isNoFault := func(e entry) bool { return e.topic == "" }
	choose(3, isNoFault)
	choose(1, func(e entry) bool { return e.note != "" && e.sender == byController })
	choose(3, func(e entry) bool { return r.isAbout(e, p) })
	choose(2, func(e entry) bool { return e.sender == byTest })
	choose(3, func(e entry) bool { return e.topic != "" && !e.at.After(all[centre].at) })
	choose(entriesOfAFinding, isNoFault)
	for i, e := range all {
		if chosen[i] {
			picked = append(picked, e)
		}
	}
	return picked
}

func lastIndex(entries []entry, matches func(entry) bool) int {
	for i, e := range slices.Backward(entries) {
		if matches(e) {
			return i
		}
	}
	return -1
}

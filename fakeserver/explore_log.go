package fakeserver

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/discovery"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/endstate"
)

// A loop that makes a new object each time changes none of them often. No
// scenario makes this many on purpose, since each creation adds two runs.
const mostCreationsOfOneResource = 1000

// result is what is left of a run.
type result struct {
	fault    fault           // calm if the write that it was aimed at never came
	state    *endstate.State // nil unless the run settled
	problems []problem
	timeline timeline
	names    endstate.Masker

	heardFromController bool
	unserved            string // the last resource that the controller asked for and the server lacks
	writes              []write
	watched, changed    map[string]bool // by plural, as Lag takes it
	generated           map[endstate.ID]creations
}

// creations counts the objects whose names were generated from one prefix.
type creations struct {
	total int // made by the controller
	// A right controller replaces a child that someone else deletes, even if its
	// cache has yet to show that the child is no longer wanted. So each such
	// deletion excuses one later creation.
	excused, excusesLeft int
}

// runLog follows the requests of a run. The server's lock guards it.
type runLog struct {
	fault fault
	abort func(problem)

	seen              result
	activity          *activity
	created           map[schema.GroupResource]int
	matchingWrites    int
	lastRequestOfTest time.Time
	injectedErrors    map[string]bool // the messages that faults have given the controller
}

func newRunLog(f fault, a *activity, abort func(problem)) *runLog {
	return &runLog{
		fault: f, abort: abort, activity: a, created: map[schema.GroupResource]int{}, injectedErrors: map[string]bool{},
		seen: result{watched: map[string]bool{}, changed: map[string]bool{}, generated: map[endstate.ID]creations{}},
	}
}

func (l *runLog) id(e exchange) endstate.ID {
	if e.generatedName && e.effect == effectStored {
		l.seen.names.AddGenerated(e.name.Name)
	}
	return l.seen.names.ID(e.resource, e.name.String())
}

// faultAfter notes a write that the controller has stored, and returns the fault that hits it.
func (l *runLog) faultAfter(e exchange) faultKind {
	if isHousekeeping(e.resource) {
		return ""
	}
	minor := e.old != nil && e.updated != nil && l.activity.isMinor(e)
	w := write{e.verb, e.resource, e.subresource, l.id(e).Name, minor}
	l.seen.writes = append(l.seen.writes, w)
	if l.fault.kind == "" || !l.fault.matches(w) {
		return ""
	}
	if l.matchingWrites++; l.matchingWrites != l.fault.nth {
		return ""
	}
	return l.fault.kind
}

func (l *runLog) add(e exchange) {
	l.seen.heardFromController = l.seen.heardFromController || e.sender == byController
	if e.sender == byController && errors.Is(e.err, discovery.ErrNotFound) {
		l.seen.unserved = e.resource.String()
	}
	if e.sender == byTest {
		l.lastRequestOfTest = e.at
	}
	if e.fault == faultRefusal || e.fault == faultLostReply {
		l.injectedErrors[e.err.Error()] = true
	}
	if isHousekeeping(e.resource) {
		return
	}
	if e.verb == "watch" && e.sender == byController {
		l.seen.watched[e.resource.Resource] = true
	}
	if e.effect == effectStored {
		l.seen.changed[e.resource.Resource] = true
		l.countGenerated(e)
	}
	if e.sender == byTest {
		if e.effect == effectStored {
			// However long a script is, the answers to its steps are no loop.
			clear(l.activity.objects)
		}
		return
	}
	loop := l.activity.count(e)
	if e.effect == effectStored && e.old == nil {
		if l.created[e.resource]++; l.created[e.resource] == mostCreationsOfOneResource {
			loop = loopOfChanges(e, fmt.Sprintf("it created %d %s, the last %s", mostCreationsOfOneResource, e.resource.Resource, e.name))
		}
	}
	if loop != nil {
		l.abort(l.problemOf(loop))
	}
}

func (l *runLog) countGenerated(e exchange) {
	id := l.id(e)
	c := l.seen.generated[id]
	switch {
	case e.generatedName && e.sender == byController:
		c.total++
		if c.excusesLeft > 0 {
			c.excusesLeft--
			c.excused++
		}
	case c.total > 0 && e.sender != byController && beginsDeletion(e):
		c.excusesLeft++
	default:
		return
	}
	l.seen.generated[id] = c
}

func (l *runLog) problemOf(loop *loop) problem {
	id := l.id(loop.last)
	return problem{key: "loop " + id.Resource.String(), text: "The controller does not settle: " + loop.text, object: id}
}

// result returns what has happened so far. It shares nothing with the run, which goes on.
func (l *runLog) result(s *Server, settled bool, problems ...problem) *result {
	var r result
	s.locked(func() {
		r = l.seen
		r.writes = slices.Clone(r.writes)
		r.watched, r.changed, r.generated = maps.Clone(r.watched), maps.Clone(r.changed), maps.Clone(r.generated)
		if l.matchingWrites >= l.fault.nth {
			r.fault = l.fault
		}
	})
	r.problems, r.timeline = problems, s.copyTimeline()
	if settled {
		r.state = stateOf(s, r.names)
	}
	return &r
}

func stateOf(s *Server, names endstate.Masker) *endstate.State {
	objects, exist := s.storedObjects(), sets.New[string]()
	for _, stored := range objects {
		exist.Insert(stored.object.GetName())
	}
	state := endstate.New(names.AtEnd(exist))
	for _, stored := range objects {
		if !isHousekeeping(stored.resource) {
			state.Add(stored.resource, stored.object)
		}
	}
	return state
}

// idleness is the problem of a calm run in which the controller wrote nothing.
// Every run would end alike, and Explore would pass it without having tried it.
func (r *result) idleness() problem {
	advice := "Its log may say why. If it only acts outside the cluster, assert that in Check."
	if r.unserved != "" {
		advice = fmt.Sprintf("It asked for %s, which the server does not have. Add that CRD to Server.CRDs.", r.unserved)
	}
	return problem{key: "idle", text: "The controller changed no object, so there is nothing to explore.\n" + advice}
}

// surplus finds the duplicates that the controller made, even if it deleted them again.
func (r *result) surplus(calm []*result) (problems []problem) {
	for id, got := range r.generated {
		var total, unexcused int
		for _, c := range calm {
			total = max(total, c.generated[id].total)
			unexcused = max(unexcused, c.generated[id].total-c.generated[id].excused)
		}
		if total == 0 && hasRandomPrefixes(calm, id.Resource) {
			continue
		}
		if got.total > total && got.total-got.excused > unexcused {
			problems = append(problems, differenceAt(id, "", fmt.Sprintf("%s: the controller created %d, but %d in the calm runs", id, got.total, total)))
		}
	}
	slices.SortFunc(problems, func(a, b problem) int { return cmp.Compare(a.key, b.key) })
	return problems
}

func hasRandomPrefixes(calm []*result, resource schema.GroupResource) bool {
	for id := range calm[0].generated {
		if id.Resource == resource && slices.ContainsFunc(calm, func(c *result) bool { return c.generated[id].total == 0 }) {
			return true
		}
	}
	return false
}

package fakeserver

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// exploredLag is within what Disturb does, so a right controller survives it.
	exploredLag = 4 * time.Second
	// A heartbeat repeats its write for as long as the run lasts.
	mostMinorWritesAlike = 2
)

// fault is what one run does to the controller. The zero value is calm.
type fault struct {
	name        string // of the subtest, if the run has one
	description string // begins a sentence of the report

	// start, if not nil, starts a fault that lasts until Settle ends it.
	start func(*Server)

	// Otherwise kind, if not empty, hits the nth write that matches.
	kind    faultKind
	matches func(write) bool
	nth     int
}

func (f fault) isCalm() bool { return f.start == nil && f.kind == "" }

// write is a stored write of the controller, named alike in every run. A fault
// is aimed by that name and not by a position among all writes, since workers
// write in another order each time.
type write struct {
	verb        string
	resource    schema.GroupResource
	subresource string
	object      string // masked as in an endstate.ID; empty for any name that is random
	minor       bool   // it changes only times and ignored fields
}

// planFaults returns the faults to try, the simplest first.
func planFaults(calm []*result, seeds int) (faults []fault) {
	crashes, lostReplies := faultsAtWrites(calm)
	faults = append(crashes, lostReplies...)
	for _, resource := range slices.Sorted(maps.Keys(calm[0].watched)) {
		if calm[0].changed[resource] {
			faults = append(faults, fault{
				name:        "lag_of_" + resource,
				description: fmt.Sprintf("When watches of %s lag by %v", resource, exploredLag),
				start:       func(s *Server) { s.setLag(resource, exploredLag) },
			})
		}
	}
	for seed := range uint64(seeds) {
		faults = append(faults, fault{
			name:        fmt.Sprint("disturb_", seed),
			description: fmt.Sprintf("Under the lag, expired watches and refused writes of Disturb(%d)", seed),
			start:       func(s *Server) { s.Disturb(seed) },
		})
	}
	return faults
}

func faultsAtWrites(calm []*result) (crashes, lostReplies []fault) {
	// A name is random unless every calm run writes to it.
	runsWith := map[string]int{}
	for _, r := range calm {
		objects := map[string]bool{}
		for _, w := range r.writes {
			objects[w.object] = true
		}
		for object := range objects {
			runsWith[object]++
		}
	}
	withoutRandomName := func(w write) write {
		if runsWith[w.object] < len(calm) {
			w.object = ""
		}
		return w
	}

	planned := map[write]int{}
	for _, r := range calm {
		seen := map[write]int{}
		for _, w := range r.writes {
			w = withoutRandomName(w)
			if seen[w]++; seen[w] <= planned[w] || w.minor && seen[w] > mostMinorWritesAlike {
				continue
			}
			planned[w]++
			nth, matches := seen[w], func(other write) bool { return withoutRandomName(other) == w }
			name, description := w.describe(nth)
			crashes = append(crashes, fault{
				name: "crash_after_" + name, description: "When the controller crashes after " + description,
				kind: faultCrash, matches: matches, nth: nth,
			})
			lostReplies = append(lostReplies, fault{
				name: "lost_reply_to_" + name, description: "When the controller loses the reply to " + description,
				kind: faultLostReply, matches: matches, nth: nth,
			})
		}
	}
	return crashes, lostReplies
}

// The -run flag takes a slash for the start of a subtest, and the rest for a pattern.
var plainName = strings.NewReplacer("/", "_", " ", "_", "*", "", ":", "_")

func (w write) describe(nth int) (name, description string) {
	subject := strings.TrimSpace(strings.TrimSuffix(w.resource.Resource+"/"+w.subresource, "/") + " " + w.object)
	name, description = plainName.Replace(w.verb+" "+subject), fmt.Sprintf("its %s of %s", w.verb, subject)
	if w.minor {
		name = "minor_" + name
	}
	if nth > 1 {
		return fmt.Sprint(name, "_", nth), fmt.Sprintf("%s (number %d)", description, nth)
	}
	return name, description
}

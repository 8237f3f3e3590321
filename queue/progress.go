package queue

import (
	"strings"

	"k8s.io/client-go/tools/cache"
)

// version is a resourceVersion that can be compared with others of its resource:
// a decimal number of any length, with no leading zero.
type version string

const noVersion version = ""

// parseVersion returns noVersion for anything but a positive decimal number.
func parseVersion(text string) version {
	if strings.ContainsFunc(text, func(r rune) bool { return r < '0' || r > '9' }) {
		return noVersion
	}
	return version(strings.TrimLeft(text, "0"))
}

func (v version) atLeast(other version) bool {
	return len(v) > len(other) || len(v) == len(other) && v >= other
}

// cacheProgress works out the version up to which an informer's store holds
// every change. The tracker's lock guards it.
//
// From client-go v0.36 the store says so itself. Before that, or with the
// AtomicFIFO gate off, the version of an add or an update proves nothing about
// other objects, since a relist fills the store in any order. Two things do:
//
//   - A deletion that is no tombstone comes from the watch, in order.
//   - The informer's LastSyncResourceVersion is what the reflector has received,
//     and runs ahead of the store. The store has caught up with it once a newer
//     event has come out of the informer's queue, or nothing has for a second.
type cacheProgress struct {
	proven    version
	candidate version // candidate is a LastSyncResourceVersion that awaits its proof.
	busy      bool    // busy says that an event has come since the last poll.
}

// passed returns the version that store is known to have reached.
func (p *cacheProgress) passed(store cache.Store) version {
	if store, ok := store.(interface{ LastStoreSyncResourceVersion() string }); ok {
		if own := parseVersion(store.LastStoreSyncResourceVersion()); own != noVersion {
			return own
		}
	}
	return p.proven
}

// noteEvent reports whether the event has proved the candidate, which happens
// once for each poll at most.
func (p *cacheProgress) noteEvent(at version, watched bool) bool {
	p.busy = true
	if watched {
		p.prove(at)
	}
	if p.candidate == noVersion || p.candidate.atLeast(at) {
		return false
	}
	p.prove(p.candidate)
	p.candidate = noVersion
	return true
}

// notePoll is given the informer's LastSyncResourceVersion each second. The first
// poll of a run may follow the last of another at once, and so proves nothing.
func (p *cacheProgress) notePoll(received version, first bool) {
	if !p.busy && !first {
		p.prove(p.candidate)
	}
	p.candidate, p.busy = received, false
}

func (p *cacheProgress) prove(v version) {
	if v.atLeast(p.proven) {
		p.proven = v
	}
}

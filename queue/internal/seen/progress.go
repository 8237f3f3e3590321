package seen

import (
	"strings"

	"k8s.io/client-go/tools/cache"
)

// Version is a resourceVersion that can be compared with others of its resource:
// a decimal number of any length, with no leading zero.
type Version string

// NoVersion is lower than every other Version.
const NoVersion Version = ""

// ParseVersion returns NoVersion for anything but a positive decimal number.
func ParseVersion(text string) Version {
	if strings.ContainsFunc(text, func(r rune) bool { return r < '0' || r > '9' }) {
		return NoVersion
	}
	return Version(strings.TrimLeft(text, "0"))
}

// AtLeast reports whether v is other, or a later one.
func (v Version) AtLeast(other Version) bool {
	return len(v) > len(other) || len(v) == len(other) && v >= other
}

// Progress works out the version up to which an informer's store holds
// every change. It does not lock.
//
// The version of an add or an update proves nothing about other objects, since
// before client-go v0.36 a relist fills the store in any order. From v0.36 the store
// reports a version itself, but a controller that puts its replies into the store
// raises that too. So only two things count as proof:
//
//   - A deletion that is no tombstone comes from the watch, in order.
//   - The informer's LastSyncResourceVersion is what the reflector has received,
//     and runs ahead of the store. The store has caught up with it once a newer
//     event has come out of the informer's queue, or nothing has for a second.
type Progress struct {
	proven    Version
	candidate Version // candidate is a LastSyncResourceVersion that awaits its proof.
	busy      bool    // busy says that an event has come since the last poll.
}

// Passed returns the version that store is known to have reached.
func (p *Progress) Passed(store cache.Store) Version {
	if store, ok := store.(interface{ LastStoreSyncResourceVersion() string }); ok {
		if own := ParseVersion(store.LastStoreSyncResourceVersion()); own != NoVersion && !own.AtLeast(p.proven) {
			return own
		}
	}
	return p.proven
}

// NoteReceived is given the informer's LastSyncResourceVersion. That goes back when the
// server is restored from a backup, and what was proved before then no longer holds.
func (p *Progress) NoteReceived(received Version) {
	if received == NoVersion {
		return
	}
	if p.proven.AtLeast(received) {
		p.proven = received
	}
	if !received.AtLeast(p.candidate) {
		p.candidate = NoVersion
	}
}

// NoteEvent reports whether the event has proved the candidate, which happens
// once for each poll at most.
func (p *Progress) NoteEvent(at Version, watched bool) bool {
	p.busy = true
	if watched {
		p.prove(at)
	}
	if p.candidate == NoVersion || p.candidate.AtLeast(at) {
		return false
	}
	p.prove(p.candidate)
	p.candidate = NoVersion
	return true
}

// NotePoll is given the informer's LastSyncResourceVersion each second. The first
// poll of a run may follow the last of another at once, and so proves nothing.
func (p *Progress) NotePoll(received Version, first bool) {
	if !p.busy && !first {
		p.prove(p.candidate)
	}
	p.candidate, p.busy = received, false
	p.NoteReceived(received)
}

func (p *Progress) prove(v Version) {
	if v.AtLeast(p.proven) {
		p.proven = v
	}
}

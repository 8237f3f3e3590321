package fakeserver

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	longestLag      = 5 * time.Second
	longestShortLag = 50 * time.Millisecond
	shortLagOdds    = 4  // one lag in this many is short
	lagChangeOdds   = 10 // each second, one resource in this many gets a new lag
	refusalOdds     = 10 // one write in this many is refused

	// A relist syncs every object again, which mends a stuck status before the
	// test can see it. So a seed lets only some resources expire at all.
	expiringSeeds = 3  // of this many seeds in a row, one lets a given resource expire
	expiryOdds    = 45 // it then does so in one second of this many

	// A real watch hands over the events of a burst one by one, so a sync can
	// see part of them. Virtual time would deliver them in one instant.
	eventSpacing        = time.Millisecond
	longestSpacingDelay = time.Second
)

// Disturb starts a mix of faults that a right controller survives. Each
// resource gets a lag of up to five seconds that changes from time to time, the
// watches of some expire now and then, and one write in ten is refused with 429,
// 500 or 503. No reply is lost, and writes of Events and Leases are not refused.
//
// The faults go on until Settle ends them. Try many seeds: within one release
// a seed repeats the faults, but not the order in which goroutines run.
func (s *Server) Disturb(seed uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.disturbance.stop()
	d := &disturbance{seed: seed, faults: map[string]*resourceFaults{}}
	d.ticker = time.AfterFunc(time.Second, func() { s.tick(d) })
	s.disturbance = d
	s.wakeWatchers()
}

func (s *Server) tick(d *disturbance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.disturbance != d {
		return
	}
	d.seconds++
	for _, r := range s.resources {
		faults := d.faultsOf(r.name.Resource)
		if faults.expires {
			r.expire()
		}
		if r.isWatchedByController() && !isHousekeeping(r.name) {
			faults.report(s, r.name.Resource)
		}
	}
	s.wakeWatchers()
	d.ticker.Reset(time.Second)
}

// disturbance is the state of one call of Disturb. A nil one causes no faults.
type disturbance struct {
	seed    uint64
	seconds int // since it began
	ticker  *time.Timer
	faults  map[string]*resourceFaults
}

// resourceFaults has random sources of its own, so that the faults of one
// resource do not depend on when, or whether, another is used.
type resourceFaults struct {
	byTime, byWrite *rand.Rand
	canExpire       bool

	second  int // the one that lag and expires describe
	lag     time.Duration
	expires bool

	reportedLag time.Duration
}

// report tells the observers what has changed in this second.
func (f *resourceFaults) report(s *Server, resource string) {
	if f.expires {
		s.reportFault(injected{kind: faultExpiry, resource: resource})
	}
	if f.lag != f.reportedLag {
		f.reportedLag = f.lag
		s.reportFault(injected{kind: faultLag, resource: resource, lag: f.lag})
	}
}

func (d *disturbance) faultsOf(resource string) *resourceFaults {
	f := d.faults[resource]
	if f == nil {
		source := func(use string) *rand.Rand {
			return rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Appendln(nil, d.seed, resource, use))))
		}
		f = &resourceFaults{byTime: source("time"), byWrite: source("write")}
		f.canExpire = (d.seed+uint64(crc32.ChecksumIEEE([]byte(resource))))%expiringSeeds == 0
		f.changeLag()
		d.faults[resource] = f
	}
	for ; f.second < d.seconds; f.second++ {
		f.expires = f.canExpire && f.byTime.IntN(expiryOdds) == 0
		if f.byTime.IntN(lagChangeOdds) == 0 {
			f.changeLag()
		}
	}
	return f
}

func (f *resourceFaults) changeLag() {
	longest := longestLag
	if f.byTime.IntN(shortLagOdds) == 0 {
		longest = longestShortLag
	}
	f.lag = time.Duration(f.byTime.Int64N(int64(longest)))
}

func (d *disturbance) lag(resource string) time.Duration {
	if d == nil {
		return 0
	}
	return d.faultsOf(resource).lag
}

// refusal returns the error for a write that must not be stored, or nil. It is
// never a Conflict: a right controller may count on the event that a real
// Conflict implies.
func (d *disturbance) refusal(resource schema.GroupResource) error {
	if d == nil || isHousekeeping(resource) {
		return nil
	}
	random := d.faultsOf(resource.Resource).byWrite
	if random.IntN(refusalOdds) != 0 {
		return nil
	}
	const message = "fakeserver: refused by Disturb"
	refusals := []error{
		apierrors.NewTooManyRequests(message, 1),
		apierrors.NewInternalError(errors.New(message)),
		apierrors.NewServiceUnavailable(message),
	}
	return refusals[random.IntN(len(refusals))]
}

func (d *disturbance) stop() {
	if d != nil {
		d.ticker.Stop()
	}
}

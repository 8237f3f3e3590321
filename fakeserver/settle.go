package fakeserver

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/bubble"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/endstate"
)

const (
	faultPeriod = 5 * time.Minute
	quietPeriod = 20 * time.Minute // longer than the longest backoff of client-go's default limiter
	longestBusy = 6 * time.Hour

	mostChangesOfOneObject = 1000
	// A loop that makes a new object each time changes none of them often, and
	// would fill the memory long before virtual time reached longestBusy.
	mostWritesWithNoPause = 100_000

	// Writes that store nothing are a loop if this many come faster than two a
	// second. A right controller does that while its cache lags, so under a fault
	// only a loop with no backoff counts.
	mostFutileWrites        = 1000
	futilePeriod            = mostFutileWrites * time.Second / 2
	futilePeriodUnderAFault = 10 * time.Second

	// One beat may take several writes, such as one for each condition.
	heartbeatsPerSecond, heartbeatBurst = 1, 5
)

// Bubble runs f in virtual time, as [synctest.Test] does, but lets goroutines
// stay blocked after f has returned. Most controllers leave some behind, such as
// those of an Event broadcaster, and synctest.Test then panics with "deadlock".
//
// Where synctest.Test would hang because a goroutine waits for a socket or a
// mutex, Bubble fails the test within ten seconds and names the cause.
func Bubble(t *testing.T, f func(*testing.T)) {
	t.Helper()
	failedBefore := t.Failed()
	if err := bubble.Run(t, f); err != nil {
		t.Fatalf("fakeserver: %v", err)
	}
	if t.Failed() && !failedBefore {
		t.FailNow()
	}
}

// Settle lets the faults run for five minutes, ends them all, those of Lag and
// LoseReply too, and passes time until nothing has been stored for 20 minutes.
// Events and Leases do not count. Nor does a heartbeat, which is a write that
// only moves times in the form of RFC 3339, at most once a second.
//
// It fails the test, and names the object, if one object changes 1,000 times, if
// one gets 1,000 refused or empty writes at more than two a second (a hundred,
// while faults run), or if writes go on for six hours. It needs the virtual time
// of [Bubble] or [testing/synctest], and fails the test at once without it.
func (s *Server) Settle() {
	s.t.Helper()
	if !inBubble() {
		s.t.Fatal("fakeserver: Settle needs virtual time; run the test inside fakeserver.Bubble or synctest.Test")
	}
	if s.run != nil {
		s.run.settle()
	} else if l := s.settle(nil); l != nil {
		s.t.Fatalf("fakeserver: the controller does not settle: %s", l.text)
	}
}

func (s *Server) settle(ignore endstate.Rules) *loop {
	// A loop of writes that takes no virtual time would never let a sleep end.
	looping := make(chan *loop, 1)
	sleep := func(d time.Duration) *loop {
		select {
		case <-time.After(d):
			return nil
		case l := <-looping:
			return l
		}
	}
	began, a := time.Now(), s.newActivity(ignore)
	defer s.observe(observer{request: func(e exchange) {
		if l := a.count(e); l != nil && len(looping) == 0 {
			looping <- l
		}
	}})()

	if l := sleep(faultPeriod); l != nil {
		return l
	}
	s.locked(s.endFaults)
	for wait := quietPeriod; wait > 0; {
		if l := sleep(wait); l != nil {
			return l
		}
		var last exchange
		s.locked(func() { last = a.last })
		if last.at.Sub(began) >= longestBusy {
			return loopOfChanges(last, fmt.Sprintf("writes went on for %v, the last to %s", longestBusy, last.object()))
		}
		wait = time.Until(last.at.Add(quietPeriod))
	}
	synctest.Wait()
	return nil
}

// inBubble relies on virtual time having no monotonic reading for Round to
// strip. synctest.Wait would tell too, by panicking, but it never returns
// beside a controller that loops.
func inBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore the reading
}

// loop says why a controller does not settle.
type loop struct {
	last exchange
	text string
}

// loopOfChanges adds to text the fields that the last write changed.
func loopOfChanges(last exchange, text string) *loop {
	if last.old == nil || last.updated == nil {
		return &loop{last, text}
	}
	var paths []string
	for _, c := range endstate.Changes(last.old.Object, last.updated.Object) {
		paths = append(paths, string(c.Path))
	}
	if len(paths) == 0 {
		paths = []string{"the order of a list, or managedFields"}
	}
	return &loop{last, text + ", lately in " + strings.Join(firstOf(paths, 4), ", ")}
}

// activity tells the writes of a controller that is still at work from those of
// one that loops. The server's lock guards it.
type activity struct {
	server  *Server
	ignore  endstate.Rules // fields whose changes are as harmless as those of times
	objects map[objectKey]*objectActivity

	last              exchange // the last stored write that was no heartbeat
	writesWithNoPause int
}

type objectKey struct {
	resource schema.GroupResource
	name     objectName
}

type objectActivity struct {
	changes     int
	heartbeats  flowcontrol.PassiveRateLimiter
	futile      int
	futileSince time.Time
}

func (s *Server) newActivity(ignore endstate.Rules) *activity {
	return &activity{server: s, ignore: ignore, objects: map[objectKey]*objectActivity{}, last: exchange{at: time.Now()}}
}

// count returns the loop that e completes, if any.
func (a *activity) count(e exchange) *loop {
	if e.effect == effectRead || isHousekeeping(e.resource) {
		return nil
	}
	key := objectKey{e.resource, e.name}
	o := a.objects[key]
	if o == nil {
		o = &objectActivity{heartbeats: flowcontrol.NewTokenBucketPassiveRateLimiter(heartbeatsPerSecond, heartbeatBurst)}
		a.objects[key] = o
	}
	if e.effect != effectStored {
		return a.countFutile(o, e)
	}
	if a.isMinor(e) && o.heartbeats.TryAccept() {
		return nil
	}
	if e.at.Sub(a.last.at) >= time.Second {
		a.writesWithNoPause = 0
	}
	a.last = e
	a.writesWithNoPause++
	switch o.changes++; {
	case o.changes == mostChangesOfOneObject:
		return loopOfChanges(e, fmt.Sprintf("%s changed %d times", e.object(), o.changes))
	case a.writesWithNoPause == mostWritesWithNoPause:
		return loopOfChanges(e, fmt.Sprintf("%d writes came with no pause, the last to %s", a.writesWithNoPause, e.object()))
	}
	return nil
}

// isMinor reports whether a stored write changed only times and what is ignored.
func (a *activity) isMinor(e exchange) bool {
	if e.old == nil || e.updated == nil {
		return a.ignore.Cover(e.resource, "")
	}
	changes := endstate.Changes(e.old.Object, e.updated.Object)
	return len(changes) > 0 && !slices.ContainsFunc(changes, func(c endstate.Change) bool {
		return !c.MovesTime() && !a.ignore.Cover(e.resource, c.Path)
	})
}

func (a *activity) countFutile(o *objectActivity, e exchange) *loop {
	period := futilePeriod
	if a.server.disturbance != nil || slices.ContainsFunc(slices.Collect(maps.Values(a.server.lags)), func(lag time.Duration) bool { return lag > 0 }) {
		period = futilePeriodUnderAFault
	}
	if e.at.Sub(o.futileSince) >= period {
		o.futile, o.futileSince = 0, e.at
	}
	if o.futile++; o.futile != mostFutileWrites+1 {
		return nil
	}
	return &loop{e, fmt.Sprintf("%s got %d refused or empty writes in %v; the last %s: %s",
		e.object(), mostFutileWrites, e.at.Sub(o.futileSince).Round(time.Second), e.verb, e.outcome(""))}
}

package fakeserver

import (
	"fmt"
	"testing/synctest"
	"time"
)

const (
	faultPeriod = 5 * time.Minute
	quietPeriod = 20 * time.Minute // longer than the longest backoff of client-go's default limiter
	longestBusy = 6 * time.Hour

	mostChangesOfOneObject = 1000
	// A loop that makes a new object each time changes none of them often, and
	// never lets virtual time reach longestBusy.
	mostWritesInOneInstant = 100_000
)

// Settle lets the faults run for five minutes, ends them all, those of Lag and
// LoseReply too, and passes time until nothing has been stored for 20 minutes.
// Events and Leases do not count.
//
// If writes go on for six hours, or one object changes 1,000 times, it fails
// the test and names the object. It needs the virtual time of
// [testing/synctest], and fails the test at once outside a bubble.
func (s *Server) Settle() {
	s.t.Helper()
	if !inBubble() {
		s.t.Fatal("fakeserver: Settle needs virtual time; run the test inside synctest.Test")
	}
	if err := s.settle(); err != nil {
		s.t.Fatalf("fakeserver: the controller does not settle: %v", err)
	}
}

func (s *Server) settle() error {
	began := time.Now()
	a := &activity{changes: map[string]int{}, lastWrite: began, looping: make(chan error, 1)}
	s.locked(func() { s.activity = a })
	defer s.locked(func() { s.activity = nil })

	if err := a.sleep(faultPeriod); err != nil {
		return err
	}
	s.locked(s.endFaults)
	for wait := quietPeriod; wait > 0; {
		if err := a.sleep(wait); err != nil {
			return err
		}
		var lastWrite time.Time
		var lastObject string
		s.locked(func() { lastWrite, lastObject = a.lastWrite, a.lastObject })
		if lastWrite.Sub(began) >= longestBusy {
			return fmt.Errorf("writes went on for %v, the last to %s", longestBusy, lastObject)
		}
		wait = quietPeriod - time.Since(lastWrite)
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

// activity counts what is stored while Settle runs. A nil one counts nothing.
type activity struct {
	changes         map[string]int
	lastWrite       time.Time
	lastObject      string
	writesInInstant int

	// looping interrupts Settle's sleep, which a loop of writes that takes no
	// virtual time would never let end.
	looping chan error
}

func (a *activity) count(resource string, name objectName) {
	if a == nil || isHousekeeping(resource) {
		return
	}
	if now := time.Now(); now.After(a.lastWrite) {
		a.lastWrite, a.writesInInstant = now, 0
	}
	a.lastObject = resource + " " + name.String()
	a.changes[a.lastObject]++
	a.writesInInstant++

	var err error
	switch {
	case a.changes[a.lastObject] == mostChangesOfOneObject:
		err = fmt.Errorf("%s changed %d times", a.lastObject, mostChangesOfOneObject)
	case a.writesInInstant == mostWritesInOneInstant:
		err = fmt.Errorf("%d writes took no time, the last to %s", mostWritesInOneInstant, a.lastObject)
	default:
		return
	}
	select {
	case a.looping <- err:
	default:
	}
}

func (a *activity) sleep(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case err := <-a.looping:
		return err
	}
}

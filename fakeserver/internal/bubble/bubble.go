// Package bubble runs real controllers in a [testing/synctest] bubble. They
// leak goroutines, panic, and wait for things that stop virtual time, and
// synctest answers those by ending the test binary or by hanging.
package bubble

import (
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const (
	checkPeriod = 500 * time.Millisecond
	// The waits in knownStalls never end. Any other one may yet.
	knownChecks, otherChecks = 2, 20
)

// Run is [synctest.Test], but it lets goroutines stay blocked after f has
// returned, and does not end its caller if f fails. If virtual time cannot
// pass, Run abandons the bubble and returns the reason.
func Run(t *testing.T, f func(*testing.T)) error {
	var id atomic.Pointer[string]
	done := make(chan error, 1)
	go func() {
		defer func() { done <- deadlock(recover()) }()
		synctest.Test(t, func(t *testing.T) {
			own := currentID()
			id.Store(&own)
			f(t)
		})
	}()

	ticker := time.NewTicker(checkPeriod)
	defer ticker.Stop()
	var last []string
	for unchanged := 0; ; {
		select {
		case err := <-done:
			return err
		case <-ticker.C:
		}
		if id.Load() == nil {
			continue
		}
		stacks := stacksOf(*id.Load())
		if unchanged++; !slices.Equal(stacks, last) || slices.ContainsFunc(stacks, runningPattern.MatchString) {
			last, unchanged = stacks, 0
		}
		if err := stall(stacks, unchanged); err != nil {
			return err
		}
	}
}

// deadlock takes what synctest.Test panicked with. Its type is not exported.
func deadlock(value any) error {
	switch text := fmt.Sprint(value); {
	case value == nil || strings.HasPrefix(text, "deadlock: main bubble goroutine has exited"):
		return nil
	case strings.HasPrefix(text, "deadlock: "):
		return errors.New("the test waits for something that never happens: every goroutine is blocked, and no timer is set")
	}
	panic(value)
}

// The first line of a stack reads "goroutine 7 [select (durable), synctest bubble 2]:".
var (
	idPattern      = regexp.MustCompile(`\A.*, synctest bubble (\d+)`)
	runningPattern = regexp.MustCompile(`\Agoroutine \d+ .*\[(running|runnable|preempted)`)
	durablePattern = regexp.MustCompile(`\A.*\(durable\)`)
)

func idIn(stack string) string {
	if match := idPattern.FindStringSubmatch(stack); match != nil {
		return match[1]
	}
	return ""
}

// currentID returns the number of the caller's bubble, or "" outside one.
func currentID() string {
	header := make([]byte, 256)
	return idIn(string(header[:runtime.Stack(header, false)]))
}

func stacksOf(id string) []string {
	for size := 1 << 20; ; size *= 4 {
		dump := make([]byte, size)
		if n := runtime.Stack(dump, true); n < size {
			return slices.DeleteFunc(strings.Split(string(dump[:n]), "\n\n"), func(stack string) bool { return idIn(stack) != id })
		}
	}
}

// ErrQueueDeadlock is the one stall that comes by chance. If the priority queue is
// shut down just as it hands out a key, it keeps its mutex for good. That does
// no harm to a process, which is about to exit.
var ErrQueueDeadlock = errors.New("virtual time cannot pass, because controller-runtime's priority queue has deadlocked, as it can at shutdown.\n" +
	"Use controller-runtime v0.25.3 or later, or set Controller.UsePriorityQueue to false in the test")

// knownStalls has advice for a goroutine that waits in one of these calls.
var knownStalls = []struct {
	call   string
	advice error
}{
	{"Listener).Accept", errors.New("virtual time cannot pass while a server listens on a socket.\n" +
		`Turn off the metrics server with Metrics.BindAddress: "0", and serve no probes, pprof or webhooks`)},
	{"cache.(*Reflector).startResync", errors.New("virtual time cannot pass beside an informer of client-go v0.34 that has no resync period.\n" +
		"Give it a long one in tests, such as a day")},
	{"controller/priorityqueue.(*priorityqueue", ErrQueueDeadlock},
}

// stall says why virtual time stands still, once the stacks have been the same
// for enough checks.
func stall(stacks []string, unchanged int) error {
	culprits := slices.DeleteFunc(slices.Clone(stacks), durablePattern.MatchString)
	for _, known := range knownStalls {
		if unchanged >= knownChecks && strings.Contains(strings.Join(culprits, "\n"), known.call) {
			return known.advice
		}
	}
	if unchanged < otherChecks || len(culprits) == 0 {
		return nil
	}
	const mostLines = 15
	lines := strings.Split(culprits[0], "\n")
	return fmt.Errorf("virtual time cannot pass while a goroutine waits for a mutex, for I/O, or on a channel from outside the test:\n%s",
		strings.Join(lines[:min(len(lines), mostLines)], "\n"))
}

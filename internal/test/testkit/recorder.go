package testkit

import (
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
)

// Event is one call to a [Recorder].
type Event struct {
	Object                     runtime.Object
	Type, Reason, Action, Note string
}

// Recorder keeps every Event. Unlike client-go's fakes it never blocks.
type Recorder struct {
	mu     sync.Mutex
	events []Event
}

// Eventf implements update.Recorder.
func (r *Recorder) Eventf(regarding, _ runtime.Object, eventtype, reason, action, note string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, Event{regarding, eventtype, reason, action, fmt.Sprintf(note, args...)})
}

// Events returns the Events so far.
func (r *Recorder) Events() []Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.events)
}

// Reasons returns the reasons of the Events so far.
func (r *Recorder) Reasons() []string {
	var reasons []string
	for _, e := range r.Events() {
		reasons = append(reasons, e.Reason)
	}
	return reasons
}

package informer

import (
	"context"
	"sync"
	"time"
)

const (
	// A watch that has opened or sent an event within this time is not silent. It
	// must be well over a second: the reflector lists again after a watch that
	// ends sooner with no event.
	minSilence = 5 * time.Second

	// replaceInterval is the least time between two replacements.
	replaceInterval = time.Minute
)

// watchReplacer ends a source's watch when a handler finds that the cache is
// behind; see package stalewatch. The reflector then resumes from its last version.
type watchReplacer struct {
	mu      sync.Mutex
	end     context.CancelFunc // nil unless a watch that can be resumed is open
	heardAt time.Time          // when that watch opened, or sent its latest event

	// interval must pass after replacedAt before the next replacement. It doubles
	// for as long as no event arrives. Otherwise a watch that needs more than a
	// minute for its first event would never get to send it.
	interval   time.Duration
	replacedAt time.Time
}

// setWatch notes how to end the current watch. Nil means that it must not be ended.
func (r *watchReplacer) setWatch(end context.CancelFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.end, r.heardAt = end, time.Now()
}

func (r *watchReplacer) noteEvent() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heardAt, r.interval = time.Now(), 0
}

func (r *watchReplacer) replace() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.end == nil || time.Since(r.heardAt) < minSilence || time.Since(r.replacedAt) < max(r.interval, replaceInterval) {
		return
	}
	r.end()
	r.end, r.replacedAt, r.interval = nil, time.Now(), max(2*r.interval, replaceInterval)
}

package queue

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/ctrlsync/ctrlsync/internal/shrinkmap"
	"github.com/ctrlsync/ctrlsync/internal/stopwatch"
)

// Pace lets Burst wake-ups of a key through at once, and then one each Interval.
// The last is never lost: those that come too soon are merged into one, at the
// next Interval. A key that is left alone earns its Burst back at the same rate.
type Pace struct {
	// Burst is how many wake-ups pass without a wait. Zero means one.
	Burst int
	// Interval is the time between wake-ups once the Burst is used up.
	Interval time.Duration
}

func (p Pace) validate(name string) error {
	switch {
	case p.Burst < 0:
		return fmt.Errorf("queue: %s.Burst is %d; use a positive number, or zero for one", name, p.Burst)
	case p.Interval < 0:
		return fmt.Errorf("queue: %s.Interval is %v; use a positive duration", name, p.Interval)
	case p.Burst > 0 && p.Interval == 0:
		return fmt.Errorf("queue: %s.Burst is %d, but its Interval is 0s; set both or neither", name, p.Burst)
	}
	return nil
}

// pacer applies one Pace to each key.
//
// A wake-up that must wait gets a timer of the pacer's own. The queue's AddAfter
// would put it in the background, and would merge it with the user's delay, so
// that either could swallow or cancel the other.
type pacer[K comparable] struct {
	pace  Pace
	clock stopwatch.Clock
	add   func(K)

	mu   sync.Mutex
	keys shrinkmap.Map[K, *pacedKey]
}

// pacedKey exists until the key's bucket is full again.
type pacedKey struct {
	bucket  *rate.Limiter
	waiting bool // waiting says that a timer will wake the key.
}

func (p *pacer[K]) wake(key K) {
	if p.admit(key) {
		p.add(key)
	}
}

// admit reports whether key may wake now, and otherwise sees that it does later.
func (p *pacer[K]) admit(key K) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	state := p.keys.Get(key)
	if state == nil {
		state = &pacedKey{bucket: rate.NewLimiter(rate.Every(p.pace.Interval), max(p.pace.Burst, 1))}
		p.keys.Set(key, state)
		p.clock.AfterFunc(p.pace.Interval, func() { p.dropWhenFull(key, state) })
	}
	if state.waiting {
		return false
	}
	now := p.clock.Now()
	wait := state.bucket.ReserveN(now, 1).DelayFrom(now)
	if wait == 0 {
		return true
	}
	state.waiting = true
	p.clock.AfterFunc(wait, func() {
		p.mu.Lock()
		state.waiting = false
		p.mu.Unlock()
		p.add(key)
	})
	return false
}

func (p *pacer[K]) dropWhenFull(key K, state *pacedKey) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keys.Get(key) != state {
		return
	}
	missing := float64(state.bucket.Burst()) - state.bucket.TokensAt(p.clock.Now())
	if left := time.Duration(missing * float64(p.pace.Interval)); left > 0 {
		p.clock.AfterFunc(left, func() { p.dropWhenFull(key, state) })
	} else {
		p.keys.Delete(key)
	}
}

// reset gives key its whole burst back. A wake-up that waits still comes.
func (p *pacer[K]) reset(key K) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keys.Delete(key)
}

package crsync

import (
	"hash/maphash"
	"maps"
	"sync"
	"time"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/queue"
)

const (
	// statusLoopTexts is how many new texts in a row make a loop.
	statusLoopTexts = 3
	// statusLoopDelay is how long the wake-ups of a looping key wait.
	statusLoopDelay = 10 * time.Second
	// statusLoopGap is the longest time between two reconciles of one loop.
	statusLoopGap = time.Minute
)

// statusLoops finds the keys that are probably woken by their own status writes.
//
// A Fatal or an Incomplete whose text has, say, a trace id in it gives a new
// condition each time, and the event of that write starts the next reconcile. No
// backoff applies to events, so nothing else would slow that loop.
type statusLoops struct {
	primary func(reconcile.Request) client.Object
	clock   clock.PassiveClock
	seed    maphash.Seed

	mu      sync.Mutex
	latest  map[reconcile.Request]failureText
	sweptAt time.Time
}

// failureText is a key's latest Fatal or Incomplete.
type failureText struct {
	hash     uint64
	newInRow int
	at       time.Time
	primary  client.Object // primary is as the cache had it then.
}

func newStatusLoops(primary func(reconcile.Request) client.Object, c clock.PassiveClock) *statusLoops {
	return &statusLoops{primary: primary, clock: c, seed: maphash.MakeSeed(), latest: map[reconcile.Request]failureText{}}
}

// noteFailure is for a reconcile that ended in a Fatal, or in an Incomplete that
// is not quiet. A quiet one is how a reconciler reports its progress.
func (l *statusLoops) noteFailure(request reconcile.Request, text string) {
	failure := failureText{hash: maphash.String(l.seed, text), at: l.clock.Now(), primary: l.primary(request)}
	if previous, ok := l.ongoing(request, failure.primary); ok && previous.hash != failure.hash {
		failure.newInRow = previous.newInRow + 1
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sweep()
	l.latest[request] = failure
}

// noteOther is for a reconcile that ended in any other way.
func (l *statusLoops) noteOther(request reconcile.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sweep()
	delete(l.latest, request)
}

// isLooping reports whether a wake-up of this key should wait.
func (l *statusLoops) isLooping(request reconcile.Request) bool {
	l.mu.Lock()
	suspect := l.latest[request].newInRow >= statusLoopTexts
	l.mu.Unlock()
	if suspect {
		_, suspect = l.ongoing(request, l.primary(request))
	}
	return suspect
}

// ongoing returns the key's latest failure, unless that is too long ago or its
// object has been edited or deleted since.
func (l *statusLoops) ongoing(request reconcile.Request, primary client.Object) (failureText, bool) {
	l.mu.Lock()
	failure, ok := l.latest[request]
	l.mu.Unlock()
	return failure, ok && l.clock.Since(failure.at) < statusLoopGap && !queue.ChangedOutsideStatus(failure.primary, primary)
}

// sweep needs l.mu. It drops the failures of keys that have not run again.
func (l *statusLoops) sweep() {
	if l.clock.Since(l.sweptAt) < statusLoopGap {
		return
	}
	l.sweptAt = l.clock.Now()
	maps.DeleteFunc(l.latest, func(_ reconcile.Request, failure failureText) bool {
		return l.sweptAt.Sub(failure.at) >= statusLoopGap
	})
}

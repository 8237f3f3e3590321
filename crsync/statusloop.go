package crsync

import (
	"context"
	"hash/maphash"
	"maps"
	"sync"
	"time"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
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

// note is told how each reconcile has ended, and reports whether its key is in a loop.
// A quiet Incomplete does not count, since that is how a reconciler reports progress.
func (l *statusLoops) note(ctx context.Context, request reconcile.Request, status update.Status, next update.Next) bool {
	if !next.Failing || status.Kind() == update.KindRecoverable {
		l.change(func() { delete(l.latest, request) })
		return false
	}
	failure := failureText{hash: maphash.String(l.seed, status.Message()), at: l.clock.Now(), primary: l.primary(request)}
	if previous, ok := l.ongoing(request, failure.primary); ok && previous.hash != failure.hash {
		failure.newInRow = previous.newInRow + 1
	}
	l.change(func() { l.latest[request] = failure })
	if failure.newInRow == statusLoopTexts {
		log.FromContext(ctx).Info("A failure has a new text each time, so its own status writes may be waking it; its events now wait, except an edit or deletion",
			"wait", statusLoopDelay)
	}
	return failure.newInRow >= statusLoopTexts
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

// change edits l.latest. Now and then it also drops the keys that have not run again.
func (l *statusLoops) change(edit func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit()
	if l.clock.Since(l.sweptAt) >= statusLoopGap {
		l.sweptAt = l.clock.Now()
		maps.DeleteFunc(l.latest, func(_ reconcile.Request, failure failureText) bool {
			return l.sweptAt.Sub(failure.at) >= statusLoopGap
		})
	}
}

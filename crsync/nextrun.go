package crsync

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// nextRun says when a key runs again after a reconcile.
//
// What a reconciler returns cannot say all of it: there is no floor under a
// backoff, no delay beside an error, and nothing that tells Result.Requeue from a
// failure. So the wrapper leaves a nextRun with the queue, which acts on it at
// Done. The controller's own call for the same result only supplies the priority.
type nextRun struct {
	forget bool

	retry   bool // retry follows a failure, and counts against the retry budget.
	atLeast time.Duration
	requeue bool // requeue has the limiter's delay too, but is no failure.

	delay       time.Duration
	delayInLane bool

	// expected is the controller's call, less its priority. It is zero once that
	// has come, or if none will.
	expected priorityqueue.AddOpts
	priority *int // priority is the one that came with it.
}

// These methods make a nextRun the update.Requeuer that the Policy writes to.

func (n *nextRun) Forget(reconcile.Request)                      { n.forget = true }
func (n *nextRun) AddRateLimited(reconcile.Request)              { n.retry = true }
func (n *nextRun) AddAfter(_ reconcile.Request, d time.Duration) { n.delay = d }

func (n *nextRun) AddAfterInLane(_ reconcile.Request, d time.Duration) {
	n.delay, n.delayInLane = d, true
}

func (n *nextRun) AddRateLimitedAfter(_ reconcile.Request, atLeast time.Duration) {
	n.retry, n.atLeast = true, atLeast
}

// completedBy adds what the controller is about to be told. Its cases are those
// of the controller's reconcileHandler, in the same order.
func (n nextRun) completedBy(result reconcile.Result, err error) nextRun {
	switch {
	case err != nil:
		n.expected.RateLimited = !isTerminal(err)
	case result.RequeueAfter > 0:
		n.expected.After = result.RequeueAfter
		if n.delay == 0 {
			n.delay, n.delayInLane = result.RequeueAfter, true
		}
	case result.Requeue: //nolint:staticcheck // It is deprecated, and reconcilers still return it.
		n.expected.RateLimited, n.requeue, n.forget = true, true, false
	}
	return n
}

package crsync

import (
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/update"
)

// nextRun says when a key runs again after a reconcile.
//
// What a reconciler returns cannot say all of it: there is no floor under a
// backoff, no delay beside an error, and nothing that tells Result.Requeue from a
// failure. So the wrapper leaves a nextRun with the queue, which acts on it at
// Done. The controller's own call for the same result only supplies the priority.
type nextRun struct {
	update.Next

	// requeue has the limiter's delay as a retry does, but follows no failure and so
	// does not count against the retry budget.
	requeue bool

	// expected is the controller's call, less its priority. It is zero once that
	// has come, or if none will.
	expected priorityqueue.AddOpts
	priority int // priority is the one that came with that call.
}

// newNextRun joins the Policy's decision to what the controller is about to be told.
// Its cases are those of the controller's reconcileHandler, in the same order.
func newNextRun(decided update.Next, result reconcile.Result, err error) nextRun {
	n := nextRun{Next: decided, priority: syncPriority}
	switch {
	case err != nil:
		n.expected.RateLimited = !isTerminal(err)
	case result.RequeueAfter > 0:
		n.expected.After = result.RequeueAfter
		if n.Delay == 0 {
			n.Delay, n.KeepLane = result.RequeueAfter, true
		}
	case result.Requeue: //nolint:staticcheck // It is deprecated, and reconcilers still return it.
		n.expected.RateLimited, n.requeue, n.Forget = true, true, false
	}
	return n
}

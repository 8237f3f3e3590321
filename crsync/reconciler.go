package crsync

import (
	"context"
	"errors"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/update"
)

// Wrap returns r under the Controller's Policy, for the builder's Complete.
//
// A Result and a reconcile.TerminalError mean what they always do, and an error
// from [update.Status.Err] means its Status. Events are about the primary object
// unless that Status names another. A panic is left to controller-runtime.
//
// Every error but an Incomplete counts in controller-runtime's metrics. Its line
// "Reconciler error" is written when the Policy reports the failure; repeats and
// routine failures, such as an early Conflict, are logged at V(2).
//
// If a Fatal, or an Incomplete that is not quiet, has had a new text three times in
// a row with no edit between, the key's own status writes are probably waking it.
// Its events then wait ten seconds, except an edit or deletion of the primary object.
func (c *Controller) Wrap(r reconcile.Reconciler) reconcile.Reconciler {
	if r == nil {
		panic("crsync: Controller.Wrap: the reconciler is nil")
	}
	return c.reconciler(func(ctx context.Context, request reconcile.Request) ending {
		result, err := r.Reconcile(ctx, request)
		status := update.FromError(err)
		if status.Kind() != update.KindFatal && isTerminal(err) {
			status = update.Fatal(err)
		}
		return ending{result, err, status}
	})
}

// Sync is [Controller.Wrap] for a function that returns a Status, and so can also
// report a Success for an Event. The Status alone decides on a retry: to stop
// them, return [update.Fatal] and not a TerminalError.
func (c *Controller) Sync(sync func(context.Context, reconcile.Request) update.Status) reconcile.Reconciler {
	if sync == nil {
		panic("crsync: Controller.Sync: the function is nil")
	}
	return c.reconciler(func(ctx context.Context, request reconcile.Request) ending {
		status := sync(ctx, request)
		return ending{err: status.Err(), status: status}
	})
}

// ending is how a reconcile ended, in the terms of both libraries.
type ending struct {
	result reconcile.Result
	err    error
	status update.Status
}

func (c *Controller) reconciler(run func(context.Context, reconcile.Request) ending) reconcile.Func {
	return func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		ctx = log.IntoContext(ctx, unfiltered(log.FromContext(ctx)))
		q := c.queue.Load()
		if q == nil {
			c.reportMissingOptions(ctx)
		} else {
			// The controller shuts its queue down a moment after it has ended the context.
			if errors.Is(ctx.Err(), context.Canceled) {
				return reconcile.Result{}, unreportedError{ctx.Err()}
			}
			writes := newReconcileWrites(q, request)
			defer writes.end()
			ctx = writes.into(ctx)
		}

		began := time.Now()
		ended := run(ctx, request)
		next, outcome := c.applyPolicy(ctx, request, ended.status, time.Since(began))

		result, err := ended.forController(next.delay)
		if q != nil {
			q.setNext(request, next.completedBy(result, err))
			if outcome.Kind == update.KindFatal || outcome.Kind == update.KindIncomplete && !outcome.Quiet {
				q.statusLoops.noteFailure(request, ended.status.Message())
			} else {
				q.statusLoops.noteOther(request)
			}
		}
		if err != nil && !outcome.Reported {
			err = unreportedError{err}
		}
		return result, err
	}
}

// reportMissingOptions says nothing to a test that calls Reconcile itself.
func (c *Controller) reportMissingOptions(ctx context.Context) {
	if controller.ReconcileIDFromContext(ctx) != "" {
		c.missingOptionsReport.Do(func() {
			log.FromContext(ctx).Error(nil, "The controller has not got crsync's queue; pass Controller.Options to the builder's last WithOptions")
		})
	}
}

// forController returns what makes controller-runtime count the reconcile as it
// should, and schedule as nearly as it can what the Policy has asked for.
func (e ending) forController(delay time.Duration) (reconcile.Result, error) {
	switch kind := e.status.Kind(); {
	case kind == update.KindFatal && !isTerminal(e.err):
		return e.result, reconcile.TerminalError(e.err)
	case kind == update.KindRecoverable && isTerminal(e.err):
		return e.result, errors.New(e.err.Error())
	case kind == update.KindFatal, kind == update.KindRecoverable:
		return e.result, e.err
	case delay > 0:
		e.result.RequeueAfter = delay
	}
	return e.result, nil
}

func isTerminal(err error) bool { return errors.Is(err, reconcile.TerminalError(nil)) }

// unreportedError is an error whose "Reconciler error" line is dropped.
type unreportedError struct{ error }

func (e unreportedError) Unwrap() error { return e.error }

func isUnreported(err error) bool { return errors.As(err, &unreportedError{}) }

// observation passes between applyPolicy and the Policy's Observe, in the context.
type observation struct {
	logger  logr.Logger
	took    time.Duration
	outcome update.Outcome
}

type observationKey struct{}

// applyPolicy records the Events, and returns what the Policy asks of the queue.
func (c *Controller) applyPolicy(ctx context.Context, request reconcile.Request, status update.Status, took time.Duration) (next nextRun, outcome update.Outcome) {
	if status.Kind() != update.KindNoop {
		// A Join keeps the object that the Status names, if it has one.
		status = update.Join(status, update.Status{}.For(c.cachedPrimary(request)))
	}
	seen := &observation{logger: log.FromContext(ctx), took: took}
	ctx = context.WithValue(ctx, observationKey{}, seen)
	// The controller logs the errors, in the line that users' alerts look for.
	ctx = log.IntoContext(ctx, withoutErrors(seen.logger, func(error) bool { return true }))
	c.policy.Apply(ctx, &next, request, status)
	return next, seen.outcome
}

// observeWith returns the Policy's Observe, which calls the user's if there is one.
func observeWith(own func(context.Context, update.Outcome)) func(context.Context, update.Outcome) {
	return func(ctx context.Context, outcome update.Outcome) {
		if seen, ok := ctx.Value(observationKey{}).(*observation); ok {
			seen.outcome, outcome.Duration = outcome, seen.took
			ctx = log.IntoContext(ctx, seen.logger)
		}
		if own != nil {
			own(ctx, outcome)
		}
	}
}

package crsync

import (
	"context"
	"errors"
	"time"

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
// A key with no primary object, or whose CRD has no status subresource, is not slowed.
func (c *Controller) Wrap(r reconcile.Reconciler) reconcile.Reconciler {
	if r == nil {
		panic("crsync: Controller.Wrap: the reconciler is nil")
	}
	return c.reconciler(func(ctx context.Context, request reconcile.Request) reconcileResult {
		result, err := r.Reconcile(ctx, request)
		status := update.FromError(err)
		if status.Kind() != update.KindFatal && isTerminal(err) {
			status = update.Fatal(err)
		}
		ended := reconcileResult{result: result, err: err, status: status, kind: status.Kind()}
		if err == nil {
			ended.kind = update.KindSuccess // That is controller-runtime's word, and it may have done much.
		}
		return ended
	})
}

// Sync is [Controller.Wrap] for a function that returns a Status, and so can also
// report a Success for an Event. The Status alone decides on a retry: to stop
// them, return [update.Fatal] and not a TerminalError.
func (c *Controller) Sync(sync func(context.Context, reconcile.Request) update.Status) reconcile.Reconciler {
	if sync == nil {
		panic("crsync: Controller.Sync: the function is nil")
	}
	return c.reconciler(func(ctx context.Context, request reconcile.Request) reconcileResult {
		status := sync(ctx, request)
		return reconcileResult{err: status.Err(), status: status, kind: status.Kind()}
	})
}

// reconcileResult is how a reconcile ended, in the terms of both libraries.
type reconcileResult struct {
	result reconcile.Result
	err    error
	status update.Status
	kind   update.Kind // kind is what the record and the metrics call it.
}

func (c *Controller) reconciler(run func(context.Context, reconcile.Request) reconcileResult) reconcile.Func {
	return func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		ctx = log.IntoContext(ctx, unfiltered(log.FromContext(ctx)))
		q, returned := c.queue.Load(), false
		if q == nil {
			c.reportMissingOptions(ctx)
		} else {
			// The controller shuts its queue down a moment after it has ended the context.
			if errors.Is(ctx.Err(), context.Canceled) {
				return reconcile.Result{}, unreportedError{ctx.Err()}
			}
			writes := newReconcileWrites(q, request)
			defer func() {
				writes.end()
				if !returned {
					q.noteResult(request, resultPanic, "", true)
				}
			}()
			ctx = writes.into(ctx)
		}

		began := time.Now()
		ended := run(ctx, request)
		returned = true
		next := c.decide(ctx, request, ended.status, time.Since(began))

		result, err := ended.forController(next.Delay)
		if q != nil {
			q.setNext(request, newNextRun(next, result, err))
			message := ended.status.Message()
			if q.statusLoops.note(ctx, request, ended.status, next) {
				message = "(its text keeps changing, so events wait 10s) " + message
			}
			q.noteResult(request, ended.kind.String(), message, next.Failing)
		}
		if err != nil && !next.Reported {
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
func (r reconcileResult) forController(delay time.Duration) (reconcile.Result, error) {
	switch kind := r.status.Kind(); {
	case kind == update.KindFatal && !isTerminal(r.err):
		return r.result, reconcile.TerminalError(r.err)
	case kind == update.KindRecoverable && isTerminal(r.err):
		return r.result, errors.New(r.err.Error())
	case kind == update.KindFatal, kind == update.KindRecoverable:
		return r.result, r.err
	case delay > 0:
		r.result.RequeueAfter = delay
	}
	return r.result, nil
}

func isTerminal(err error) bool { return errors.Is(err, reconcile.TerminalError(nil)) }

// unreportedError is an error whose "Reconciler error" line is dropped.
type unreportedError struct{ error }

func (e unreportedError) Unwrap() error { return e.error }

func isUnreported(err error) bool { return errors.As(err, &unreportedError{}) }

// decide records the Events and the log lines, and returns what happens next.
func (c *Controller) decide(ctx context.Context, request reconcile.Request, status update.Status, took time.Duration) update.Next {
	if status.Kind() != update.KindNoop {
		// A Join keeps the object that the Status names, if it has one.
		status = update.Join(status, update.Status{}.For(c.cachedPrimary(request)))
	}
	return c.policy.Decide(ctx, request, status.Took(took))
}

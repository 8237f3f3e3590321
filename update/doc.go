// Package update records how a sync ended, and turns that into the right
// retry, Event, log line and condition.
//
// A sync function returns a [Status] of one of five kinds:
//
//	Kind         Use it when                    Next attempt       Event
//	Success      it made a change               none               Normal
//	Noop         there was nothing to do        none               none
//	Fatal        only an edit can help          none               Warning
//	Recoverable  trying again may help          with backoff       Warning
//	Incomplete   it waits for something else    after five seconds Warning
//
// A Status is a value, not an error, and its zero value is a Noop.
// [Status.Err] carries it through code that returns errors and [FromError]
// recovers it; any other error is Recoverable, so nothing is given up on
// unless you say Fatal. [Join] combines the steps of one sync, and
// [Status.For] names the object that Events are about. [Status.Quiet] marks a
// failure as routine, and [Status.SetConditions] writes the result into an
// object's status.
//
// A [Policy] acts on each Status. Choose the entry point that fits your
// controller: [Policy.Run] runs the workers for you, [Policy.Apply] goes into a
// worker loop that you already have, and [Policy.Result] ends a
// controller-runtime Reconcile. All three carry out what [Policy.Decide] says,
// which you can also call yourself.
//
// A Policy reports changes, not retries: a key that keeps failing in the same way
// gets one Warning and one log line, and another each [Options.RepeatAfter], which
// is 30 minutes by default.
package update

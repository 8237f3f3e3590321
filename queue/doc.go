// Package queue decides when a controller's keys are synced: a user's change
// now, and the routine work of a restart or a resync spread out over time.
//
// An [Enqueuer] is the event handler for the kind that the controller owns. It
// works with any workqueue. [Enqueuer.Related] gives the handlers for other
// kinds, such as children ([Owner]) and referenced Secrets ([Referrers]). The
// first row that matches an event says what happens:
//
//	Event                                  Owned kind          Related kind
//	in the initial list                    spread if settled   spread
//	created later, or deleted              now                 now
//	replayed by a resync or a relist       spread              nothing
//	new UID, deletion begun, or the
//	  observed generation went back        now                 now
//	new generation                         now                 now
//	labels, annotations, finalizers,
//	  owners; at generation 0, any field
//	  outside status                       now                 now
//	status alone                           nothing             now
//
// "Now" is the queue's Add. "Spread" is its AddAfter, with delays laid evenly
// over [Options.Window]. [Options] and [RelatedOptions] adjust the rows.
//
// [Queue] is an optional replacement for client-go's rate-limiting queue. It
// serves keys from Add before those whose delay ran out, starves neither, and
// can cancel a delay. [Backoff] is a rate limiter under which failing keys do
// not slow each other down.
//
// # What to know
//
//   - A resync enqueues failing keys too. It retries a key that failed for
//     good, and can cut a backoff short.
//   - An object can go unsynced for the resync period plus the window.
//   - A controller that writes a changing annotation to its own objects wakes
//     itself each time, unless [Options.Changed] ignores that annotation.
//   - Under leader election, add the handlers once leading. Otherwise the
//     window passes on standby and the new leader syncs everything at once.
package queue

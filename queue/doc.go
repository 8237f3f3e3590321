// Package queue decides when a controller's keys are synced: a user's change
// now, the routine work of a restart or a resync spread out over time, and
// nothing before the cache shows what the key's last sync wrote.
//
// An [Enqueuer] is the event handler for the controller's primary kind, the one
// that its keys name. It works with any workqueue. [Enqueuer.Related] gives the
// handlers for other kinds, such as children ([Owner]) and referenced Secrets
// ([Referrers]). The first row that matches an event says what happens:
//
//	Event                                      Primary kind    Related kind
//	in the initial list, and settled           spread          spread
//	  being deleted, or edited since its sync  now             spread
//	  otherwise                                background      spread
//	created later, or deleted                  now             now
//	replayed by a resync or a relist           spread          nothing
//	  with other content, as after a restore   spread          spread
//	a new UID, the beginning of a deletion, or
//	  an observed generation that went back    now             now
//	a new generation                           now             now
//	anything else outside the status           now             now
//	the status                                 now, paced      now
//
// "Now" is the queue's Add, and "background" its AddAfter with no delay.
// "Spread" is background work at times laid evenly over [Options.Window]. [Options]
// and [RelatedOptions] adjust the rows. A creation, a deletion, a new UID or an edit
// that raises the generation also resets the key's paces and its backoff.
//
// [Queue] is an optional replacement for client-go's rate-limiting queue. It
// serves keys from Add before those whose delay ran out, and starves neither. It
// can hold a key until its writes are cached ([Queue.Track]), bound the retries
// in an outage ([Config.RetryRate]) and share the workers among tenants ([NewFair]).
// It says why a key ran and what it waits for ([Queue.Explain], [Queue.Handler]).
// [Backoff] is a rate limiter under which failing keys do not slow each other down.
//
// # What to know
//
//   - A resync enqueues failing keys too. It retries a key that failed for
//     good, and can cut a backoff short.
//   - An object can go unsynced for the resync period plus the window.
//   - A settled object waits for the window after a restart even if its labels or
//     its children changed meanwhile, since neither shows in its generation.
//   - A controller that writes a changing annotation to its own objects wakes
//     itself each time, unless [Options.Changed] ignores that annotation.
//   - Under leader election, add the handlers once leading. Otherwise the
//     window passes on standby and the new leader syncs everything at once.
package queue

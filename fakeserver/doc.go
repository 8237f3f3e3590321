// Package fakeserver makes fake clientsets behave as an API server does where
// controllers go wrong, so that a unit test can find a duplicate child, a
// stuck status or a loop of writes.
//
// [Serve] takes generated fake clientsets and the dynamic fake. From then on
// they set UIDs, resourceVersions and generations, answer a stale update with
// Conflict, keep status and spec apart, and honour generateName, finalizers,
// preconditions, dry runs and selectors. They do no defaulting, validation or
// garbage collection.
//
// [Server.Lag], [Server.Expire] and [Server.LoseReply] each cause one fault.
// [Server.Disturb] causes a seeded mix that a right controller survives, and
// [Server.Settle] waits, in the virtual time of [testing/synctest], until the
// controller has stopped writing.
//
// A write straight to a clientset's Tracker gets a version and an event, and
// is never refused. Use that for the test's own writes.
package fakeserver

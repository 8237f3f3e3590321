// Package ctrlsync holds no code. It maps the packages below it, which are
// plumbing for Kubernetes controllers. None imports another, so take them one at
// a time into the controller that you have.
//
//   - [github.com/ctrlsync/ctrlsync/update] turns the result of a sync into a
//     retry, an Event, a log line and conditions.
//   - [github.com/ctrlsync/ctrlsync/queue] decides when a key is synced: changes
//     first, restarts spread out, retries bounded, and never before the cache
//     shows the key's own writes. It also says why a key ran.
//   - [github.com/ctrlsync/ctrlsync/informer] makes informers with smaller caches,
//     even resyncs, and errors that name their cause.
//   - [github.com/ctrlsync/ctrlsync/typemeta] gives objects their kind, and
//     children their controller.
//   - [github.com/ctrlsync/ctrlsync/schemadefaults] and its command keep a CRD
//     upgrade from changing stored objects, and
//     [github.com/ctrlsync/ctrlsync/schemadefaults/templatehash] hashes a pod
//     template in a way that lasts.
//   - [github.com/ctrlsync/ctrlsync/fakeserver] is an API server for unit tests,
//     which finds a controller's bugs under crashes, lost replies and lag.
//
// With controller-runtime, start from [github.com/ctrlsync/ctrlsync/crsync], a
// module of its own that puts the packages together.
//
// # Versions
//
// The module requires the oldest releases that it works with, Go 1.25 and
// client-go v0.34, so that adding it upgrades nothing. crsync requires
// controller-runtime v0.22 in the same way. Newer releases count as supported
// once the tests pass on them, and the README lists those. A minimum rises only
// when no one source can serve both it and the newest release.
//
// The exported API only grows, and the hash of a template never changes.
package ctrlsync

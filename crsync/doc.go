// Package crsync brings ctrlsync to a controller-runtime operator, which keeps
// its For, Owns and Watches, its predicates and the body of its Reconcile.
//
// [New] makes a [Controller] for one controller. Its [Controller.Options] and
// [Controller.Wrap] go into the builder. Restarts and resyncs are then spread,
// routine work is never starved, and a failure that repeats is logged once.
//
// [Install] is optional, and comes before the manager is made. A reconcile then
// never reads a cache that lacks the writes of the one before it, and
// [Caches.Check] names the kind and the cause when a cache cannot sync.
//
// [Controller.Handler] serves a page that says why a request ran and what it waits
// for. These metrics are in controller-runtime's registry, labelled by controller:
//
//	ctrlsync_syncs_total           by result: a kind of Status, or Panic; under Wrap a nil error is a Success
//	ctrlsync_keys                  by state: ready, held, delayed or syncing
//	ctrlsync_looping_keys          keys whose own reconciles keep them busy
//	ctrlsync_cache_timeouts_total  holds that lasted for all of CacheTimeout
//
// It works with controller-runtime v0.22 to v0.25.
package crsync

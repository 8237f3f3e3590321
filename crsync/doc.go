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
// It works with controller-runtime v0.22 to v0.25.
package crsync

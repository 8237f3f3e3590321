package crsync

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/queue"
)

// canWait reports whether a key of a first list may be spread. One with no
// object may stand for leftovers that the reconciler cleans up, so it may not.
func (c *Controller) canWait(request reconcile.Request) bool {
	obj := c.cachedPrimary(request)
	if obj == nil || obj.GetDeletionTimestamp() != nil {
		return false
	}
	if c.opts.Settled != nil {
		return c.opts.Settled(obj)
	}
	if queue.DefaultSettled(obj) {
		return true
	}
	c.unsettledHint.Do(func() {
		c.builderLogger(&request).Info("An object is not settled, so it is not spread at start; if its kind is built in or reports no observed generation, set Options.Settled")
	})
	return false
}

// cachedPrimary returns nil if the cache cannot show the object at once. The
// result shares memory with the cache.
func (c *Controller) cachedPrimary(request reconcile.Request) client.Object {
	// A read would start the informer, with a list that the operator may have no
	// permission or no memory for. Only after Install can that be known beforehand.
	if cache, ok := c.manager.GetCache().(*checkedCache); ok && cache.caches.lacksInformer(c.kind, c.primary) {
		if !cache.caches.mayAwaitCRD(c.kind) {
			c.unwatchedHint.Do(func() {
				c.builderLogger(nil).Info("The manager's cache does not watch the primary kind in the form that New was given, so no object is spread at start or named in Events; pass what For gets")
			})
		}
		return nil
	}
	// The cache uses a context only to wait for its first list.
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	obj := c.primary.DeepCopyObject().(client.Object)
	if c.manager.GetCache().Get(ended, request.NamespacedName, obj, client.UnsafeDisableDeepCopy) != nil {
		return nil
	}
	return obj
}

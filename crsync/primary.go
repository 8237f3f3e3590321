package crsync

import (
	"context"
	"slices"
	"strings"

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
	if !isBuiltIn(c.kind.Group) && queue.Settled(obj) {
		return true
	}
	c.unsettledHint.Do(func() {
		c.builderLogger(&request).Info("An object is not settled, so it is not spread at start; if its kind is built in or reports no observed generation, set Options.Settled")
	})
	return false
}

// isBuiltIn reports whether Kubernetes itself serves a group. Custom groups always
// have a dot, and can end in k8s.io.
func isBuiltIn(group string) bool {
	return !strings.Contains(group, ".") || slices.Contains([]string{
		"admissionregistration.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io", "certificates.k8s.io",
		"coordination.k8s.io", "discovery.k8s.io", "events.k8s.io", "flowcontrol.apiserver.k8s.io",
		"internal.apiserver.k8s.io", "networking.k8s.io", "node.k8s.io", "rbac.authorization.k8s.io", "resource.k8s.io",
		"scheduling.k8s.io", "storage.k8s.io", "storagemigration.k8s.io",
	}, group)
}

// cachedPrimary returns nil if the cache cannot show the object at once. The
// result shares memory with the cache.
func (c *Controller) cachedPrimary(request reconcile.Request) client.Object {
	// A read would start the informer, with a list that the operator may have no
	// permission or no memory for. Only after Install can that be known beforehand.
	if cache, ok := c.manager.GetCache().(*checkedCache); ok && cache.caches.lacksInformer(c.kind, c.primary) {
		c.unwatchedHint.Do(func() {
			c.builderLogger(nil).Info("The manager's cache does not watch the primary kind in the form that New was given, so no object is spread at start or named in Events; pass what For gets")
		})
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

package crsync_test

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlsync/ctrlsync/crsync"
	"github.com/ctrlsync/ctrlsync/crsync/internal/test/appv1"
)

func ExampleCacheOptions() {
	install := func(options *ctrl.Options) (*crsync.Caches, error) {
		return crsync.Install(options, crsync.CacheOptions{
			OnDemand: []client.Object{&corev1.Secret{}},
			Optional: []client.Object{&appv1.App{}},
		})
	}

	// The part of a reconcile that looks after the optional child:
	ensureChild := func(ctx context.Context, c client.Client, key client.ObjectKey) error {
		child := &appv1.App{}
		err := c.Get(ctx, key, child)
		if meta.IsNoMatchError(err) {
			return nil // The CRD is not installed.
		}
		// Create or update it here.
		return client.IgnoreNotFound(err)
	}
	_, _ = install, ensureChild
}

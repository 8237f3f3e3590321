package crsync_test

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/crsync"
	examplev1 "github.com/ctrlsync/ctrlsync/crsync/internal/test/appv1"
)

// These examples need a cluster, so they are compiled and not run.

func ExampleNew() {
	setupWithManager := func(mgr ctrl.Manager, r reconcile.Reconciler) error {
		c, err := crsync.New(mgr, &examplev1.App{}, crsync.Options{Window: 5 * time.Minute})
		if err != nil {
			return err
		}
		return ctrl.NewControllerManagedBy(mgr).
			For(&examplev1.App{}).
			Owns(&appsv1.Deployment{}).
			WithOptions(c.Options(controller.Options{})).
			Complete(c.Wrap(r))
	}
	_ = setupWithManager
}

func ExampleInstall() {
	run := func(ctx context.Context, options ctrl.Options) error {
		caches, err := crsync.Install(&options, crsync.CacheOptions{})
		if err != nil {
			return err
		}
		mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), options)
		if err != nil {
			return err
		}
		// Add the controllers here.
		if err := mgr.Start(ctx); err != nil {
			return errors.Join(err, caches.Check())
		}
		return nil
	}
	_ = run
}

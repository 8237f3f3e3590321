// This operator is built by test-install, outside the checkout. It needs no
// cluster: it reconciles one request from a channel, which fails once.
package main

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ctrlsync/ctrlsync/crsync"
)

func main() {
	ctrl.SetLogger(logr.Discard())
	var options ctrl.Options
	options.Metrics.BindAddress = "0"
	options.Cache.Mapper = meta.NewDefaultRESTMapper(nil) // It knows no kind, so no request is made.
	caches, err := crsync.Install(&options, crsync.CacheOptions{})
	check(err)
	mgr, err := ctrl.NewManager(&rest.Config{Host: "http://127.0.0.1:0"}, options)
	check(err)
	c, err := crsync.New(mgr, &corev1.Pod{}, crsync.Options{Window: time.Minute})
	check(err)

	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	events := make(chan event.GenericEvent, 1)
	events <- event.GenericEvent{Object: &corev1.Pod{ObjectMeta: ctrl.ObjectMeta{Name: "web"}}}
	failOnce := reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
		if len(c.Policy().Failing()) == 0 {
			return ctrl.Result{}, errors.New("the first attempt fails")
		}
		stop()
		return ctrl.Result{}, nil
	})
	check(ctrl.NewControllerManagedBy(mgr).Named("pod").WatchesRawSource(source.Channel(events, &handler.EnqueueRequestForObject{})).
		WithOptions(c.Options(controller.Options{})).Complete(c.Wrap(failOnce)))
	check(errors.Join(mgr.Start(ctx), caches.Check()))
	if !errors.Is(ctx.Err(), context.Canceled) {
		log.Fatal("the request was not retried")
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

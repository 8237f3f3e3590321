// The manager runs the App controller against the cluster in -kubeconfig, or
// the one that controller-runtime finds by itself.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlsync/ctrlsync/crsync"
	examplev1 "github.com/ctrlsync/ctrlsync/examples/controller-runtime/api/v1"
	"github.com/ctrlsync/ctrlsync/examples/controller-runtime/internal/controller"
	"github.com/ctrlsync/ctrlsync/informer"
)

type settings struct {
	manager ctrl.Options
	resync  informer.Resync
	window  time.Duration
}

func main() {
	var s settings
	flag.Var(&s.resync, "resync", "resync `periods`, such as App.example.com=30m; other kinds keep 10h")
	flag.DurationVar(&s.window, "window", 5*time.Minute, "time over which a restart or a resync is spread")
	flag.BoolVar(&s.manager.LeaderElection, "leader-elect", false, "let only one replica work at a time")
	flag.StringVar(&s.manager.LeaderElectionNamespace, "leader-election-namespace", "", "namespace of the Lease; in a pod, the pod's own")
	flag.StringVar(&s.manager.Metrics.BindAddress, "metrics-bind-address", "127.0.0.1:8080", "address of /metrics; 0 turns it off")
	flag.Parse()
	ctrl.SetLogger(klog.Background())

	if err := run(ctrl.SetupSignalHandler(), ctrl.GetConfigOrDie(), s); err != nil {
		fmt.Fprintln(os.Stderr, "manager:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, config *rest.Config, s settings) error {
	mgr, caches, err := newManager(config, s)
	if err != nil {
		return err
	}
	if err := mgr.Start(ctx); err != nil {
		return errors.Join(err, caches.Check())
	}
	return nil
}

func newManager(config *rest.Config, s settings) (ctrl.Manager, *crsync.Caches, error) {
	scheme, types := runtime.NewScheme(), runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, examplev1.AddToScheme)
	if err := types.AddToScheme(scheme); err != nil {
		return nil, nil, err
	}

	options := s.manager
	options.Scheme = scheme
	options.LeaderElectionID = "app-controller.example.com"
	options.LeaderElectionReleaseOnCancel = true
	options.Cache.DefaultTransform = informer.StripManagedFields
	caches, err := crsync.Install(&options, crsync.CacheOptions{
		Resync:   s.resync,
		OnDemand: []client.Object{&corev1.Secret{}},
	})
	if err != nil {
		return nil, nil, err
	}
	mgr, err := ctrl.NewManager(config, options)
	if err != nil {
		return nil, nil, err
	}
	return mgr, caches, (&controller.AppReconciler{Client: mgr.GetClient(), Window: s.window}).SetupWithManager(mgr)
}

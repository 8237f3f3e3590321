// The manager runs the App controller against the cluster in -kubeconfig, or
// the one that controller-runtime finds by itself.
package main

import (
	"flag"
	"fmt"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	examplev1 "github.com/ctrlsync/ctrlsync/examples/controller-runtime/api/v1"
	"github.com/ctrlsync/ctrlsync/examples/controller-runtime/internal/controller"
	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/typemeta"
)

type settings struct {
	manager ctrl.Options
	resync  informer.Resync
	window  time.Duration
}

func main() {
	s := settings{resync: informer.Resync{Kinds: map[schema.GroupKind]time.Duration{examplev1.AppKind: time.Hour}}}
	flag.Var(&s.resync, "resync", "resync `periods`, such as App.example.com=30m")
	flag.DurationVar(&s.window, "window", 5*time.Minute, "time over which a restart or a resync is spread")
	flag.BoolVar(&s.manager.LeaderElection, "leader-elect", false, "let only one replica work at a time")
	flag.StringVar(&s.manager.LeaderElectionNamespace, "leader-election-namespace", "", "namespace of the Lease; in a pod, the pod's own")
	flag.StringVar(&s.manager.Metrics.BindAddress, "metrics-bind-address", "127.0.0.1:8080", "address of /metrics; 0 turns it off")
	flag.Parse()
	ctrl.SetLogger(klog.Background())

	mgr, err := newManager(ctrl.GetConfigOrDie(), s)
	if err == nil {
		err = mgr.Start(ctrl.SetupSignalHandler())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "manager:", err)
		os.Exit(1)
	}
}

func newManager(config *rest.Config, s settings) (ctrl.Manager, error) {
	scheme, types := runtime.NewScheme(), runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, examplev1.AddToScheme)
	if err := types.AddToScheme(scheme); err != nil {
		return nil, err
	}
	// Period accepts any name, so have Config refuse one that is misspelled.
	if _, err := s.resync.Config(scheme); err != nil {
		return nil, err
	}

	options := s.manager
	options.Scheme = scheme
	options.LeaderElectionID = "app-controller.example.com"
	options.LeaderElectionReleaseOnCancel = true
	options.Cache = cache.Options{
		DefaultTransform: informer.Chain(informer.StripManagedFields, typemeta.New(scheme).Transform),
		SyncPeriod:       &s.resync.Default,
		ByObject: map[client.Object]cache.ByObject{
			&examplev1.App{}: {SyncPeriod: new(s.resync.Period(examplev1.AppKind))},
		},
	}
	mgr, err := ctrl.NewManager(config, options)
	if err != nil {
		return nil, err
	}
	return mgr, (&controller.AppReconciler{Client: mgr.GetClient(), Window: s.window}).SetupWithManager(mgr)
}

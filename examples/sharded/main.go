// Sharded is a controller that runs as several replicas, each of which serves one
// shard. replica.go wins a shard's Lease, and controller.go syncs that shard.
//
// With no flags it runs a demonstration on a fake clientset. With -kubeconfig it
// is one replica, and runs until it is interrupted or loses its Lease.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
)

func main() {
	var kubeconfig string
	flag.Func("kubeconfig", "run against the cluster in this `file`; without it, no cluster is touched", func(path string) error {
		if kubeconfig = path; path == "" {
			return errors.New("the path is empty")
		}
		return nil
	})
	var r replica
	flag.StringVar(&r.namespace, "namespace", "default", "the namespace of the ConfigMaps and the Leases")
	flag.IntVar(&r.shards, "shards", 3, "the number of shards, the same for every replica")
	flag.DurationVar(&r.window, "window", time.Minute, "the time over which a new holder spreads its first syncs")
	var logFlags flag.FlagSet
	klog.InitFlags(&logFlags)
	flag.Var(logFlags.Lookup("v").Value, "v", "the `level` of the log; 4 shows every sync")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)

	var err error
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q; to use a cluster, pass -kubeconfig FILE", flag.Arg(0))
	case kubeconfig != "":
		err = runOnCluster(ctx, kubeconfig, r)
	case flag.NFlag() > 0:
		err = errors.New("the demonstration takes no flags; to use a cluster, pass -kubeconfig FILE")
	default:
		klog.SetLogger(klog.Logger{}) // the demonstration tells its own story
		err = demonstrate(ctx, os.Stdout)
	}
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "sharded:", err)
		os.Exit(1)
	}
}

func runOnCluster(ctx context.Context, kubeconfig string, r replica) error {
	switch {
	case r.shards < 1:
		return fmt.Errorf("-shards is %d; use at least 1", r.shards)
	case r.window < 0:
		return fmt.Errorf("-window is %v; use a positive duration, or zero for no delay", r.window)
	case r.namespace == "":
		return errors.New("-namespace is empty")
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	r.identity = host + "-" + rand.String(8)

	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	config.QPS, config.Burst = 50, 100
	if r.client, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	// The Leases get a client of their own, so that busy syncs cannot use up its
	// rate limit. Its timeout leaves time to try a renewal again.
	leaseConfig := *config
	leaseConfig.Timeout = renewDeadline / 2
	if r.leases, err = coordinationv1.NewForConfig(&leaseConfig); err != nil {
		return err
	}
	return r.run(ctx)
}

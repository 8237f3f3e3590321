// Quickstart is a small controller built on ctrlsync; controller.go is the part
// to copy. With no flags it runs a demonstration on a fake clientset. With
// -kubeconfig it runs against that cluster until it is interrupted.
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

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/events"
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
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)

	var err error
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q; to use a cluster, pass -kubeconfig FILE", flag.Arg(0))
	case kubeconfig == "":
		klog.SetLogger(klog.Logger{}) // the account replaces the log
		err = demonstrate(ctx, os.Stdout)
	default:
		err = runOnCluster(ctx, kubeconfig)
	}
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "quickstart:", err)
		os.Exit(1)
	}
}

func runOnCluster(ctx context.Context, kubeconfig string) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	return runWith(ctx, config)
}

func runWith(ctx context.Context, config *rest.Config) error {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	broadcaster := events.NewBroadcaster(&events.EventSinkImpl{Interface: client.EventsV1()})
	defer broadcaster.Shutdown()
	if err := broadcaster.StartRecordingToSinkWithContext(ctx); err != nil {
		return err
	}

	c, err := newController(client, broadcaster.NewRecorder(scheme.Scheme, "example.com/quickstart"), time.Minute)
	if err != nil {
		return err
	}
	return c.run(ctx)
}

package faults_test

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// startReplica campaigns until stop is called, and runs a controller whenever
// it leads. It does not release the lease, so a standby must wait that out, as
// after a crash.
func startReplica(ctx context.Context, name string, leases kubernetes.Interface, config *rest.Config, w *witness) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	terms := make(chan context.Context)
	election := leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: testkit.Namespace, Name: "widgets"},
			Client:    leases.CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: name},
		},
		LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: time.Second,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) {
				select {
				case terms <- term:
				case <-term.Done():
				}
			},
			OnStoppedLeading: func() {},
		},
	}
	running.Go(func() {
		for ctx.Err() == nil {
			leaderelection.RunOrDie(ctx, election)
		}
	})
	// One goroutine serves the terms, so that each ends before the next begins.
	running.Go(func() {
		for {
			select {
			case term := <-terms:
				lead(term, config, name, w)
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

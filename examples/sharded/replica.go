package main

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"
)

// A holder that cannot renew gives up retryPeriod plus renewDeadline after its
// last renewal, and the others wait for leaseDuration. Its syncs have the three
// seconds in between to end.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

const leasePrefix = "sharded-"

var errLeaseLost = errors.New("the Lease could not be renewed")

// replica is one process. All replicas are alike: each asks for every shard and
// keeps the first that it wins, so one that wins none is a standby for all.
type replica struct {
	client    kubernetes.Interface
	leases    coordinationv1.LeasesGetter
	identity  string
	namespace string
	shards    int
	window    time.Duration
}

// run serves one shard until ctx ends or the Lease is lost. After a loss the
// process should exit, and come back as a standby.
func (r replica) run(ctx context.Context) error {
	won := make(chan term, r.shards)
	resign := map[string]func(){}
	for i := range r.shards {
		shard := strconv.Itoa(i)
		// The Lease is renewed after ctx has ended too, until the last sync returns.
		stop, err := r.campaign(context.WithoutCancel(ctx), shard, won)
		if err != nil {
			return err
		}
		defer stop()
		resign[shard] = stop
	}

	select {
	case <-ctx.Done():
		return nil
	case first := <-won:
		for shard, stop := range resign {
			if shard != first.shard {
				stop()
			}
		}
		return r.serve(ctx, first)
	}
}

// term is the time for which a replica holds a shard's Lease.
type term struct {
	shard   string
	holding context.Context
}

// serve returns when every sync has ended.
func (r replica) serve(ctx context.Context, t term) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.holding, cancel)()

	err := runController(ctx, r.client, r.namespace, t.shard, r.window)
	switch {
	case t.holding.Err() != nil:
		return errLeaseLost
	case ctx.Err() != nil:
		return nil // also if the caches were still filling
	}
	return err
}

// campaign tries for the shard's Lease, and sends to won if it gets it. The
// function that it returns ends the campaign and gives the Lease up.
func (r replica) campaign(ctx context.Context, shard string, won chan<- term) (resign func(), err error) {
	lock := &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: r.namespace, Name: leasePrefix + shard},
		Client:     r.leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: r.identity},
	}
	// ReleaseOnCancel stays off. After a failed renewal it tries to release the
	// Lease before it ends the term, so the syncs would go on past the Lease.
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(holding context.Context) { won <- term{shard, holding} },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return nil, err
	}

	electing, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { elector.Run(electing) })
	return sync.OnceFunc(func() {
		cancel()
		running.Wait()
		if err := release(ctx, lock); err != nil {
			klog.FromContext(ctx).Error(err, "The Lease was not released, and is left to expire", "shard", shard)
		}
	}), nil
}

// release gives up the Lease if this replica has it, so that a standby need not
// wait for it to expire.
func release(ctx context.Context, lock resourcelock.Interface) error {
	ctx, cancel := context.WithTimeout(ctx, retryPeriod)
	defer cancel()
	record, _, err := lock.Get(ctx)
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return err
	case record.HolderIdentity != lock.Identity():
		return nil
	}
	record.HolderIdentity = ""
	return lock.Update(ctx, *record)
}

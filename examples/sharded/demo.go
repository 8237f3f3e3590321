package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"
)

const (
	demoNamespace = "shop"
	demoShards    = 3
)

func configMap(name string, shard int) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: demoNamespace, Name: name, Labels: map[string]string{shardLabel: strconv.Itoa(shard)}},
		Data:       map[string]string{"text": "this is " + name},
	}
}

// shardState is what the cluster shows of one shard.
type shardState struct {
	holder  string
	secrets []string
}

func readShards(ctx context.Context, client *fake.Clientset) ([]shardState, error) {
	shards := make([]shardState, demoShards)
	for i := range shards {
		shard := strconv.Itoa(i)
		if lease, err := client.CoordinationV1().Leases(demoNamespace).Get(ctx, leasePrefix+shard, metav1.GetOptions{}); err == nil {
			shards[i].holder = ptr.Deref(lease.Spec.HolderIdentity, "")
		}
		secrets, err := client.CoreV1().Secrets(demoNamespace).List(ctx, metav1.ListOptions{LabelSelector: shardLabel + "=" + shard})
		if err != nil {
			return nil, err
		}
		for _, secret := range secrets.Items {
			shards[i].secrets = append(shards[i].secrets, secret.Name)
		}
		slices.Sort(shards[i].secrets)
	}
	return shards, nil
}

// demo runs replicas in one process, on one fake clientset.
type demo struct {
	client   *fake.Clientset
	out      io.Writer
	replicas sync.WaitGroup
	fail     context.CancelCauseFunc
	shards   []shardState // as await last saw them
}

func demonstrate(ctx context.Context, out io.Writer) error {
	ctx, fail := context.WithCancelCause(ctx)
	d := &demo{out: out, fail: fail, client: fake.NewClientset(
		configMap("cart", 0), configMap("mail", 0), configMap("news", 1), configMap("pay", 1), configMap("search", 2), configMap("web", 2),
	)}
	d.client.PrependWatchReactor("*", d.watchByLabel)
	defer d.replicas.Wait()
	defer fail(nil)

	// A plain fake never answers with a Conflict, so two replicas that asked at once
	// could both get a Lease. They start one after the other.
	stop := map[string]func(){}
	for i := range demoShards {
		name := fmt.Sprint("replica-", i)
		stop[name] = d.start(ctx, name)
		if err := d.await(ctx, func() bool {
			return slices.ContainsFunc(d.shards, func(s shardState) bool { return s.holder == name && len(s.secrets) == 2 })
		}); err != nil {
			return err
		}
	}
	d.start(ctx, "standby")
	d.show("Three replicas each win a Lease, and write the Secrets of that shard. A fourth waits.")

	if _, err := d.client.CoreV1().ConfigMaps(demoNamespace).Update(ctx, configMap("cart", 1), metav1.UpdateOptions{}); err != nil {
		return err
	}
	if err := d.await(ctx, func() bool { return slices.Contains(d.shards[1].secrets, "cart") }); err != nil {
		return err
	}
	d.show(`The ConfigMap "cart" moves to shard 1. Shard 0 sees a deletion, and leaves the Secret for shard 1 to take.`)

	stop[d.shards[2].holder]()
	if err := d.await(ctx, func() bool { return d.shards[2].holder == "standby" }); err != nil {
		return err
	}
	d.show("The holder of shard 2 stops. It ends its syncs and releases the Lease, and the standby takes over.")
	return nil
}

func (d *demo) start(ctx context.Context, name string) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	r := replica{client: d.client, leases: d.client.CoordinationV1(), identity: name, namespace: demoNamespace, shards: demoShards, window: time.Minute}
	d.replicas.Go(func() {
		if err := r.run(ctx); err != nil {
			d.fail(fmt.Errorf("%s: %w", name, err))
		}
	})
	return stop
}

func (d *demo) await(ctx context.Context, done func() bool) error {
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, time.Minute, false, func(ctx context.Context) (_ bool, err error) {
		d.shards, err = readShards(ctx, d.client)
		return err == nil && done(), err
	})
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (d *demo) show(story string) {
	fmt.Fprintln(d.out, story)
	for i, s := range d.shards {
		fmt.Fprintf(d.out, "  shard %d  %-9s  %s\n", i, s.holder, strings.Join(s.secrets, ", "))
	}
}

// watchByLabel applies a watch's label selector, which a plain fake ignores. An
// object that does not match arrives as a deletion.
func (d *demo) watchByLabel(action clienttesting.Action) (bool, watch.Interface, error) {
	selector := action.(clienttesting.WatchAction).GetWatchRestrictions().Labels
	all, err := d.client.Tracker().Watch(action.GetResource(), action.GetNamespace())
	if err != nil {
		return true, nil, err
	}
	return true, watch.Filter(all, func(e watch.Event) (watch.Event, bool) {
		if selector.Matches(labels.Set(e.Object.(metav1.Object).GetLabels())) {
			return e, true
		}
		return watch.Event{Type: watch.Deleted, Object: e.Object}, e.Type == watch.Modified
	}), nil
}

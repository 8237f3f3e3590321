// Package replicas is the controller that the page on stale caches quotes. It
// keeps the Pods of each ReplicaSet, which have generated names, and counts them
// in the status. Both jobs go wrong on a cache that lags, unless writes are tracked.
package replicas

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	appslisters "k8s.io/client-go/listers/apps/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/typemeta"
	"github.com/ctrlsync/ctrlsync/update"
)

const byOwner = "owner"

var primary = schema.GroupKind{Group: "apps", Kind: "ReplicaSet"}

// Options lets a test take one safeguard away, to show what it is for.
type Options struct {
	Namespace string
	Policy    update.Options
	Untracked bool
	Unpaced   bool
}

// writes is the methods of queue.Writes.
type writes interface {
	Wrote(cache.ObjectName, metav1.Object, error)
	Deleted(cache.ObjectName, metav1.Object, error)
}

type untracked struct{}

func (untracked) Wrote(cache.ObjectName, metav1.Object, error)   {}
func (untracked) Deleted(cache.ObjectName, metav1.Object, error) {}

type controller struct {
	kube                 kubernetes.Interface
	kinds                *typemeta.Filler
	sets                 appslisters.ReplicaSetLister
	pods                 cache.Indexer
	setWrites, podWrites writes
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, kube kubernetes.Interface, opts Options) error {
	factory, factoryErr := informer.NewFactory(scheme.Scheme, informer.Options{Namespace: opts.Namespace})
	policy, policyErr := update.NewPolicy[cache.ObjectName](opts.Policy)
	if err := errors.Join(factoryErr, policyErr); err != nil {
		return err
	}
	defer factory.Shutdown()
	q := queue.New[cache.ObjectName](nil, queue.Config{})
	defer q.ShutDown()
	c := &controller{kube: kube, kinds: typemeta.New(scheme.Scheme)}
	if err := c.watch(factory, q, opts); err != nil {
		return err
	}
	factory.Start(ctx)
	if err := factory.WaitForSync(ctx); err != nil {
		return err
	}
	return policy.Run(ctx, q, 8, c.sync)
}

func (c *controller) watch(factory *informer.Factory, q *queue.Queue[cache.ObjectName], opts Options) error {
	sets, setsErr := informer.For(factory, c.kube.AppsV1().ReplicaSets)
	pods, podsErr := informer.For(factory, c.kube.CoreV1().Pods)
	enqueuer, enqueuerErr := queue.NewEnqueuer(q, queue.ByName, queue.Options{})
	if err := errors.Join(setsErr, podsErr, enqueuerErr); err != nil {
		return err
	}
	c.sets, c.pods = appslisters.NewReplicaSetLister(sets.GetIndexer()), pods.GetIndexer()

	c.setWrites, setsErr = q.Track(sets)
	c.podWrites, podsErr = q.Track(pods)
	if err := errors.Join(setsErr, podsErr); err != nil {
		return err
	}
	if opts.Untracked {
		c.setWrites, c.podWrites = untracked{}, untracked{}
	}

	paced := queue.RelatedOptions{Pace: queue.Pace{Burst: 10, Interval: 45 * time.Second}}
	if opts.Unpaced {
		paced = queue.RelatedOptions{}
	}
	_, setsErr = sets.AddEventHandler(enqueuer)
	_, podsErr = pods.AddEventHandler(enqueuer.Related(queue.Owner(primary), paced))
	return errors.Join(setsErr, podsErr, pods.AddIndexers(cache.Indexers{byOwner: func(obj any) ([]string, error) {
		if owner := metav1.GetControllerOf(obj.(*corev1.Pod)); owner != nil {
			return []string{string(owner.UID)}, nil
		}
		return nil, nil
	}}))
}

func (c *controller) sync(ctx context.Context, key cache.ObjectName) update.Status {
	set, err := c.sets.ReplicaSets(key.Namespace).Get(key.Name)
	if err != nil || set.DeletionTimestamp != nil {
		return update.Noop("deleted") // A lister's only error is NotFound.
	}
	owned, err := c.pods.ByIndex(byOwner, string(set.UID))
	if err != nil {
		return update.FromError(err)
	}
	// An index has no order. Syncs that chose different Pods as the surplus could delete them all.
	slices.SortFunc(owned, func(a, b any) int { return cmp.Compare(a.(*corev1.Pod).Name, b.(*corev1.Pod).Name) })

	var steps []update.Status
	var running int32
	wanted := ptr.Deref(set.Spec.Replicas, 1)
	for _, obj := range owned {
		switch pod := obj.(*corev1.Pod); {
		case pod.DeletionTimestamp != nil:
		case pod.Status.Phase == corev1.PodFailed || running == wanted:
			steps = append(steps, c.deletePod(ctx, key, pod))
		default:
			running++
		}
	}
	for range wanted - running {
		steps = append(steps, c.createPod(ctx, key, set))
	}
	return update.Join(append(steps, c.writeStatus(ctx, key, set, running))...).For(set)
}

func (c *controller) createPod(ctx context.Context, key cache.ObjectName, set *appsv1.ReplicaSet) update.Status {
	want := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: set.Namespace, GenerateName: set.Name + "-"}, Spec: set.Spec.Template.Spec}
	// On OpenShift the new reference needs permission to update replicasets/finalizers.
	if err := c.kinds.SetController(set, want); err != nil {
		return update.FromError(err)
	}
	pod, err := c.kube.CoreV1().Pods(set.Namespace).Create(ctx, want, metav1.CreateOptions{})
	c.podWrites.Wrote(key, pod, err)
	return update.FromError(err)
}

func (c *controller) deletePod(ctx context.Context, key cache.ObjectName, pod *corev1.Pod) update.Status {
	err := c.kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{})
	c.podWrites.Deleted(key, pod, err)
	if apierrors.IsNotFound(err) {
		return update.Noop("the Pod is gone already")
	}
	return update.FromError(err)
}

func (c *controller) writeStatus(ctx context.Context, key cache.ObjectName, set *appsv1.ReplicaSet, running int32) update.Status {
	if set.Status.Replicas == running {
		return update.Noop("")
	}
	set = set.DeepCopy()
	set.Status.Replicas = running
	if errors.Is(ctx.Err(), context.Canceled) {
		return update.FromError(ctx.Err()) // The controller is stopping.
	}
	// The sync may have used up its deadline on the Pods.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	written, err := c.kube.AppsV1().ReplicaSets(set.Namespace).UpdateStatus(ctx, set, metav1.UpdateOptions{})
	c.setWrites.Wrote(key, written, err)
	if apierrors.IsNotFound(err) {
		return update.Recoverable(err).Quiet() // Deleted meanwhile; if it lasts, it is reported.
	}
	return update.FromError(err)
}

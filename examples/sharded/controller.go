package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/typemeta"
	"github.com/ctrlsync/ctrlsync/update"
)

// The controller copies the "text" of each ConfigMap that has shardLabel to a
// child Secret of the same name. Deleting that Secret under a finalizer stands
// for any cleanup that the garbage collector cannot do.
const (
	shardLabel = "example.com/shard"
	finalizer  = "example.com/sharded"
)

var (
	primaryKind = schema.GroupKind{Kind: "ConfigMap"}
	childKind   = schema.GroupKind{Kind: "Secret"}
)

// controller syncs one shard of one namespace.
type controller struct {
	shard string
	kinds *typemeta.Filler

	configMaps       typedcorev1.ConfigMapInterface
	cachedConfigMaps corelisters.ConfigMapNamespaceLister
	configMapWrites  *queue.Writes[cache.ObjectName]

	secrets       typedcorev1.SecretInterface
	cachedSecrets corelisters.SecretNamespaceLister
	secretWrites  *queue.Writes[cache.ObjectName]
}

// runController syncs the shard until ctx ends, and returns when every sync has.
func runController(ctx context.Context, client kubernetes.Interface, namespace, shard string, window time.Duration) error {
	inShard := informer.KindOptions{Labels: labels.Set{shardLabel: shard}.AsSelector()}
	factory, err := informer.NewFactory(scheme.Scheme, informer.Options{
		Namespace: namespace,
		Kinds:     map[schema.GroupKind]informer.KindOptions{primaryKind: inShard, childKind: inShard},
		Transform: informer.StripManagedFields,
	})
	if err != nil {
		return err
	}
	defer factory.Shutdown()
	configMaps, configMapsErr := informer.For(factory, client.CoreV1().ConfigMaps)
	secrets, secretsErr := informer.For(factory, client.CoreV1().Secrets)
	policy, policyErr := update.NewPolicy[cache.ObjectName](update.Options{SyncTimeout: time.Minute})
	if err := errors.Join(configMapsErr, secretsErr, policyErr); err != nil {
		return err
	}

	c := &controller{
		shard:            shard,
		kinds:            typemeta.New(scheme.Scheme),
		configMaps:       client.CoreV1().ConfigMaps(namespace),
		cachedConfigMaps: corelisters.NewConfigMapLister(configMaps.GetIndexer()).ConfigMaps(namespace),
		secrets:          client.CoreV1().Secrets(namespace),
		cachedSecrets:    corelisters.NewSecretLister(secrets.GetIndexer()).Secrets(namespace),
	}
	workQueue := queue.New[cache.ObjectName](nil, queue.Config{Name: "sharded"})
	defer workQueue.ShutDown()
	if err := c.watch(workQueue, configMaps, secrets, window); err != nil {
		return err
	}

	factory.Start(ctx)
	waiting, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if err := factory.WaitForSync(waiting); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Serving", "shard", shard,
		"configMaps", len(configMaps.GetStore().ListKeys()), "secrets", len(secrets.GetStore().ListKeys()))
	return policy.Run(ctx, workQueue, 2, c.sync)
}

func (c *controller) watch(workQueue *queue.Queue[cache.ObjectName], configMaps, secrets cache.SharedInformer, window time.Duration) (err error) {
	if c.configMapWrites, err = workQueue.Track(configMaps); err != nil {
		return err
	}
	if c.secretWrites, err = workQueue.Track(secrets); err != nil {
		return err
	}
	enqueuer, err := queue.NewEnqueuer(workQueue, queue.ByName, queue.Options{
		Window: window,
		// A ConfigMap has no status, but the finalizer shows that some replica has
		// seen it. A custom resource with status.observedGeneration needs no such line.
		Settled: hasFinalizer,
	})
	if err != nil {
		return err
	}
	_, primaryErr := configMaps.AddEventHandler(enqueuer)
	_, childErr := secrets.AddEventHandler(enqueuer.Related(queue.Owner(primaryKind), queue.RelatedOptions{}))
	return errors.Join(primaryErr, childErr)
}

func hasFinalizer(obj metav1.Object) bool { return slices.Contains(obj.GetFinalizers(), finalizer) }

func (c *controller) sync(ctx context.Context, key cache.ObjectName) update.Status {
	cm, err := c.cachedConfigMaps.Get(key.Name)
	switch {
	case err != nil: // a lister's only error is NotFound
		// A move to another shard looks just like a deletion, so clean nothing up.
		return update.Noop("not in this shard")
	case cm.DeletionTimestamp != nil:
		return c.cleanUp(ctx, key, cm).For(cm)
	case !hasFinalizer(cm):
		if err := c.setFinalizers(ctx, key, cm, append(slices.Clone(cm.Finalizers), finalizer)); err != nil {
			return update.FromError(err).For(cm)
		}
	}
	return c.syncChild(ctx, key, cm).For(cm)
}

// setFinalizers meets a Conflict if cm has moved, so it never writes outside the shard.
func (c *controller) setFinalizers(ctx context.Context, key cache.ObjectName, cm *corev1.ConfigMap, finalizers []string) error {
	cm = cm.DeepCopy()
	cm.Finalizers = finalizers
	written, err := c.configMaps.Update(ctx, cm, metav1.UpdateOptions{})
	c.configMapWrites.Wrote(key, written, err)
	return err
}

func (c *controller) syncChild(ctx context.Context, key cache.ObjectName, cm *corev1.ConfigMap) update.Status {
	if child, err := c.cachedSecrets.Get(cm.Name); err == nil {
		return c.writeChild(ctx, key, cm, child)
	}

	// The child may exist under another shard's label. Either cm has just come from
	// there, or it has gone there and this cache is behind. Only the server can tell.
	child, err := c.liveChild(ctx, cm)
	if err != nil {
		return update.FromError(err)
	}
	// The child was read first, so if cm moves after this, and the next shard takes
	// the child, the write below meets a Conflict.
	live, err := c.configMaps.Get(ctx, cm.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && (live.UID != cm.UID || live.Labels[shardLabel] != c.shard):
		return update.Noop("has left this shard")
	case err != nil:
		return update.FromError(err)
	}
	return c.writeChild(ctx, key, cm, child)
}

// liveChild asks the server, and returns nil if there is no child.
func (c *controller) liveChild(ctx context.Context, cm *corev1.ConfigMap) (*corev1.Secret, error) {
	child, err := c.secrets.Get(ctx, cm.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return child, err
}

// writeChild gives the child a fixed name, and updates only the version that was
// read. So a former holder whose write arrives late cannot make a second child,
// or undo a newer write.
func (c *controller) writeChild(ctx context.Context, key cache.ObjectName, cm *corev1.ConfigMap, old *corev1.Secret) update.Status {
	child := old.DeepCopy()
	switch {
	case old == nil:
		child = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: cm.Namespace, Name: cm.Name}}
	case !metav1.IsControlledBy(old, cm):
		return update.Incomplete(fmt.Errorf("secret %s belongs to someone else", old.Name))
	case old.Labels[shardLabel] == c.shard && string(old.Data["text"]) == cm.Data["text"]:
		return update.Noop("up to date")
	}
	metav1.SetMetaDataLabel(&child.ObjectMeta, shardLabel, c.shard)
	child.Data = map[string][]byte{"text": []byte(cm.Data["text"])}
	// On OpenShift the new reference needs permission to update configmaps/finalizers.
	err := c.kinds.SetController(cm, child)
	if err != nil {
		return update.FromError(err)
	}

	if old == nil {
		child, err = c.secrets.Create(ctx, child, metav1.CreateOptions{})
	} else {
		child, err = c.secrets.Update(ctx, child, metav1.UpdateOptions{})
	}
	c.secretWrites.Wrote(key, child, err)
	if err != nil {
		return update.FromError(err)
	}
	return update.Success("wrote the Secret")
}

// cleanUp is safe in any shard: a deletion that has begun is never taken back.
func (c *controller) cleanUp(ctx context.Context, key cache.ObjectName, cm *corev1.ConfigMap) update.Status {
	if !hasFinalizer(cm) {
		return update.Noop("cleaned up")
	}
	// The child may still have another shard's label, so the cache will not do, and
	// the deletion is not reported to the queue: this cache might never show it.
	child, err := c.liveChild(ctx, cm)
	if err == nil && child != nil && metav1.IsControlledBy(child, cm) {
		err = c.secrets.Delete(ctx, child.Name, *metav1.NewPreconditionDeleteOptions(string(child.UID)))
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return update.FromError(err)
	}

	others := slices.DeleteFunc(slices.Clone(cm.Finalizers), func(f string) bool { return f == finalizer })
	if err := c.setFinalizers(ctx, key, cm, others); err != nil && !apierrors.IsNotFound(err) {
		return update.FromError(err)
	}
	return update.Success("cleaned up")
}

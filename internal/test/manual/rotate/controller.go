// Package rotate is the client-go guide's controller that reads Secrets on demand.
// It rolls a Deployment when the Secret that its annotation names has changed.
package rotate

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	appslisters "k8s.io/client-go/listers/apps/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

const (
	// SecretAnnotation names a Secret in the Deployment's namespace.
	SecretAnnotation = "example.com/secret"
	// ChecksumAnnotation is put on the pod template.
	ChecksumAnnotation = "example.com/secret-checksum"
)

type controller struct {
	kube    kubernetes.Interface
	apps    appslisters.DeploymentLister
	secrets *informer.OnDemand[*corev1.Secret]
	writes  *queue.Writes[cache.ObjectName]
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, config *rest.Config) error {
	kube, kubeErr := kubernetes.NewForConfig(config)
	factory, factoryErr := informer.NewFactory(scheme.Scheme, informer.Options{})
	policy, policyErr := update.NewPolicy[cache.ObjectName](update.Options{})
	if err := errors.Join(kubeErr, factoryErr, policyErr); err != nil {
		return err
	}
	defer factory.Shutdown()
	apps, err := informer.For(factory, kube.AppsV1().Deployments)
	if err != nil {
		return err
	}

	metadataClient, err := metadata.NewForConfig(config)
	if err != nil {
		return err
	}
	secrets, err := informer.ForOnDemand(factory, kube.CoreV1().Secrets,
		metadataClient.Resource(corev1.SchemeGroupVersion.WithResource("secrets")))
	if err != nil {
		return err
	}

	workQueue := queue.New[cache.ObjectName](nil, queue.Config{})
	defer workQueue.ShutDown()
	if err := addHandlers(workQueue, apps, secrets); err != nil {
		return err
	}
	writes, err := workQueue.Track(apps)
	if err != nil {
		return err
	}
	factory.Start(ctx)
	syncCtx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := factory.WaitForSync(syncCtx); err != nil {
		return err
	}
	c := &controller{kube, appslisters.NewDeploymentLister(apps.GetIndexer()), secrets, writes}
	return policy.Run(ctx, workQueue, 2, c.sync)
}

func addHandlers(workQueue *queue.Queue[cache.ObjectName], apps cache.SharedIndexInformer, secrets *informer.OnDemand[*corev1.Secret]) error {
	indexErr := apps.AddIndexers(cache.Indexers{"secret": func(obj any) ([]string, error) {
		return []string{secretOf(obj.(*appsv1.Deployment)).String()}, nil
	}})
	usersOf, usersErr := queue.Referrers(apps.GetIndexer(), "secret")
	enqueuer, err := queue.NewEnqueuer(workQueue, queue.ByName, queue.Options{})
	if err := errors.Join(indexErr, usersErr, err); err != nil {
		return err
	}
	_, appsErr := apps.AddEventHandler(enqueuer)
	_, err = secrets.Informer().AddEventHandler(enqueuer.Related(usersOf, queue.RelatedOptions{}))
	return errors.Join(appsErr, err)
}

func secretOf(app *appsv1.Deployment) cache.ObjectName {
	return cache.NewObjectName(app.Namespace, app.Annotations[SecretAnnotation])
}

func (c *controller) sync(ctx context.Context, key cache.ObjectName) update.Status {
	app, err := c.apps.Deployments(key.Namespace).Get(key.Name)
	if err != nil || secretOf(app).Name == "" { // A lister's only error is NotFound.
		return update.Noop("no Secret to follow")
	}
	secret, err := c.secrets.Get(ctx, secretOf(app))
	if apierrors.IsNotFound(err) {
		return update.Incomplete(err)
	}
	if err != nil {
		return update.FromError(err) // The request failed; the Secret may well exist.
	}

	checksum := Checksum(secret)
	if app.Spec.Template.Annotations[ChecksumAnnotation] == checksum {
		return update.Noop("up to date")
	}
	app = app.DeepCopy()
	metav1.SetMetaDataAnnotation(&app.Spec.Template.ObjectMeta, ChecksumAnnotation, checksum)
	app, err = c.kube.AppsV1().Deployments(key.Namespace).Update(ctx, app, metav1.UpdateOptions{})
	c.writes.Wrote(key, app, err)
	if err != nil {
		return update.FromError(err)
	}
	return update.Success("rolled for a new Secret")
}

// Checksum sums up a Secret's data. fmt prints a map in the order of its keys.
func Checksum(secret *corev1.Secret) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", secret.Data)))
}

// Package after is the controller of package before, with ctrlsync.
package after

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	appslisters "k8s.io/client-go/listers/apps/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/manual/expose"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/typemeta"
	"github.com/ctrlsync/ctrlsync/update"
)

type controller struct {
	apps     appslisters.DeploymentLister
	secrets  corelisters.SecretLister
	services serviceWriter
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, kube kubernetes.Interface, recorder record.EventRecorder) error {
	primary := schema.GroupKind{Group: "apps", Kind: "Deployment"}
	kinds := typemeta.New(scheme.Scheme)
	factory, err := informer.NewFactory(scheme.Scheme, informer.Options{
		Resync:    informer.Resync{Kinds: map[schema.GroupKind]time.Duration{primary: 10 * time.Minute}},
		Transform: informer.Chain(informer.StripManagedFields, kinds.Transform),
	})
	if err != nil {
		return err
	}
	defer factory.Shutdown()
	apps, appsErr := informer.For(factory, kube.AppsV1().Deployments)
	services, servicesErr := informer.For(factory, kube.CoreV1().Services)
	secrets, secretsErr := informer.For(factory, kube.CoreV1().Secrets)
	if err := errors.Join(appsErr, servicesErr, secretsErr); err != nil {
		return err
	}
	generated := informers.NewSharedInformerFactory(kube, 10*time.Minute)
	if err := errors.Join(informer.Plant(generated, apps), informer.Plant(generated, services), informer.Plant(generated, secrets)); err != nil {
		return err
	}

	workQueue := queue.New[cache.ObjectName](nil, queue.Config{Name: "apps"})
	defer workQueue.ShutDown()
	enqueuer, err := queue.NewEnqueuer(workQueue, queue.ByName, queue.Options{Window: 5 * time.Minute})
	if err != nil {
		return err
	}
	_, appsErr = apps.AddEventHandler(enqueuer)
	_, servicesErr = services.AddEventHandler(enqueuer.Related(queue.Owner(primary), queue.RelatedOptions{}))
	// A Secret has its app's name, and only its deletion matters.
	toApp := enqueuer.Related(sameName, queue.RelatedOptions{})
	_, secretsErr = secrets.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: toApp.OnDelete})
	serviceWrites, err := workQueue.Track(services)
	if err := errors.Join(appsErr, servicesErr, secretsErr, err); err != nil {
		return err
	}
	c := &controller{
		apps: generated.Apps().V1().Deployments().Lister(), secrets: generated.Core().V1().Secrets().Lister(),
		services: serviceWriter{kube, generated.Core().V1().Services().Lister(), kinds, serviceWrites},
	}

	factory.Start(ctx)
	syncCtx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := factory.WaitForSync(syncCtx); err != nil {
		return err
	}
	policy, err := update.NewPolicy[cache.ObjectName](update.Options{Recorder: update.LegacyRecorder(recorder)})
	if err != nil {
		return err
	}
	return policy.Run(ctx, workQueue, 4, c.syncHandler)
}

func sameName(obj metav1.Object) ([]cache.ObjectName, error) {
	return []cache.ObjectName{cache.MetaObjectToName(obj)}, nil
}

func (c *controller) syncHandler(ctx context.Context, key cache.ObjectName) update.Status {
	app, err := c.apps.Deployments(key.Namespace).Get(key.Name)
	if apierrors.IsNotFound(err) {
		return update.Noop("deleted")
	}
	if err != nil {
		return update.FromError(err)
	}
	// The Events keep the reasons that they always had.
	status := c.sync(ctx, app).For(app)
	if status.Err() != nil {
		return status.WithReason("SyncFailed")
	}
	return status.WithReason("Synced")
}

func (c *controller) sync(ctx context.Context, app *appsv1.Deployment) update.Status {
	port, err := expose.Port(app)
	if err != nil {
		return update.Fatal(err) // one Warning, no retry
	}
	if _, err := c.secrets.Secrets(app.Namespace).Get(app.Name); err != nil {
		return update.Incomplete(err) // one Warning, another look in 5 s
	}
	if created, err := c.services.Ensure(ctx, app, port); !created {
		return update.FromError(err) // backoff; or, for nil, silence
	}
	return update.Success("created the Service") // one Normal Event
}

type serviceWriter struct {
	kube   kubernetes.Interface
	lister corelisters.ServiceLister
	kinds  *typemeta.Filler
	writes *queue.Writes[cache.ObjectName]
}

// Ensure creates the app's Service unless it exists, and says whether it did.
func (s serviceWriter) Ensure(ctx context.Context, app *appsv1.Deployment, port int32) (bool, error) {
	if _, err := s.lister.Services(app.Namespace).Get(app.Name); err == nil {
		return false, nil
	}
	want := expose.Service(app, port)
	// On OpenShift the new reference needs permission to update deployments/finalizers.
	if err := s.kinds.SetController(app, want); err != nil {
		return false, err
	}
	service, err := s.kube.CoreV1().Services(app.Namespace).Create(ctx, want, metav1.CreateOptions{})
	s.writes.Wrote(cache.MetaObjectToName(app), service, err)
	if apierrors.IsAlreadyExists(err) {
		return false, update.FromError(err).Quiet().Err() // The cache should soon show it.
	}
	return err == nil, err
}

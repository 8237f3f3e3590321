// Package before is a controller on client-go alone.
package before

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	appslisters "k8s.io/client-go/listers/apps/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/internal/test/manual/expose"
)

type controller struct {
	queue    workqueue.TypedRateLimitingInterface[cache.ObjectName]
	recorder record.EventRecorder
	apps     appslisters.DeploymentLister
	secrets  corelisters.SecretLister
	services serviceWriter
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, kube kubernetes.Interface, recorder record.EventRecorder) error {
	generated := informers.NewSharedInformerFactory(kube, 10*time.Minute)
	defer generated.Shutdown()
	apps, services := generated.Apps().V1().Deployments(), generated.Core().V1().Services()
	c := &controller{
		queue:    workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[cache.ObjectName]()),
		recorder: recorder, apps: apps.Lister(), secrets: generated.Core().V1().Secrets().Lister(),
		services: serviceWriter{kube, services.Lister()},
	}
	defer c.queue.ShutDown()

	_, appsErr := apps.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    c.enqueue,
		UpdateFunc: func(_, obj any) { c.enqueue(obj) },
		DeleteFunc: c.enqueue,
	})
	_, servicesErr := services.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: c.enqueueOwner,
		UpdateFunc: func(old, obj any) {
			if old.(*corev1.Service).ResourceVersion != obj.(*corev1.Service).ResourceVersion {
				c.enqueueOwner(old)
				c.enqueueOwner(obj)
			}
		},
		DeleteFunc: c.enqueueOwner,
	})
	// A Secret has its app's name, and only its deletion matters.
	_, secretsErr := generated.Core().V1().Secrets().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: c.enqueue})
	if err := errors.Join(appsErr, servicesErr, secretsErr); err != nil {
		return err
	}

	generated.Start(ctx.Done())
	for kind, synced := range generated.WaitForCacheSync(ctx.Done()) {
		if !synced {
			return fmt.Errorf("%v did not sync", kind)
		}
	}
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for c.processNextItem(ctx) {
			}
		})
	}
	<-ctx.Done()
	c.queue.ShutDown()
	workers.Wait()
	return nil
}

func (c *controller) enqueue(obj any) {
	name, err := cache.DeletionHandlingObjectToName(obj)
	if err != nil {
		utilruntime.HandleError(err)
		return
	}
	c.queue.Add(name)
}

func (c *controller) enqueueOwner(obj any) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	child, ok := obj.(metav1.Object)
	if !ok {
		utilruntime.HandleError(fmt.Errorf("unexpected %T", obj))
		return
	}
	if owner := metav1.GetControllerOf(child); owner != nil && owner.Kind == "Deployment" {
		c.queue.Add(cache.NewObjectName(child.GetNamespace(), owner.Name))
	}
}

func (c *controller) processNextItem(ctx context.Context) bool {
	key, shutdown := c.queue.Get()
	if shutdown {
		return false
	}
	defer c.queue.Done(key)
	if err := c.syncHandler(ctx, key); err != nil {
		utilruntime.HandleErrorWithContext(ctx, err, "Sync failed", "key", key)
		c.queue.AddRateLimited(key)
		return true
	}
	c.queue.Forget(key)
	return true
}

func (c *controller) syncHandler(ctx context.Context, key cache.ObjectName) error {
	app, err := c.apps.Deployments(key.Namespace).Get(key.Name)
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	if err = c.sync(ctx, app); err != nil {
		c.recorder.Event(app, corev1.EventTypeWarning, "SyncFailed", err.Error())
	}
	return err
}

func (c *controller) sync(ctx context.Context, app *appsv1.Deployment) error {
	port, err := expose.Port(app)
	if err != nil {
		return err // retried for ever, though only an edit can help
	}
	if _, err := c.secrets.Secrets(app.Namespace).Get(app.Name); err != nil {
		return err // a Warning for each retry, and waits of up to 1,000 s
	}
	if _, err := c.services.Ensure(ctx, app, port); err != nil {
		return err
	}
	c.recorder.Event(app, corev1.EventTypeNormal, "Synced", "synced") // again at each resync
	return nil
}

type serviceWriter struct {
	kube   kubernetes.Interface
	lister corelisters.ServiceLister
}

// Ensure creates the app's Service unless it exists, and says whether it did.
func (s serviceWriter) Ensure(ctx context.Context, app *appsv1.Deployment, port int32) (bool, error) {
	if _, err := s.lister.Services(app.Namespace).Get(app.Name); err == nil {
		return false, nil
	}
	want := expose.Service(app, port)
	want.OwnerReferences = append(want.OwnerReferences, *metav1.NewControllerRef(app, appsv1.SchemeGroupVersion.WithKind("Deployment")))
	_, err := s.kube.CoreV1().Services(app.Namespace).Create(ctx, want, metav1.CreateOptions{})
	return err == nil, err
}

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

// A Tenant in the management cluster asks for a Namespace of the same name in
// the workload cluster that its spec.cluster names. The Namespace outlives it.
var tenantMapping = &meta.RESTMapping{
	GroupVersionKind: schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Tenant"},
	Resource:         schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "tenants"},
	Scope:            meta.RESTScopeRoot,
}

const (
	resyncPeriod = 10 * time.Minute
	// A cluster that has just gone silent holds a worker for this long at most.
	callTimeout = 10 * time.Second
)

type workloadCluster struct {
	client     kubernetes.Interface
	factory    *informer.Factory
	namespaces corelisters.NamespaceLister
}

type controller struct {
	management *informer.Factory
	tenants    cache.Store
	workloads  map[string]workloadCluster
	queue      *queue.Queue[string]
	policy     *update.Policy[string]
}

func newController(management dynamic.Interface, workloads map[string]kubernetes.Interface, opts update.Options) (*controller, error) {
	policy, err := update.NewPolicy[string](opts)
	if err != nil {
		return nil, err
	}
	c := &controller{policy: policy, workloads: map[string]workloadCluster{}, queue: queue.New[string](nil, queue.Config{})}
	if err := c.watch(management, workloads); err != nil {
		c.queue.ShutDown()
		return nil, err
	}
	return c, nil
}

func (c *controller) watch(management dynamic.Interface, workloads map[string]kubernetes.Interface) error {
	enqueuer, err := queue.NewEnqueuer(c.queue, cache.ObjectName.String, queue.Options{})
	if err != nil {
		return err
	}
	// Only the owned kind resyncs. That alone checks every Tenant once a period.
	c.management, err = informer.NewFactory(runtime.NewScheme(), informer.Options{Resync: informer.Resync{Default: resyncPeriod}})
	if err != nil {
		return err
	}
	tenants, err := informer.ForDynamic(c.management, management, tenantMapping)
	if err != nil {
		return err
	}
	c.tenants = tenants.GetStore()
	if _, err := tenants.AddEventHandler(enqueuer); err != nil {
		return err
	}

	// An owner reference cannot cross clusters, so the name is the link.
	toTenant := enqueuer.Related(func(namespace metav1.Object) ([]cache.ObjectName, error) {
		if _, exists, err := c.tenants.GetByKey(namespace.GetName()); !exists {
			return nil, err
		}
		return []cache.ObjectName{{Name: namespace.GetName()}}, nil
	}, queue.RelatedOptions{})
	for name, client := range workloads {
		if c.workloads[name], err = watchWorkloadCluster(client, toTenant); err != nil {
			return fmt.Errorf("cluster %s: %w", name, err)
		}
	}
	return nil
}

func watchWorkloadCluster(client kubernetes.Interface, handler cache.ResourceEventHandler) (workloadCluster, error) {
	factory, err := informer.NewFactory(scheme.Scheme, informer.Options{})
	if err != nil {
		return workloadCluster{}, err
	}
	namespaces, err := informer.ForCluster(factory, client.CoreV1().Namespaces)
	if err != nil {
		return workloadCluster{}, err
	}
	_, err = namespaces.AddEventHandler(handler)
	return workloadCluster{client, factory, corelisters.NewNamespaceLister(namespaces.GetIndexer())}, err
}

// run waits for the management cluster alone. Each sync asks after its own
// workload cluster, so one that is down holds up no other.
func (c *controller) run(ctx context.Context) error {
	defer c.queue.ShutDown()
	for _, cluster := range c.workloads {
		cluster.factory.Start(ctx)
		defer cluster.factory.Shutdown()
	}
	c.management.Start(ctx)
	defer c.management.Shutdown()

	syncCtx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := c.management.WaitForSync(syncCtx); err != nil {
		return err
	}
	return c.policy.Run(ctx, c.queue, 4, c.sync)
}

func (c *controller) sync(ctx context.Context, name string) update.Status {
	obj, exists, err := c.tenants.GetByKey(name)
	if !exists {
		return update.FromError(err)
	}
	tenant := obj.(*unstructured.Unstructured)
	return c.place(ctx, tenant).For(tenant)
}

func (c *controller) place(ctx context.Context, tenant *unstructured.Unstructured) update.Status {
	clusterName, _, err := unstructured.NestedString(tenant.Object, "spec", "cluster")
	cluster, known := c.workloads[clusterName]
	if !known {
		return update.Fatal(errors.Join(fmt.Errorf("there is no cluster %q", clusterName), err))
	}
	if err := cluster.factory.Check(); err != nil {
		return update.Incomplete(fmt.Errorf("cluster %s: %w", clusterName, err)).WithReason("ClusterUnreachable")
	}
	if _, err := cluster.namespaces.Get(tenant.GetName()); !apierrors.IsNotFound(err) {
		return update.FromError(err)
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: tenant.GetName()}}
	if _, err := cluster.client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil {
		return update.FromError(fmt.Errorf("cluster %s: %w", clusterName, err))
	}
	return update.Success("created its Namespace in " + clusterName)
}

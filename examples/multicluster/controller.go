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
// A Tenant has a status subresource, with a tenantStatus in it.
var tenantMapping = &meta.RESTMapping{
	GroupVersionKind: schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Tenant"},
	Resource:         schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "tenants"},
	Scope:            meta.RESTScopeRoot,
}

type tenantStatus struct {
	ObservedGeneration int64              `json:"observedGeneration"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

const (
	resyncPeriod = 10 * time.Minute
	// A cluster that has just gone silent holds a worker for this long at most.
	callTimeout = 10 * time.Second
)

var errStillListing = errors.New("it has not been listed since the controller started")

type workloadCluster struct {
	client     kubernetes.Interface
	factory    *informer.Factory
	namespaces corelisters.NamespaceLister
	writes     *queue.Writes[string]
}

type controller struct {
	management   *informer.Factory
	tenantAPI    dynamic.ResourceInterface
	tenants      cache.Store
	tenantWrites *queue.Writes[string]
	workloads    map[string]workloadCluster
	queue        *queue.Queue[string]
	policy       *update.Policy[string]
	// patientUntil is when a workload cluster that has not been listed yet
	// begins to count as unreachable.
	patientUntil time.Time
}

func newController(management dynamic.Interface, workloads map[string]kubernetes.Interface, opts update.Options) (*controller, error) {
	policy, err := update.NewPolicy[string](opts)
	if err != nil {
		return nil, err
	}
	c := &controller{
		policy: policy, queue: queue.New[string](nil, queue.Config{}),
		tenantAPI: management.Resource(tenantMapping.Resource), workloads: map[string]workloadCluster{},
	}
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
	// Only the primary kind resyncs. That alone checks every Tenant once a period.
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
	if c.tenantWrites, err = c.queue.Track(tenants); err != nil {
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
		if c.workloads[name], err = c.watchWorkloadCluster(client, toTenant); err != nil {
			return fmt.Errorf("cluster %s: %w", name, err)
		}
	}
	return nil
}

func (c *controller) watchWorkloadCluster(client kubernetes.Interface, handler cache.ResourceEventHandler) (workloadCluster, error) {
	factory, err := informer.NewFactory(scheme.Scheme, informer.Options{})
	if err != nil {
		return workloadCluster{}, err
	}
	namespaces, err := informer.ForCluster(factory, client.CoreV1().Namespaces)
	if err != nil {
		return workloadCluster{}, err
	}
	_, handlerErr := namespaces.AddEventHandler(handler)
	writes, err := c.queue.Track(namespaces)
	return workloadCluster{client, factory, corelisters.NewNamespaceLister(namespaces.GetIndexer()), writes}, errors.Join(handlerErr, err)
}

// run waits for the management cluster alone. Each sync asks after its own
// workload cluster, so one that is down holds up no other. The workload clusters
// have patience to answer before their Tenants report them.
func (c *controller) run(ctx context.Context, patience time.Duration) error {
	defer c.queue.ShutDown()
	c.patientUntil = time.Now().Add(patience)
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
	placed := c.place(ctx, tenant)
	// Neither a start nor a shutdown says anything of a Tenant, so its status stays as it is.
	if errors.Is(placed.Err(), errStillListing) || errors.Is(ctx.Err(), context.Canceled) {
		return placed.For(tenant)
	}
	return update.Join(placed, c.writeStatus(ctx, tenant, placed)).For(tenant)
}

func (c *controller) writeStatus(ctx context.Context, tenant *unstructured.Unstructured, placed update.Status) update.Status {
	var status tenantStatus
	content, _ := tenant.Object["status"].(map[string]any)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, &status); err != nil {
		return update.FromError(err)
	}
	if !placed.SetConditions(&status.Conditions, &status.ObservedGeneration, tenant.GetGeneration()) {
		return update.Noop("status up to date")
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&status)
	if err != nil {
		return update.FromError(err)
	}
	tenant = tenant.DeepCopy()
	tenant.Object["status"] = content
	// The sync may have used up its deadline, and must still be able to say so.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	written, err := c.tenantAPI.UpdateStatus(ctx, tenant, metav1.UpdateOptions{})
	c.tenantWrites.Wrote(tenant.GetName(), written, err)
	if apierrors.IsNotFound(err) {
		return update.FromError(err).Quiet() // Deleted meanwhile; if it lasts, it is reported.
	}
	return update.FromError(err)
}

func (c *controller) place(ctx context.Context, tenant *unstructured.Unstructured) update.Status {
	clusterName, _, err := unstructured.NestedString(tenant.Object, "spec", "cluster")
	cluster, known := c.workloads[clusterName]
	if !known {
		return update.Fatal(errors.Join(fmt.Errorf("there is no cluster %q", clusterName), err))
	}
	if err := cluster.factory.Check(); err != nil {
		if time.Now().Before(c.patientUntil) {
			return update.Recoverable(fmt.Errorf("cluster %s: %w: %w", clusterName, errStillListing, err)).Quiet()
		}
		return update.Incomplete(fmt.Errorf("cluster %s: %w", clusterName, err)).WithReason("ClusterUnreachable")
	}
	if namespace, err := cluster.namespaces.Get(tenant.GetName()); err == nil {
		if namespace.DeletionTimestamp != nil {
			return update.Incomplete(errors.New("its old Namespace is being deleted")).Quiet()
		}
		return update.Noop("placed")
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	want := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: tenant.GetName()}}
	namespace, err := cluster.client.CoreV1().Namespaces().Create(ctx, want, metav1.CreateOptions{})
	cluster.writes.Wrote(tenant.GetName(), namespace, err)
	if apierrors.IsAlreadyExists(err) {
		return update.FromError(err).Quiet() // The cache should soon show it; if not, this is reported.
	}
	if err != nil {
		return update.FromError(fmt.Errorf("cluster %s: %w", clusterName, err))
	}
	return update.Success("created its Namespace in " + clusterName)
}

package faults_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/typemeta"
	"github.com/ctrlsync/ctrlsync/update"
)

var widgets = cluster.Mapping(schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"})

// witness is shared by every replica, and sees what no single one can.
type witness struct {
	syncing   sync.Map // the keys that a worker holds
	panicking atomic.Bool
	leader    atomic.Pointer[controller]

	overlaps, panics, tombstones, forbidden atomic.Int64
}

// controller keeps, for each Widget, a ConfigMap with its spec.value. There is
// no garbage collector and no finalizer, so a deletion that it misses leaves an
// orphan behind.
type controller struct {
	*witness
	replica  string
	widgets  dynamic.ResourceInterface
	children typedcorev1.ConfigMapInterface
	kinds    *typemeta.Filler
	factory  *informer.Factory
	policy   *update.Policy[cache.ObjectName]
	queue    *queue.Queue[cache.ObjectName]

	widgetWrites, childWrites *queue.Writes[cache.ObjectName]

	widgetCache cache.Store
	childCache  corelisters.ConfigMapNamespaceLister
}

// lead runs a new controller until ctx ends.
func lead(ctx context.Context, config *rest.Config, replica string, w *witness) {
	kube, dyn := kubernetes.NewForConfigOrDie(config), dynamic.NewForConfigOrDie(config)
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	defer broadcaster.Shutdown()
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: kube.CoreV1().Events("")})

	c := &controller{
		witness: w, replica: replica, kinds: typemeta.New(scheme.Scheme),
		widgets: dyn.Resource(widgets.Resource).Namespace(testkit.Namespace), children: kube.CoreV1().ConfigMaps(testkit.Namespace),
		policy: testkit.Must(update.NewPolicy[cache.ObjectName](update.Options{
			Recorder:     update.LegacyRecorder(broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: replica})),
			DrainTimeout: time.Second,
			SyncTimeout:  time.Minute,
		})),
	}
	c.factory = testkit.Must(informer.NewFactory(scheme.Scheme, informer.Options{
		Namespace: testkit.Namespace,
		// So long that a resync cannot hide lost work.
		Resync:    informer.Resync{Kinds: map[schema.GroupKind]time.Duration{widgets.GroupVersionKind.GroupKind(): time.Hour}},
		Transform: informer.Chain(informer.StripManagedFields, c.kinds.Transform, informer.Compact()),
	}))
	defer c.factory.Shutdown()
	lastDigit := func(key cache.ObjectName) string { return key.Name[len(key.Name)-1:] }
	q := queue.NewFair(nil, lastDigit, queue.Config{Name: "widgets", RetryRate: 10})
	defer q.ShutDown()
	c.queue = q
	enqueuer := testkit.Must(queue.NewEnqueuer(q, queue.ByName, queue.Options{Window: 3 * time.Second, Logger: testkit.NewLog(0).Logger}))

	owners, children := testkit.Must(informer.ForDynamic(c.factory, dyn, widgets)), testkit.Must(informer.For(c.factory, kube.CoreV1().ConfigMaps))
	c.widgetCache, c.childCache = owners.GetStore(), corelisters.NewConfigMapLister(children.GetIndexer()).ConfigMaps(testkit.Namespace)
	c.widgetWrites, c.childWrites = testkit.Must(q.Track(owners)), testkit.Must(q.Track(children))
	testkit.Must(owners.AddEventHandler(enqueuer))
	testkit.Must(children.AddEventHandler(enqueuer.Related(queue.Owner(widgets.GroupVersionKind.GroupKind()), queue.RelatedOptions{})))
	testkit.Must(owners.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(obj any) {
		if _, ok := obj.(cache.DeletedFinalStateUnknown); ok {
			w.tombstones.Add(1)
		}
	}}))

	c.factory.Start(ctx)
	if c.factory.WaitForSync(ctx) != nil {
		return // it has no deadline, so the lead was lost
	}
	w.leader.Store(c)
	defer w.leader.CompareAndSwap(c, nil)
	testkit.Must(c, c.policy.Run(ctx, q, 8, c.observedSync))
}

func (c *controller) observedSync(ctx context.Context, key cache.ObjectName) update.Status {
	if _, held := c.syncing.LoadOrStore(key, true); held {
		c.overlaps.Add(1)
	}
	defer c.syncing.Delete(key)
	if c.panicking.Load() && rand.IntN(2) == 0 {
		c.panics.Add(1)
		panic(errors.New("injected"))
	}
	status := c.sync(ctx, key)
	if apierrors.IsForbidden(status.Err()) {
		c.forbidden.Add(1)
	}
	return status
}

func (c *controller) sync(ctx context.Context, key cache.ObjectName) update.Status {
	child, _ := c.childCache.Get(key.Name) // nil if there is none
	obj, exists, err := c.widgetCache.GetByKey(key.String())
	switch {
	case exists:
		widget := obj.(*unstructured.Unstructured)
		written := c.writeChild(ctx, key, widget, child)
		if written.Err() != nil {
			return written.For(widget)
		}
		return update.Join(written, c.writeStatus(ctx, key, widget)).For(widget)
	case err == nil && child != nil:
		err = client.IgnoreNotFound(c.children.Delete(ctx, key.Name, *metav1.NewPreconditionDeleteOptions(string(child.UID))))
		c.childWrites.Deleted(key, child, err)
	}
	return update.FromError(err)
}

func (c *controller) writeChild(ctx context.Context, key cache.ObjectName, widget *unstructured.Unstructured, child *corev1.ConfigMap) update.Status {
	if isChildOf(child, widget) {
		return update.Noop("")
	}
	want := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: widget.GetName(), OwnerReferences: []metav1.OwnerReference{testkit.Must(c.kinds.ControllerRef(widget))}},
		Data:       map[string]string{"value": valueOf(widget)},
	}
	var err error
	if child == nil {
		child, err = c.children.Create(ctx, want, metav1.CreateOptions{})
	} else {
		want.ResourceVersion = child.ResourceVersion
		child, err = c.children.Update(ctx, want, metav1.UpdateOptions{})
	}
	c.childWrites.Wrote(key, child, err)
	if err != nil {
		return update.FromError(err)
	}
	return update.Success("wrote the ConfigMap")
}

func (c *controller) writeStatus(ctx context.Context, key cache.ObjectName, widget *unstructured.Unstructured) update.Status {
	if isObserved(widget) {
		return update.Noop("")
	}
	widget = widget.DeepCopy()
	widget.Object["status"] = map[string]any{"observedGeneration": widget.GetGeneration()}
	written, err := c.widgets.UpdateStatus(ctx, widget, metav1.UpdateOptions{})
	c.widgetWrites.Wrote(key, written, err)
	return update.FromError(err)
}

func valueOf(widget *unstructured.Unstructured) string {
	value, _, _ := unstructured.NestedString(widget.Object, "spec", "value")
	return value
}

func isObserved(widget *unstructured.Unstructured) bool {
	observed, _, _ := unstructured.NestedInt64(widget.Object, "status", "observedGeneration")
	return observed == widget.GetGeneration()
}

func isChildOf(child *corev1.ConfigMap, widget *unstructured.Unstructured) bool {
	return child != nil && metav1.IsControlledBy(child, widget) && child.Data["value"] == valueOf(widget)
}

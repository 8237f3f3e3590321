package crsync_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/crsync"
	"github.com/ctrlsync/ctrlsync/crsync/internal/test/appv1"
	_ "github.com/ctrlsync/ctrlsync/crsync/internal/test/rivalmetrics" // No test may depend on the global provider.
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

func TestMain(m *testing.M) {
	testkit.AllowVirtualTime()
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	m.Run()
}

func must[T any](value T, err error) T { return testkit.Must(value, err) }

var testScheme = func() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(scheme.AddToScheme(s))
	appv1.AddToScheme(s)
	return s
}()

// operator is a manager with one controller. Its primary kind is Deployment. It
// owns ConfigMaps, and watches the Pods that name a Deployment in the label "app".
// Set its fields, and then call start.
type operator struct {
	t       *testing.T
	adapted bool
	server  *apiServer
	admin   client.Client
	log     testkit.Log

	managerOptions    manager.Options
	cacheOptions      crsync.CacheOptions
	controllerOptions controller.Options
	options           crsync.Options
	withoutInstall    bool
	primary           client.Object
	watches           func(*builder.Builder) *builder.Builder
	adapt             func(*crsync.Controller, reconcile.Reconciler) reconcile.Reconciler

	manager    manager.Manager
	client     client.Client
	caches     *crsync.Caches
	controller *crsync.Controller
	built      controller.Controller
	started    time.Time
	stop       func() error // stop returns the error of the manager's Start.

	mu   sync.Mutex
	runs map[string][]time.Duration // runs has when each name was reconciled, since started.
}

// sideBySide runs one test on stock controller-runtime, and again with crsync.
func sideBySide(t *testing.T, test func(*testing.T, *operator)) {
	t.Run("stock", func(t *testing.T) { withOperator(t, false, test) })
	t.Run("crsync", func(t *testing.T) { withOperator(t, true, test) })
}

func withOperator(t *testing.T, adapted bool, test func(*testing.T, *operator)) {
	synctest.Test(t, func(t *testing.T) {
		o := &operator{t: t, adapted: adapted, server: newAPIServer(t), log: testkit.NewLog(2), runs: map[string][]time.Duration{}}
		o.admin = must(client.New(o.server.AdminConfig(), client.Options{Scheme: testScheme, Mapper: testKinds}))
		o.managerOptions.Logger = o.log.Logger
		o.managerOptions.Metrics.BindAddress = "0"
		o.managerOptions.Controller.SkipNameValidation = ptr.To(true)
		o.managerOptions.Scheme = testScheme
		o.managerOptions.Cache.SyncPeriod = ptr.To(100 * 365 * 24 * time.Hour) // No resync adds to a count.
		o.managerOptions.MapperProvider = func(*rest.Config, *http.Client) (meta.RESTMapper, error) {
			return mapper{testKinds, o.server}, nil
		}
		o.options.Settled = queue.Settled // This controller stands in for Kubernetes' own.
		o.primary, o.adapt = &appsv1.Deployment{}, (*crsync.Controller).Wrap
		o.watches = func(b *builder.Builder) *builder.Builder {
			return b.For(&appsv1.Deployment{}, builder.WithPredicates(notIgnored)).
				Owns(&corev1.ConfigMap{}).
				Watches(&corev1.Pod{}, toApp)
		}
		test(t, o)
	})
}

// controlApps makes App the primary kind, with no Options.Settled.
func (o *operator) controlApps() {
	o.primary, o.options.Settled = &appv1.App{}, nil
	o.watches = func(b *builder.Builder) *builder.Builder { return b.For(&appv1.App{}).Watches(&corev1.Pod{}, toApp) }
}

var notIgnored = predicate.NewPredicateFuncs(func(obj client.Object) bool { return !strings.HasPrefix(obj.GetName(), "ignored") })

var toApp = handler.EnqueueRequestsFromMapFunc(func(_ context.Context, pod client.Object) []reconcile.Request {
	if app := pod.GetLabels()["app"]; app != "" {
		return []reconcile.Request{requestFor(app)}
	}
	return nil
})

// either returns what is expected of this operator.
func either[T any](o *operator, stock, adapted T) T {
	if o.adapted {
		return adapted
	}
	return stock
}

func (o *operator) makeManager() {
	if o.adapted && !o.withoutInstall {
		o.caches = must(crsync.Install(&o.managerOptions, o.cacheOptions))
	}
	o.manager = must(manager.New(o.server.config(), o.managerOptions))
	o.client = o.manager.GetClient()
}

func (o *operator) start(run reconcile.Func) {
	if o.manager == nil {
		o.makeManager()
	}
	var reconciler reconcile.Reconciler = reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		o.mu.Lock()
		o.runs[request.Name] = append(o.runs[request.Name], time.Since(o.started))
		o.mu.Unlock()
		return run(ctx, request)
	})
	options := o.controllerOptions
	if o.adapted {
		o.controller = must(crsync.New(o.manager, o.primary, o.options))
		options, reconciler = o.controller.Options(options), o.adapt(o.controller, reconciler)
	} else if !hasResultPriority && ptr.Deref(cmp.Or(options.UsePriorityQueue, o.managerOptions.Controller.UsePriorityQueue), false) {
		options.NewQueue = newStoppableQueue
	}
	o.built = must(o.watches(builder.ControllerManagedBy(o.manager).Named("web")).WithOptions(options).Build(reconciler))

	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	o.started = time.Now()
	go func() { ended <- o.manager.Start(ctx) }()
	o.stop = sync.OnceValue(func() error {
		cancel()
		defer time.Sleep(time.Minute) // Some of controller-runtime's goroutines end only at their next tick.
		return <-ended
	})
	o.t.Cleanup(func() { _ = o.stop() })
}

// hasResultPriority says that controller-runtime is v0.23 or later.
var _, hasResultPriority = reflect.TypeFor[reconcile.Result]().FieldByName("Priority")

// skipStockBeforeV023 is for claims about the stock priority queue, which is not
// the default before then.
func (o *operator) skipStockBeforeV023() {
	if !o.adapted && !hasResultPriority {
		o.t.Skip("the stock figure is that of controller-runtime v0.23 and later")
	}
}

// stoppableQueue is the priority queue of v0.22, less a bug: in v0.22.1 an idle
// worker never hears of the shutdown, and a synctest bubble cannot end.
type stoppableQueue struct {
	priorityqueue.PriorityQueue[reconcile.Request]
	idle atomic.Int32
}

func newStoppableQueue(name string, limiter workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
	return &stoppableQueue{PriorityQueue: priorityqueue.New(name, func(o *priorityqueue.Opts[reconcile.Request]) { o.RateLimiter = limiter })}
}

func (q *stoppableQueue) GetWithPriority() (reconcile.Request, int, bool) {
	q.idle.Add(1)
	defer q.idle.Add(-1)
	request, priority, shutdown := q.PriorityQueue.GetWithPriority()
	return request, priority, shutdown || request.Namespace == "shutdown"
}

func (q *stoppableQueue) ShutDown() {
	for i := 0; q.idle.Load() > 0; i++ {
		q.Add(reconcile.Request{NamespacedName: client.ObjectKey{Namespace: "shutdown", Name: fmt.Sprint(i)}})
		time.Sleep(time.Nanosecond)
	}
	q.PriorityQueue.ShutDown()
}

func succeed(context.Context, reconcile.Request) (reconcile.Result, error) {
	return reconcile.Result{}, nil
}

// taking returns a reconciler that takes this long, and gives this result.
func taking(d time.Duration, result reconcile.Result, err error) reconcile.Func {
	return func(context.Context, reconcile.Request) (reconcile.Result, error) {
		time.Sleep(d)
		return result, err
	}
}

// pass lets time go by, and everything that is then due happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (o *operator) runsOf(name string) []time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.runs[name])
}

// reconciled returns how many names with this prefix have run, and how often.
func (o *operator) reconciled(prefix string) (names, runs int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for name, times := range o.runs {
		if strings.HasPrefix(name, prefix) {
			names, runs = names+1, runs+len(times)
		}
	}
	return names, runs
}

func (o *operator) namesReconciled(prefix string) int {
	names, _ := o.reconciled(prefix)
	return names
}

// put stores objects as someone other than the operator would.
func (o *operator) put(objects ...client.Object) {
	for _, obj := range objects {
		created := obj.DeepCopyObject().(client.Object)
		must(0, o.admin.Create(o.t.Context(), created))
		if status := reflect.ValueOf(obj).Elem().FieldByName("Status"); status.IsValid() && !status.IsZero() {
			reflect.ValueOf(created).Elem().FieldByName("Status").Set(status)
			must(0, o.admin.Status().Update(o.t.Context(), created))
		}
	}
}

func (o *operator) putMany(n int, prefix string, object func(name string) *appsv1.Deployment) {
	for i := range n {
		o.put(object(fmt.Sprintf("%s-%04d", prefix, i)))
	}
}

// direct returns a client that has no cache and is not the manager's.
func (o *operator) direct() client.Client { return o.admin }

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "shop", Name: name} }

func requestFor(name string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Namespace: "shop", Name: name}}
}

func unsettled(name string) *appsv1.Deployment {
	d, labels := &appsv1.Deployment{ObjectMeta: named(name)}, map[string]string{"app": "any"}
	d.Spec.Selector, d.Spec.Template.Labels = &metav1.LabelSelector{MatchLabels: labels}, labels
	d.Spec.Template.Spec = podOf("", "").Spec
	return d
}

func settled(name string) *appsv1.Deployment {
	d := unsettled(name)
	d.Status.ObservedGeneration = 1
	return d
}

func podOf(app, name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: named(name), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "main"}}}}
	pod.Labels = map[string]string{"app": app}
	return pod
}

// counter returns a function that tells how far a metric has risen since now.
func counter(name string) func() int {
	read := func() (sum float64) {
		for _, family := range must(metrics.Registry.Gather()) {
			for _, series := range family.GetMetric() {
				if family.GetName() == name {
					sum += series.GetCounter().GetValue()
				}
			}
		}
		return sum
	}
	before := read()
	return func() int { return int(read() - before) }
}

package update_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

// recipe is a controller that writes its status as the manual says. Its primary
// kind is PodDisruptionBudget, whose status has standard conditions. The child of
// each is a ConfigMap of the same name, which is cached only if it has childLabels.
type recipe struct {
	t        *testing.T
	client   *fake.Clientset
	server   *fakeserver.Server
	children corelisters.ConfigMapNamespaceLister
	events   testkit.Recorder
	log      testkit.Log
	stop     context.CancelCauseFunc

	stock        bool // client-go's queue, handlers and loop stand in for ours.
	loudNotFound bool // The Quiet is left out of the status write.

	syncs, statusWrites atomic.Int32
}

const syncTimeout = time.Minute

var childLabels = map[string]string{"child": "true"}

// newRecipe returns a cluster with the given budgets and their children. Its
// watches lag by a tenth of a second.
func newRecipe(t *testing.T, names ...string) *recipe {
	r := &recipe{t: t, client: fake.NewSimpleClientset(), log: testkit.NewLog(0)}
	r.server = fakeserver.Serve(t, r.client)
	r.server.Lag("*", 100*time.Millisecond)
	for _, name := range names {
		testkit.Must(r.client.PolicyV1().PodDisruptionBudgets(testkit.Namespace).Create(t.Context(),
			&policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))
		require.NoError(t, r.createChild(t.Context(), name))
	}
	return r
}

func (r *recipe) createChild(ctx context.Context, name string) error {
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: childLabels}}
	_, err := r.client.CoreV1().ConfigMaps(testkit.Namespace).Create(ctx, child, metav1.CreateOptions{})
	return err
}

// labelChild gives web's child other labels, which wakes web.
func (r *recipe) labelChild(labels map[string]string) {
	children := r.client.CoreV1().ConfigMaps(testkit.Namespace)
	child := testkit.Must(children.Get(r.t.Context(), "web", metav1.GetOptions{}))
	child.Labels = labels
	testkit.Must(children.Update(r.t.Context(), child, metav1.UpdateOptions{}))
}

// ready returns the Ready condition of web.
func (r *recipe) ready() *metav1.Condition {
	budget := testkit.Must(r.client.PolicyV1().PodDisruptionBudgets(testkit.Namespace).Get(r.t.Context(), "web", metav1.GetOptions{}))
	return meta.FindStatusCondition(budget.Status.Conditions, "Ready")
}

// start runs the controller, with work as all of its sync but the status.
func (r *recipe) start(work func(ctx context.Context, name string) update.Status) {
	ctx, stop := context.WithCancelCause(r.log.In(r.t.Context()))
	r.stop = stop
	// With a period of zero, client-go v0.34 waits on a global channel, which stops virtual time.
	all := informers.NewSharedInformerFactory(r.client, 1000*time.Hour)
	labelled := informers.NewSharedInformerFactoryWithOptions(r.client, 1000*time.Hour,
		informers.WithTweakListOptions(func(opts *metav1.ListOptions) { opts.LabelSelector = "child" }))
	budgets, children := all.Policy().V1().PodDisruptionBudgets(), labelled.Core().V1().ConfigMaps()
	r.children = children.Lister().ConfigMaps(testkit.Namespace)
	q, wrote := r.watch(budgets.Informer(), children.Informer())
	for _, factory := range []informers.SharedInformerFactory{all, labelled} {
		factory.Start(r.t.Context().Done())
		factory.WaitForCacheSync(r.t.Context().Done())
	}

	sync := func(ctx context.Context, key cache.ObjectName) update.Status {
		r.syncs.Add(1)
		cached, err := budgets.Lister().PodDisruptionBudgets(key.Namespace).Get(key.Name)
		if err != nil {
			return update.Noop("deleted")
		}
		budget, status := cached.DeepCopy(), work(ctx, key.Name)
		stopping := errors.Is(ctx.Err(), context.Canceled)
		if !stopping && status.SetConditions(&budget.Status.Conditions, &budget.Status.ObservedGeneration, budget.Generation) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
			defer cancel()
			stored, err := r.updateStatus(ctx, budget)
			wrote(key, stored, err)
			written := update.FromError(err)
			if apierrors.IsNotFound(err) && !r.loudNotFound {
				written = written.Quiet()
			}
			status = update.Join(status, written)
		}
		return status.For(budget)
	}
	if r.stock {
		go r.runStockLoop(ctx, q, sync)
		return
	}
	policy := testkit.Must(update.NewPolicy[cache.ObjectName](update.Options{Recorder: &r.events, SyncTimeout: syncTimeout}))
	go func() { assert.NoError(r.t, policy.Run(ctx, q, 2, sync)) }()
}

// updateStatus fails on a context that has ended, as a real client does and a fake does not.
func (r *recipe) updateStatus(ctx context.Context, budget *policyv1.PodDisruptionBudget) (*policyv1.PodDisruptionBudget, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	r.statusWrites.Add(1)
	return r.client.PolicyV1().PodDisruptionBudgets(budget.Namespace).UpdateStatus(ctx, budget, metav1.UpdateOptions{})
}

type nameQueue = workqueue.TypedRateLimitingInterface[cache.ObjectName]

func (r *recipe) watch(budgets, children cache.SharedInformer) (q nameQueue, wrote func(cache.ObjectName, metav1.Object, error)) {
	if r.stock {
		q = workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[cache.ObjectName]())
		add := func(obj any) { q.Add(testkit.Must(cache.DeletionHandlingObjectToName(obj))) }
		handler := cache.ResourceEventHandlerFuncs{AddFunc: add, UpdateFunc: func(_, obj any) { add(obj) }, DeleteFunc: add}
		testkit.Must(budgets.AddEventHandler(handler))
		testkit.Must(children.AddEventHandler(handler))
		return q, func(cache.ObjectName, metav1.Object, error) {}
	}

	ours := queue.New[cache.ObjectName](nil, queue.Config{})
	enqueuer := testkit.Must(queue.NewEnqueuer(ours, queue.ByName, queue.Options{}))
	sameName := func(obj metav1.Object) ([]cache.ObjectName, error) {
		return []cache.ObjectName{cache.MetaObjectToName(obj)}, nil
	}
	testkit.Must(budgets.AddEventHandler(enqueuer))
	testkit.Must(children.AddEventHandler(enqueuer.Related(sameName, queue.RelatedOptions{})))
	return ours, testkit.Must(ours.Track(budgets)).Wrote
}

func (r *recipe) runStockLoop(ctx context.Context, q nameQueue, sync func(context.Context, cache.ObjectName) update.Status) {
	context.AfterFunc(ctx, q.ShutDown)
	for key, shutDown := q.Get(); !shutDown; key, shutDown = q.Get() {
		ctx, cancel := context.WithTimeout(ctx, syncTimeout)
		if err := sync(ctx, key).Err(); err != nil {
			r.log.Error(err, "Sync failed")
			q.AddRateLimited(key)
		} else {
			q.Forget(key)
		}
		cancel()
		q.Done(key)
	}
}

// besideStock runs a test of the budget "web" on our queue and loop, and on client-go's.
func besideStock(t *testing.T, test func(*testing.T, *recipe)) {
	for name, stock := range map[string]bool{"ctrlsync": false, "client-go": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRecipe(t, "web")
				r.stock = stock
				test(t, r)
			})
		})
	}
}

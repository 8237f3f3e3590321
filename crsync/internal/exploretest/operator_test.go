package exploretest_test

import (
	"context"
	"crypto/rand"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/ctrlsync/ctrlsync/crsync"
)

type Shop struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              ShopSpec   `json:"spec"`
	Status            ShopStatus `json:"status"`
}

type ShopSpec struct {
	Greeting string `json:"greeting"`
	Tills    int    `json:"tills"`
}

type ShopStatus struct {
	Closed int `json:"closed"` // tills
	Visits int `json:"visits,omitempty"`
}

func (s *Shop) DeepCopy() *Shop {
	out := *s
	s.DeepCopyInto(&out.ObjectMeta)
	return &out
}

func (s *Shop) DeepCopyObject() runtime.Object { return s.DeepCopy() }

type ShopList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Shop `json:"items"`
}

func (l *ShopList) DeepCopyObject() runtime.Object {
	out := &ShopList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, item := range l.Items {
		out.Items = append(out.Items, *item.DeepCopy())
	}
	return out
}

var scheme = runtime.NewScheme()

func init() {
	version := schema.GroupVersion{Group: "example.com", Version: "v1"}
	scheme.AddKnownTypes(version, &Shop{}, &ShopList{})
	metav1.AddToGroupVersion(scheme, version)
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
}

type bug int

const (
	noBug bug = iota
	rollsOnlyAfterItsOwnWrite
	removesTheFinalizerFirst
	countsPodsInTheCache
	trustsTheCachedStatus
	countsItsVisits
	readsItsOwnWriteFromTheCache
)

const finalizer = "example.com/directory"

// operator gives each Shop a random password, a ConfigMap, a Deployment that
// rolls when the ConfigMap changes, a Pod for each till, and an entry in another
// namespace, which a finalizer removes.
type operator struct {
	bug                    bug
	crsync, leaderElection bool
}

func (o operator) run(ctx context.Context, config *rest.Config) error {
	options := ctrl.Options{Scheme: scheme, LeaderElection: o.leaderElection, LeaderElectionNamespace: "default", LeaderElectionID: "shops"}
	options.Metrics.BindAddress, options.Controller.SkipNameValidation = "0", ptr.To(true)
	// Renewals are most of the cost of a run, so they are rarer than by default.
	options.LeaseDuration, options.RenewDeadline, options.RetryPeriod = ptr.To(30*time.Second), ptr.To(20*time.Second), ptr.To(10*time.Second)
	if o.crsync {
		if _, err := crsync.Install(&options, crsync.CacheOptions{}); err != nil {
			return err
		}
	}
	mgr, err := ctrl.NewManager(config, options)
	if err != nil {
		return err
	}
	var filters []predicate.Predicate
	if o.bug == trustsTheCachedStatus {
		filters = append(filters, predicate.GenerationChangedPredicate{})
	}
	b := ctrl.NewControllerManagedBy(mgr).For(&Shop{}, builder.WithPredicates(filters...)).
		Owns(&corev1.Pod{}).Owns(&corev1.ConfigMap{}).Owns(&appsv1.Deployment{})
	r := &reconciler{Client: mgr.GetClient(), live: mgr.GetAPIReader(), bug: o.bug}
	if o.crsync {
		var c *crsync.Controller
		if c, err = crsync.New(mgr, &Shop{}, crsync.Options{}); err == nil {
			err = b.WithOptions(c.Options(controller.Options{})).Complete(c.Wrap(r))
		}
	} else {
		err = b.Complete(r)
	}
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

type reconciler struct {
	client.Client
	live client.Reader
	bug  bug
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	shop := &Shop{}
	if err := r.Get(ctx, req.NamespacedName, shop); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if shop.DeletionTimestamp != nil {
		return ctrl.Result{}, r.finalize(ctx, shop)
	}
	for _, step := range r.steps() {
		if err := step(ctx, shop); err != nil {
			return ctrl.Result{}, err
		}
	}
	return ctrl.Result{}, nil
}

type step func(context.Context, *Shop) error

// steps returns only the step with the bug, if there is one, since each write costs two runs.
func (r *reconciler) steps() []step {
	return map[bug][]step{
		noBug:                        {r.register, r.keepPassword, r.deploy, r.keepTills},
		rollsOnlyAfterItsOwnWrite:    {r.deploy},
		readsItsOwnWriteFromTheCache: {r.deploy},
		removesTheFinalizerFirst:     {r.register},
		countsPodsInTheCache:         {r.register, r.keepTills},
		trustsTheCachedStatus:        {r.keepTills},
		countsItsVisits:              {r.keepTills},
	}[r.bug]
}

func directoryEntry(shop *Shop) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "directory", Name: shop.Name}}
}

func childOf(shop *Shop) metav1.ObjectMeta {
	kind := schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Shop"}
	return metav1.ObjectMeta{
		Namespace: shop.Namespace, Name: shop.Name, Labels: map[string]string{"shop": string(shop.UID)},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(shop, kind)},
	}
}

func (r *reconciler) createIfMissing(ctx context.Context, obj client.Object) error {
	if err := r.Get(ctx, client.ObjectKeyFromObject(obj), obj); !apierrors.IsNotFound(err) {
		return err
	}
	return client.IgnoreAlreadyExists(r.Create(ctx, obj))
}

func (r *reconciler) register(ctx context.Context, shop *Shop) error {
	if controllerutil.AddFinalizer(shop, finalizer) {
		if err := r.Update(ctx, shop); err != nil {
			return err
		}
	}
	return r.createIfMissing(ctx, directoryEntry(shop))
}

func (r *reconciler) finalize(ctx context.Context, shop *Shop) error {
	controllerutil.RemoveFinalizer(shop, finalizer)
	first := func() error { return client.IgnoreNotFound(r.Delete(ctx, directoryEntry(shop))) }
	second := func() error { return client.IgnoreNotFound(r.Update(ctx, shop)) }
	if r.bug == removesTheFinalizerFirst {
		first, second = second, first
	}
	if err := first(); err != nil {
		return err
	}
	return second()
}

func (r *reconciler) keepPassword(ctx context.Context, shop *Shop) error {
	return r.createIfMissing(ctx, &corev1.Secret{ObjectMeta: childOf(shop), StringData: map[string]string{"password": rand.Text()}})
}

var podSpec = corev1.PodSpec{Containers: []corev1.Container{{Name: "shop", Image: "shop:1"}}}

func (r *reconciler) deploy(ctx context.Context, shop *Shop) error {
	config := &corev1.ConfigMap{ObjectMeta: childOf(shop)}
	change, err := controllerutil.CreateOrUpdate(ctx, r.Client, config, func() error {
		config.Data = map[string]string{"greeting": shop.Spec.Greeting}
		return nil
	})
	if err != nil {
		return err
	}
	app := &appsv1.Deployment{ObjectMeta: childOf(shop)}
	_, err = controllerutil.CreateOrUpdate(ctx, r.Client, app, func() error {
		if app.Spec.Selector == nil {
			app.Spec.Selector = &metav1.LabelSelector{MatchLabels: app.Labels}
			app.Spec.Template = corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: app.Labels}, Spec: *podSpec.DeepCopy()}
		} else if r.bug == rollsOnlyAfterItsOwnWrite && change == controllerutil.OperationResultNone {
			return nil
		}
		app.Spec.Template.Annotations = map[string]string{"greeting": shop.Spec.Greeting}
		return nil
	})
	if err == nil && r.bug == readsItsOwnWriteFromTheCache {
		cached := &corev1.ConfigMap{}
		err = client.IgnoreNotFound(r.Get(ctx, client.ObjectKeyFromObject(config), cached))
		cached.Data["rolled"] = "true" // The map is nil while the cache lacks the ConfigMap.
	}
	return err
}

func (r *reconciler) keepTills(ctx context.Context, shop *Shop) error {
	reader, pods := r.live, &corev1.PodList{}
	if r.bug == countsPodsInTheCache {
		reader = r.Client
	}
	if err := reader.List(ctx, pods, client.MatchingLabels(childOf(shop).Labels)); err != nil {
		return err
	}
	for range shop.Spec.Tills - len(pods.Items) {
		pod := &corev1.Pod{ObjectMeta: childOf(shop), Spec: *podSpec.DeepCopy()}
		pod.Name, pod.GenerateName = "", shop.Name+"-"
		if err := r.Create(ctx, pod); err != nil {
			return err
		}
	}
	for _, pod := range pods.Items[min(shop.Spec.Tills, len(pods.Items)):] {
		if err := r.Delete(ctx, &pod); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	old := shop.Status
	shop.Status.Closed = 0
	for _, pod := range pods.Items {
		if pod.Labels["closed"] == "true" {
			shop.Status.Closed++
		}
	}
	if r.bug == countsItsVisits {
		shop.Status.Visits++
	}
	if shop.Status == old {
		return nil
	}
	return r.Status().Update(ctx, shop)
}

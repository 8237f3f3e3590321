// Package controller reconciles Apps.
package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/ctrlsync/ctrlsync/crsync"
	examplev1 "github.com/ctrlsync/ctrlsync/examples/controller-runtime/api/v1"
	"github.com/ctrlsync/ctrlsync/schemadefaults/templatehash"
	"github.com/ctrlsync/ctrlsync/update"
)

const (
	// The UID, since a name can be too long for a label.
	appLabel       = "example.com/app-uid"
	hashAnnotation = "example.com/template-hash"

	// An App that has not been ready for this long gets a Warning.
	rolloutPatience = 10 * time.Minute
)

// AppReconciler keeps a Deployment for each App.
type AppReconciler struct {
	client.Client
	// Window is the time over which a restart or a resync is spread.
	Window time.Duration
}

// +kubebuilder:rbac:groups=example.com,resources=apps,verbs=get;list;watch
// +kubebuilder:rbac:groups=example.com,resources=apps/status;apps/finalizers,verbs=update
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;update
// +kubebuilder:rbac:groups="",resources=serviceaccounts,verbs=get;list;watch
// +kubebuilder:rbac:groups="";events.k8s.io,resources=events,verbs=create;patch
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=get;create;update

// SetupWithManager adds the controller to mgr.
func (r *AppReconciler) SetupWithManager(mgr ctrl.Manager) error {
	c, err := crsync.New(mgr, &examplev1.App{}, crsync.Options{
		Window: r.Window,
		Policy: update.Options{
			Recorder:           mgr.GetEventRecorder("example.com/app-controller"),
			MaxIncompleteDelay: time.Minute,
			Observe:            countSync,
		},
	})
	if err != nil {
		return err
	}
	if err := mgr.AddMetricsServerExtraHandler("/debug/app", c.Handler()); err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).
		For(&examplev1.App{}).
		Owns(&appsv1.Deployment{}).
		Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(r.appsUsing), builder.OnlyMetadata).
		WithOptions(c.Options(controller.Options{})).
		Complete(c.Sync(r.sync))
}

func (r *AppReconciler) sync(ctx context.Context, req ctrl.Request) update.Status {
	app := &examplev1.App{}
	if err := r.Get(ctx, req.NamespacedName, app); err != nil || app.DeletionTimestamp != nil {
		return update.FromError(client.IgnoreNotFound(err))
	}
	status := r.deploy(ctx, app)
	if errors.Is(ctx.Err(), context.Canceled) {
		return status // The manager is stopping, and may no longer be the leader.
	}
	if status.SetConditions(&app.Status.Conditions, &app.Status.ObservedGeneration, app.Generation) {
		status = update.Join(status, r.writeStatus(ctx, app))
	}
	return status.For(app)
}

func (r *AppReconciler) writeStatus(ctx context.Context, app *examplev1.App) update.Status {
	// A reconcile that has used up its own deadline must still be able to say so.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	err := r.Status().Update(ctx, app)
	if apierrors.IsNotFound(err) {
		// Either the App is gone, or its CRD has no status subresource. Only the
		// second lasts, and a quiet failure that lasts is reported.
		return update.FromError(err).Quiet()
	}
	return update.FromError(err)
}

func (r *AppReconciler) deploy(ctx context.Context, app *examplev1.App) update.Status {
	pod := &app.Spec.Template.Spec
	if len(pod.Containers) == 0 {
		return update.Fatal(errors.New("the template has no containers")).WithReason("InvalidTemplate")
	}
	if name := pod.ServiceAccountName; name != "" {
		err := r.Get(ctx, client.ObjectKey{Namespace: app.Namespace, Name: name}, &corev1.ServiceAccount{})
		if apierrors.IsNotFound(err) {
			return update.Incomplete(err).WithReason("ServiceAccountMissing")
		}
		if err != nil {
			return update.FromError(err)
		}
	}
	app, err := r.withSecretChecksum(ctx, app)
	if apierrors.IsNotFound(err) {
		return update.Incomplete(err).WithReason("SecretMissing")
	}
	if err != nil {
		return update.FromError(err)
	}

	child := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: app.Namespace, Name: app.Name}}
	change, err := controllerutil.CreateOrUpdate(ctx, r.Client, child, func() error {
		child.Spec.Replicas = app.Spec.Replicas
		return errors.Join(setTemplate(child, app), ctrl.SetControllerReference(app, child, r.Scheme()))
	})
	switch {
	case err != nil:
		return update.FromError(err)
	case change == controllerutil.OperationResultNone:
		return rollout(app, child)
	}
	return update.Join(update.Success(fmt.Sprintf("%s Deployment %s", change, child.Name)), rollout(app, child))
}

// rollout says whether every pod of child runs its template and is available.
func rollout(app *examplev1.App, child *appsv1.Deployment) update.Status {
	status, want := child.Status, ptr.Deref(child.Spec.Replicas, 1)
	if status.ObservedGeneration < child.Generation {
		return inProgress(app, errors.New("the rollout has not begun"))
	}
	for _, c := range status.Conditions {
		if c.Type == appsv1.DeploymentProgressing && c.Reason == "ProgressDeadlineExceeded" {
			// The App wakes again if the Deployment recovers.
			return update.Fatal(errors.New(c.Message)).WithReason(c.Reason)
		}
	}
	if status.Replicas != want || status.UpdatedReplicas != want || status.AvailableReplicas != want {
		return inProgress(app, fmt.Errorf("%d pods are wanted; of %d, %d are up to date and %d available",
			want, status.Replicas, status.UpdatedReplicas, status.AvailableReplicas))
	}
	return update.Noop("ready")
}

// inProgress is quiet at first, since a rollout is routine: Ready is False, with no
// Warning. But pods can stay unavailable for ever without missing any deadline of the
// Deployment's, so the quiet has an end.
func inProgress(app *examplev1.App, err error) update.Status {
	status := update.Incomplete(err).WithReason("RollingOut")
	ready := meta.FindStatusCondition(app.Status.Conditions, "Ready")
	if ready != nil && ready.Status != metav1.ConditionTrue && time.Since(ready.LastTransitionTime.Time) > rolloutPatience {
		return status
	}
	return status.Quiet()
}

// setTemplate touches the child's template only if the App's has changed, which the
// hash tells, or if someone has edited a value that the App sets. The two templates
// are never equal, because the API server adds defaults to the child's.
func setTemplate(child *appsv1.Deployment, app *examplev1.App) error {
	want := app.Spec.Template.DeepCopy()
	metav1.SetMetaDataLabel(&want.ObjectMeta, appLabel, string(app.UID))
	if stored := child.Annotations[hashAnnotation]; stored != "" {
		same, err := templatehash.Matches(stored, app.Spec.Template)
		if err != nil || same && hasValuesOf(&child.Spec.Template, want) {
			return err
		}
	}
	hash, err := templatehash.Of(app.Spec.Template)
	if err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&child.ObjectMeta, hashAnnotation, hash)
	child.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{appLabel: string(app.UID)}}
	child.Spec.Template = *want
	return nil
}

// hasValuesOf reports whether live has each value that want sets. It compares them
// untyped, where a number that is unset is absent and not zero.
func hasValuesOf(live, want *corev1.PodTemplateSpec) bool {
	liveValues, liveErr := runtime.DefaultUnstructuredConverter.ToUnstructured(live)
	wantValues, wantErr := runtime.DefaultUnstructuredConverter.ToUnstructured(want)
	return liveErr == nil && wantErr == nil && equality.Semantic.DeepDerivative(wantValues, liveValues)
}

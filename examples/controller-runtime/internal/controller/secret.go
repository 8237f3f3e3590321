package controller

import (
	"context"
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	examplev1 "github.com/ctrlsync/ctrlsync/examples/controller-runtime/api/v1"
)

const checksumAnnotation = "example.com/secret-checksum"

// Secrets are cached on demand, which needs get as well as list and watch.
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch

// appsUsing is given only the Secret's metadata. With thousands of Apps in one
// namespace, use a field index, and know that Start waits without a timeout for a
// kind that has one.
func (r *AppReconciler) appsUsing(ctx context.Context, secret client.Object) []ctrl.Request {
	var apps examplev1.AppList
	if err := r.List(ctx, &apps, client.InNamespace(secret.GetNamespace()), client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot find the Apps that use a Secret", "secret", client.ObjectKeyFromObject(secret))
	}
	var requests []ctrl.Request
	for _, app := range apps.Items {
		if app.Spec.SecretName == secret.GetName() {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&app)})
		}
	}
	return requests
}

// withSecretChecksum returns a copy of app whose template changes with its Secret.
func (r *AppReconciler) withSecretChecksum(ctx context.Context, app *examplev1.App) (*examplev1.App, error) {
	if app.Spec.SecretName == "" {
		return app, nil
	}
	// This sends a request only if the Secret is new to the cache, or has changed.
	secret := &corev1.Secret{}
	if err := r.Get(ctx, client.ObjectKey{Namespace: app.Namespace, Name: app.Spec.SecretName}, secret); err != nil {
		return nil, err
	}
	checksum := sha256.Sum256(fmt.Appendf(nil, "%q", secret.Data)) // fmt sorts a map's keys.
	app = app.DeepCopy()
	metav1.SetMetaDataAnnotation(&app.Spec.Template.ObjectMeta, checksumAnnotation, fmt.Sprintf("%x", checksum))
	return app, nil
}

// Package expose is the job that both controllers do: give a Deployment a
// Service. What is left in them is plumbing.
package expose

import (
	"fmt"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Port returns the port in the app's "port" annotation.
func Port(app *appsv1.Deployment) (int32, error) {
	port, err := strconv.ParseUint(app.Annotations["port"], 10, 16)
	if err != nil {
		return 0, fmt.Errorf("read the port annotation: %w", err)
	}
	return int32(port), nil
}

// Service returns the Service that the app should have, without its owner.
func Service(app *appsv1.Deployment, port int32) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: app.Namespace, Name: app.Name},
		Spec:       corev1.ServiceSpec{Selector: app.Spec.Template.Labels, Ports: []corev1.ServicePort{{Port: port}}},
	}
}

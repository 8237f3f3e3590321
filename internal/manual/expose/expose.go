// Package expose is the job that both controllers do: give a Deployment a
// Service. What is left in them is plumbing.
package expose

import (
	"context"
	"fmt"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
)

// Port returns the port in the app's "port" annotation.
func Port(app *appsv1.Deployment) (int32, error) {
	port, err := strconv.ParseUint(app.Annotations["port"], 10, 16)
	if err != nil {
		return 0, fmt.Errorf("read the port annotation: %w", err)
	}
	return int32(port), nil
}

// Services creates the Services.
type Services struct {
	Client   kubernetes.Interface
	Lister   corelisters.ServiceLister
	OwnerRef func(*appsv1.Deployment) (metav1.OwnerReference, error)
}

// Ensure creates the app's Service unless it exists, and says whether it did.
func (s Services) Ensure(ctx context.Context, app *appsv1.Deployment, port int32) (created bool, err error) {
	if _, err := s.Lister.Services(app.Namespace).Get(app.Name); err == nil {
		return false, nil
	}
	owner, err := s.OwnerRef(app)
	if err != nil {
		return false, err
	}
	_, err = s.Client.CoreV1().Services(app.Namespace).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: app.Name, OwnerReferences: []metav1.OwnerReference{owner}},
		Spec:       corev1.ServiceSpec{Selector: app.Spec.Template.Labels, Ports: []corev1.ServicePort{{Port: port}}},
	}, metav1.CreateOptions{})
	return err == nil, err
}

package fakeserver

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"
)

// createSubresource binds or evicts a Pod. For anything else, such as a token,
// it does as the fake does: it checks that the object exists and echoes the body.
func (r *resource) createSubresource(action clienttesting.CreateActionImpl) (runtime.Object, error) {
	name := nameIn(action, action.Name)
	if body, ok := action.Object.(metav1.Object); ok && name.Name == "" {
		name.Name = body.GetName()
	}
	old, err := r.get(name)
	if err != nil {
		return nil, err
	}
	switch body := action.Object.(type) {
	case *corev1.Binding:
		err = r.bind(old, body.Target.Name)
	case *policyv1.Eviction:
		err = r.delete(name, ptr.Deref(body.DeleteOptions, metav1.DeleteOptions{}))
	default:
		if action.Subresource == "eviction" {
			err = r.delete(name, metav1.DeleteOptions{})
		}
	}
	return action.Object, err
}

func (r *resource) bind(pod *object, node string) error {
	if bound := fieldsByPath(pod.Object).Get("spec.nodeName"); bound != "" {
		return apierrors.NewConflict(r.gvr.GroupResource(), pod.GetName(), fmt.Errorf("the pod is already assigned to node %q", bound))
	}
	d := pod.draft()
	if err := unstructured.SetNestedField(d.Object, node, "spec", "nodeName"); err != nil {
		return err
	}
	_, err := r.update(pod, d, request{subresource: "binding"})
	return err
}

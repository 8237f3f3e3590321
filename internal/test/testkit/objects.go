package testkit

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Namespace is the namespace of the objects made here.
const Namespace = "shop"

// DeploymentKind is the primary kind of the tests' controllers.
var DeploymentKind = schema.GroupKind{Group: "apps", Kind: "Deployment"}

// Name returns the name of object number i.
func Name(i int) string { return fmt.Sprintf("app-%06d", i) }

// Settled returns a Deployment whose generation has been observed.
func Settled(name string) *appsv1.Deployment {
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: name, UID: types.UID(name), Generation: 2, ResourceVersion: "1"},
		Status:     appsv1.DeploymentStatus{ObservedGeneration: 2},
	}
}

// ChildOf returns a ReplicaSet that owner controls.
func ChildOf(owner *appsv1.Deployment) *appsv1.ReplicaSet {
	return &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{
		Namespace: owner.Namespace, Name: owner.Name + "-child", Generation: 1, ResourceVersion: "1",
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, DeploymentKind.WithVersion("v1"))},
	}}
}

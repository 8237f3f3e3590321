package typemeta_test

import (
	"context"
	"fmt"
	"log"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/ctrlsync/ctrlsync/typemeta"
)

func ExampleFiller_Transform() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	client := fake.NewClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker"}})

	filler := typemeta.New(scheme.Scheme)
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTransform(filler.Transform))

	nodes := factory.Core().V1().Nodes().Lister()
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	node, err := nodes.Get("worker")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(node.APIVersion, node.Kind)
	// Output: v1 Node
}

func ExampleFiller_ControllerRef() {
	filler := typemeta.New(scheme.Scheme)
	owner := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web", UID: "1234"}}

	ref, err := filler.ControllerRef(owner)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ref.APIVersion, ref.Kind, ref.Name, ref.UID, *ref.Controller)
	// Output: apps/v1 Deployment web 1234 true
}

func ExampleFiller_SetController() {
	filler := typemeta.New(scheme.Scheme)
	owner := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "1234"}}

	child := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: owner.Namespace, Name: "web-tls"}}
	// On OpenShift the new reference needs permission to update deployments/finalizers.
	if err := filler.SetController(owner, child); err != nil {
		log.Fatal(err)
	}
	fmt.Println(metav1.IsControlledBy(child, owner))

	child.Namespace = "bank"
	fmt.Println(filler.SetController(owner, child))
	// Output:
	// true
	// typemeta: make Deployment "shop/web" the controller of "bank/web-tls": the owner is in another namespace, so the garbage collector would delete the child
}

func ExampleFilled() {
	cached := &appsv1.Deployment{}

	filled, err := typemeta.Filled(typemeta.New(scheme.Scheme), cached)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%q %q\n", cached.Kind, filled.Kind)
	// Output: "" "Deployment"
}

package compat_test

import (
	"context"
	"fmt"
	"log"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	samplev1alpha1 "k8s.io/sample-controller/pkg/apis/samplecontroller/v1alpha1"
	"k8s.io/sample-controller/pkg/generated/clientset/versioned"
	"k8s.io/sample-controller/pkg/generated/clientset/versioned/fake"
	"k8s.io/sample-controller/pkg/generated/clientset/versioned/scheme"
	"k8s.io/sample-controller/pkg/generated/informers/externalversions"

	"github.com/ctrlsync/ctrlsync/informer"
)

// Resync.Config feeds the factory that is generated for a CRD.
func Example_resyncConfig() {
	var resync informer.Resync
	if err := resync.Set("Foo.samplecontroller.k8s.io=5m"); err != nil {
		log.Fatal(err)
	}
	config, err := resync.Config(scheme.Scheme)
	if err != nil {
		log.Fatal(err)
	}
	generated := externalversions.NewSharedInformerFactoryWithOptions(fake.NewSimpleClientset(), 0, externalversions.WithCustomResyncConfig(config))

	generated.InformerFor(&samplev1alpha1.Foo{}, func(_ versioned.Interface, period time.Duration) cache.SharedIndexInformer {
		fmt.Println(period)
		return cache.NewSharedIndexInformer(nil, nil, period, nil)
	})
	// Output: 5m0s
}

// An informer that is planted in the factory generated for a CRD serves its
// listers, and that factory can start it.
func Example_plantedInformer() {
	ctx := context.Background()
	client := fake.NewSimpleClientset(&samplev1alpha1.Foo{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
	factory, err := informer.NewFactory(scheme.Scheme, informer.Options{Resync: informer.Resync{Default: 10 * time.Minute}})
	if err != nil {
		log.Fatal(err)
	}
	defer factory.Shutdown()
	foos, err := informer.For(factory, client.SamplecontrollerV1alpha1().Foos)
	if err != nil {
		log.Fatal(err)
	}

	generated := externalversions.NewSharedInformerFactory(client, 0)
	if err := informer.Plant(generated, foos); err != nil {
		log.Fatal(err)
	}
	lister := generated.Samplecontroller().V1alpha1().Foos().Lister()
	generated.Start(ctx.Done())
	generated.WaitForCacheSync(ctx.Done())

	web, err := lister.Foos("shop").Get("web")
	fmt.Println(web.Name, err)
	// Output: web <nil>
}

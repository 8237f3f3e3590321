package informer_test

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	appslisters "k8s.io/client-go/listers/apps/v1"
	metadatafake "k8s.io/client-go/metadata/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
)

func Example() {
	ctx := context.Background()
	kube := fake.NewClientset(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})

	factory, err := informer.NewFactory(scheme.Scheme, informer.Options{
		Resync: informer.Resync{Kinds: map[schema.GroupKind]time.Duration{
			{Group: "apps", Kind: "Deployment"}: 10 * time.Minute,
		}},
		Kinds: map[schema.GroupKind]informer.KindOptions{
			{Kind: "Secret"}: {Labels: labels.Set{"app": "shop"}.AsSelector()},
		},
		Transform: informer.StripManagedFields,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer factory.Shutdown()

	deployments, err := informer.For(factory, kube.AppsV1().Deployments)
	if err != nil {
		log.Fatal(err)
	}
	lister := appslisters.NewDeploymentLister(deployments.GetIndexer())

	if _, err := informer.For(factory, kube.CoreV1().Secrets); err != nil {
		log.Fatal(err)
	}

	factory.Start(ctx)
	syncCtx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := factory.WaitForSync(syncCtx); err != nil {
		log.Fatal(err) // names each kind and its API error
	}

	web, err := lister.Deployments("shop").Get("web")
	fmt.Println(web.Name, err)
	// Output: web <nil>
}

func ExampleForDynamic() {
	ctx := context.Background()
	client := dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.com/v1", "kind": "Widget", "metadata": map[string]any{"namespace": "shop", "name": "gear"},
	}})

	kind := schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}
	factory, err := informer.NewFactory(scheme.Scheme, informer.Options{
		Kinds: map[schema.GroupKind]informer.KindOptions{kind.GroupKind(): {Optional: true}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer factory.Shutdown()
	widgets, err := informer.ForDynamic(factory, client, &meta.RESTMapping{
		GroupVersionKind: kind,
		Resource:         kind.GroupVersion().WithResource("widgets"),
		Scope:            meta.RESTScopeNamespace,
	})
	if err != nil {
		log.Fatal(err)
	}

	factory.Start(ctx)
	fmt.Println(factory.WaitForSync(ctx), widgets.GetStore().ListKeys())
	// Output: <nil> [shop/gear]
}

// A kind can be watched twice, in different scopes, with a ListerWatcher for each.
func ExampleForListWatch() {
	ctx, kube := context.Background(), fake.NewClientset(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "certs", Name: "tls"}})
	factory, err := informer.NewFactory(scheme.Scheme, informer.Options{
		PageSize:  250,
		Transform: informer.Chain(informer.StripManagedFields, informer.Compact()),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer factory.Shutdown()

	secrets := kube.CoreV1().Secrets("certs")
	certs, err := informer.ForListWatch(factory, &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return secrets.List(ctx, opts)
		},
		WatchFuncWithContext: secrets.Watch,
	}, &corev1.Secret{})
	if err != nil {
		log.Fatal(err)
	}

	factory.Start(ctx)
	fmt.Println(factory.WaitForSync(ctx), certs.GetStore().ListKeys())
	// Output: <nil> [certs/tls]
}

func ExampleResync() {
	flags := flag.NewFlagSet("controller", flag.ExitOnError)

	var resync informer.Resync
	flags.Var(&resync, "resync", "resync periods, such as 10m,Pod=0,*.example.com=5m")

	if err := flags.Parse([]string{"-resync", "10m,Pod=0,*.example.com=5m"}); err != nil {
		log.Fatal(err)
	}
	for _, kind := range []string{"Secret", "Pod", "Widget.example.com"} {
		fmt.Println(kind, resync.Period(schema.ParseGroupKind(kind)))
	}
	// Output:
	// Secret 10m0s
	// Pod 0s
	// Widget.example.com 5m0s
}

func ExampleResync_Config() {
	kube := fake.NewClientset()
	var resync informer.Resync
	if err := resync.Set("10m,Pod=0"); err != nil {
		log.Fatal(err)
	}

	config, err := resync.Config(scheme.Scheme)
	if err != nil {
		log.Fatal(err)
	}
	generated := informers.NewSharedInformerFactoryWithOptions(kube, 0, informers.WithCustomResyncConfig(config))

	showPeriod := func(_ kubernetes.Interface, period time.Duration) cache.SharedIndexInformer {
		fmt.Println(period)
		return cache.NewSharedIndexInformer(nil, nil, period, nil)
	}
	generated.InformerFor(&corev1.Pod{}, showPeriod)
	generated.InformerFor(&corev1.Secret{}, showPeriod)
	// Output:
	// 0s
	// 10m0s
}

// An informer that is planted in a generated factory serves its accessors and
// listers, so the code that uses them does not change.
func ExamplePlant() {
	ctx, kube := context.Background(), fake.NewClientset(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
	generated := informers.NewSharedInformerFactory(kube, 0)
	factory, err := informer.NewFactory(scheme.Scheme, informer.Options{Resync: informer.Resync{Default: 10 * time.Minute}})
	if err != nil {
		log.Fatal(err)
	}
	defer factory.Shutdown()

	deployments, err := informer.For(factory, kube.AppsV1().Deployments)
	if err != nil {
		log.Fatal(err)
	}
	if err := informer.Plant(generated, deployments); err != nil {
		log.Fatal(err)
	}
	lister := generated.Apps().V1().Deployments().Lister()

	factory.Start(ctx)
	if err := factory.WaitForSync(ctx); err != nil {
		log.Fatal(err)
	}
	web, err := lister.Deployments("shop").Get("web")
	fmt.Println(web.Name, err)
	// Output: web <nil>
}

func ExampleCompact() {
	transform := informer.Chain(informer.StripManagedFields, informer.Compact())

	var pods []*corev1.Pod
	for range 2 {
		pod, err := transform(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: "web:1"}}}})
		if err != nil {
			log.Fatal(err)
		}
		pods = append(pods, pod.(*corev1.Pod))
	}
	fmt.Println("one copy of the containers:", &pods[0].Spec.Containers[0] == &pods[1].Spec.Containers[0])
	// Output: one copy of the containers: true
}

func ExampleForOnDemand() {
	ctx := context.Background()
	db := metav1.ObjectMeta{Namespace: "shop", Name: "db"}
	kube := fake.NewClientset(&corev1.Secret{ObjectMeta: db, Data: map[string][]byte{"user": []byte("web")}})
	// In a controller: metadata.NewForConfig(config).
	metadataClient := metadatafake.NewSimpleMetadataClient(metadatafake.NewTestScheme())
	if err := metadataClient.Tracker().Create(corev1.SchemeGroupVersion.WithResource("secrets"), &metav1.PartialObjectMetadata{ObjectMeta: db}, "shop"); err != nil {
		log.Fatal(err)
	}
	factory, err := informer.NewFactory(scheme.Scheme, informer.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer factory.Shutdown()

	secrets, err := informer.ForOnDemand(factory, kube.CoreV1().Secrets,
		metadataClient.Resource(corev1.SchemeGroupVersion.WithResource("secrets")))
	if err != nil {
		log.Fatal(err)
	}
	factory.Start(ctx)
	if err := factory.WaitForSync(ctx); err != nil {
		log.Fatal(err)
	}

	secret, err := secrets.Get(ctx, cache.NewObjectName("shop", "db"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(secret.Data["user"]))
	_, err = secrets.Get(ctx, cache.NewObjectName("shop", "tls"))
	fmt.Println(err)
	// Output:
	// web
	// secrets "tls" not found
}

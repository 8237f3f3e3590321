package queue_test

import (
	"fmt"
	"log"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/queue"
)

func ExampleNewEnqueuer() {
	workQueue := workqueue.NewTypedDelayingQueue[string]()
	defer workQueue.ShutDown()

	// Deployments stand in for a custom resource, which would need no Settled.
	enqueuer, err := queue.NewEnqueuer(workQueue, cache.ObjectName.String, queue.Options{Window: time.Hour, Settled: queue.Settled, Seed: 1})
	if err != nil {
		log.Fatal(err)
	}

	// After informer.AddEventHandler(enqueuer), a restart lists these two.
	for name, observed := range map[string]int64{"unchanged": 2, "edited": 1} {
		enqueuer.OnAdd(&appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, Generation: 2},
			Status:     appsv1.DeploymentStatus{ObservedGeneration: observed},
		}, true)
	}

	key, _ := workQueue.Get()
	fmt.Println("now:", key, "- others ready:", workQueue.Len())
	// Output: now: shop/edited - others ready: 0
}

func ExampleEnqueuer_Related() {
	workQueue := workqueue.NewTypedDelayingQueue[cache.ObjectName]()
	defer workQueue.ShutDown()
	enqueuer, err := queue.NewEnqueuer(workQueue, queue.ByName, queue.Options{})
	if err != nil {
		log.Fatal(err)
	}

	kind := schema.GroupKind{Group: "apps", Kind: "Deployment"}
	children := enqueuer.Related(queue.Owner(kind), queue.RelatedOptions{})

	// After childInformer.AddEventHandler(children), someone deletes a child.
	owner := metav1.NewControllerRef(&metav1.ObjectMeta{Name: "web"}, kind.WithVersion("v1"))
	children.OnDelete(&appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: "web-1", OwnerReferences: []metav1.OwnerReference{*owner},
	}})

	key, _ := workQueue.Get()
	fmt.Println(key)
	// Output: shop/web
}

func ExampleReferrers() {
	// In a controller: informer.AddIndexers(indexers), then informer.GetIndexer().
	pods := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{
		"serviceAccount": func(obj any) ([]string, error) {
			pod := obj.(*corev1.Pod)
			return []string{pod.Namespace + "/" + pod.Spec.ServiceAccountName}, nil
		},
	})
	if err := pods.Add(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
		Spec:       corev1.PodSpec{ServiceAccountName: "robot"},
	}); err != nil {
		log.Fatal(err)
	}

	usersOf, err := queue.Referrers(pods, "serviceAccount")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(usersOf(&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "robot"}}))
	// Output: [shop/web] <nil>
}

func ExampleNew() {
	workQueue := queue.New[string](nil, queue.Config{Name: "sites"})
	defer workQueue.ShutDown()

	workQueue.AddAfter("resync-1", 0)
	workQueue.AddAfter("resync-2", 0)
	workQueue.AddAfter("renewal", time.Hour)
	workQueue.Add("edit")

	for workQueue.Len() > 0 {
		key, _ := workQueue.Get()
		fmt.Println(key)
		workQueue.Done(key)
	}
	fmt.Println("cancelled:", workQueue.Cancel("renewal"))
	// Output:
	// edit
	// resync-1
	// resync-2
	// cancelled: true
}

func ExampleNewFair() {
	namespaceOf := func(key cache.ObjectName) string { return key.Namespace }
	workQueue := queue.NewFair(nil, namespaceOf, queue.Config{Name: "apps"})
	defer workQueue.ShutDown()

	for _, name := range []string{"a", "b", "c"} {
		workQueue.Add(cache.NewObjectName("greedy", name))
	}
	workQueue.Add(cache.NewObjectName("modest", "a"))

	for workQueue.Len() > 0 {
		key, _ := workQueue.Get()
		fmt.Println(key)
		workQueue.Done(key)
	}
	// Output:
	// greedy/a
	// modest/a
	// greedy/b
	// greedy/c
}

func ExampleViaOwner() {
	jobKind, cronJobKind := schema.GroupKind{Group: "batch", Kind: "Job"}, schema.GroupKind{Group: "batch", Kind: "CronJob"}
	childOf := func(owner metav1.Object, kind schema.GroupKind, name string) *metav1.ObjectMeta {
		ref := metav1.NewControllerRef(owner, kind.WithVersion("v1"))
		return &metav1.ObjectMeta{Namespace: "shop", Name: name, OwnerReferences: []metav1.OwnerReference{*ref}}
	}
	job := childOf(&metav1.ObjectMeta{Name: "backup"}, cronJobKind, "backup-1")
	// In a controller: jobInformer.GetStore().
	jobs := cache.NewStore(cache.MetaNamespaceKeyFunc)
	if err := jobs.Add(job); err != nil {
		log.Fatal(err)
	}

	cronJobOfPod := queue.ViaOwner(jobKind, jobs, queue.Owner(cronJobKind))

	fmt.Println(cronJobOfPod(childOf(job, jobKind, "backup-1-x7k2p")))
	// Output: [shop/backup] <nil>
}

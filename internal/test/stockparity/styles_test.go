package stockparity_test

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

const ns = testkit.Namespace

// style is one way to write a controller, with the world that it lives in.
type style struct {
	primary kind
	sync    func(context.Context, controller, cache.ObjectName) error
	// edit makes the nth change to the named object, as a user or Kubernetes would.
	edit func(w *world, name string, n int)
	// state describes the object on the server, and says whether that is right.
	state func(w *world, name string) (description string, right bool)
}

type controller struct {
	kubernetes.Interface
	primary, pods cache.Indexer
	queue         queue.Adder[cache.ObjectName]
}

// cached returns a copy of the object, or nil.
func cached[T interface{ DeepCopy() T }](store cache.Store, key cache.ObjectName) (copied T) {
	if obj, exists, _ := store.GetByKey(key.String()); exists {
		copied = obj.(T).DeepCopy()
	}
	return copied
}

func ignoring(expected func(error) bool, err error) error {
	if expected(err) {
		return nil
	}
	return err
}

func podOf(owner metav1.Object, k kind) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Name: owner.GetName(), OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, k.WithVersion("v1"))},
	}}
}

// skipsAnEqualStatus says in status.replicas whether its Pod exists, and writes
// nothing if the cache already says so.
var skipsAnEqualStatus = style{
	primary: deploymentKind,
	sync: func(ctx context.Context, c controller, key cache.ObjectName) error {
		d, replicas := cached[*appsv1.Deployment](c.primary, key), int32(0)
		if cached[*corev1.Pod](c.pods, key) != nil {
			replicas = 1
		}
		if d == nil || d.Status.Replicas == replicas {
			return nil
		}
		d.Status.Replicas = replicas
		_, err := c.AppsV1().Deployments(ns).UpdateStatus(ctx, d, metav1.UpdateOptions{})
		return err
	},
	edit: func(w *world, name string, n int) {
		switch {
		case n == 0:
			w.createDeployment(name)
		case n%2 == 1:
			w.createPod(podOf(w.deployment(name), deploymentKind))
		default:
			w.write(func(ctx context.Context) error { return w.CoreV1().Pods(ns).Delete(ctx, name, metav1.DeleteOptions{}) })
		}
	},
	state: func(w *world, name string) (string, bool) {
		replicas, exists := w.deployment(name).Status.Replicas, w.pod(name) != nil
		return fmt.Sprint(replicas, exists), exists == (replicas == 1)
	},
}

// drivenByItsStatus notes that a Job has succeeded, and cleans up in the sync
// which that write causes.
var drivenByItsStatus = style{
	primary: jobKind,
	sync: func(ctx context.Context, c controller, key cache.ObjectName) (err error) {
		job, pod := cached[*batchv1.Job](c.primary, key), cached[*corev1.Pod](c.pods, key)
		switch {
		case job == nil || pod == nil:
		case job.Status.Succeeded > 0:
			err = ignoring(apierrors.IsNotFound, c.CoreV1().Pods(ns).Delete(ctx, pod.Name, metav1.DeleteOptions{}))
		case pod.Status.Phase == corev1.PodSucceeded:
			job.Status.Succeeded = 1
			_, err = c.BatchV1().Jobs(ns).UpdateStatus(ctx, job, metav1.UpdateOptions{})
		}
		return err
	},
	edit: func(w *world, name string, n int) {
		switch n {
		case 0:
			var job *batchv1.Job
			w.write(func(ctx context.Context) (err error) {
				job, err = w.BatchV1().Jobs(ns).Create(ctx, &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
				return err
			})
			w.createPod(podOf(job, jobKind))
		case 1:
			w.patchPod(name, `{"status":{"phase":"Succeeded"}}`, "status")
		}
	},
	state: func(w *world, name string) (string, bool) {
		job, leaked := testkit.Must(w.BatchV1().Jobs(ns).Get(w.ctx, name, metav1.GetOptions{})), w.pod(name) != nil
		return fmt.Sprint(job.Status.Succeeded, leaked), job.Status.Succeeded == 1 && !leaked
	},
}

// labelsPods copies a Pod's node and address to its labels. Neither changes the
// generation.
var labelsPods = style{
	primary: podKind,
	sync: func(ctx context.Context, c controller, key cache.ObjectName) error {
		pod := cached[*corev1.Pod](c.primary, key)
		if pod == nil || isLabelled(pod) {
			return nil
		}
		pod.Labels = map[string]string{"node": pod.Spec.NodeName, "ip": pod.Status.PodIP}
		_, err := c.CoreV1().Pods(ns).Update(ctx, pod, metav1.UpdateOptions{})
		return err
	},
	edit: func(w *world, name string, n int) {
		switch n {
		case 0:
			w.createPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}})
		case 1:
			w.write(func(ctx context.Context) error {
				binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: name}, Target: corev1.ObjectReference{Name: "node-of-" + name}}
				return w.CoreV1().Pods(ns).Bind(ctx, binding, metav1.CreateOptions{})
			})
		default:
			w.patchPod(name, fmt.Sprintf(`{"status":{"podIP":"192.0.2.%d"}}`, n), "status")
		}
	},
	state: func(w *world, name string) (string, bool) {
		pod := w.pod(name)
		return fmt.Sprint(pod.Labels), isLabelled(pod) && pod.Spec.NodeName != ""
	},
}

func isLabelled(pod *corev1.Pod) bool {
	return pod.Labels["node"] == pod.Spec.NodeName && pod.Labels["ip"] == pod.Status.PodIP
}

const finalizer = "example.com/cleanup"

// hasAFinalizer keeps a ConfigMap for each Deployment, which nothing else would
// delete. It reads that from the server, as it would a resource in a cloud.
var hasAFinalizer = style{
	primary: deploymentKind,
	sync: func(ctx context.Context, c controller, key cache.ObjectName) error {
		d, external := cached[*appsv1.Deployment](c.primary, key), c.CoreV1().ConfigMaps(ns)
		switch {
		case d == nil:
			return nil
		case d.DeletionTimestamp != nil:
			if err := ignoring(apierrors.IsNotFound, external.Delete(ctx, d.Name, metav1.DeleteOptions{})); err != nil {
				return err
			}
			d.Finalizers = nil
		case !slices.Contains(d.Finalizers, finalizer):
			d.Finalizers = []string{finalizer}
		default:
			_, err := external.Get(ctx, d.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				_, err = external.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: d.Name}}, metav1.CreateOptions{})
			}
			return err
		}
		_, err := c.AppsV1().Deployments(ns).Update(ctx, d, metav1.UpdateOptions{})
		return ignoring(apierrors.IsNotFound, err)
	},
	edit: func(w *world, name string, n int) {
		switch {
		case n == 0:
			w.createDeployment(name)
		case n < 4:
			w.scale(name, n)
		case n == 4:
			w.write(func(ctx context.Context) error {
				return w.AppsV1().Deployments(ns).Delete(ctx, name, metav1.DeleteOptions{})
			})
		}
	},
	state: func(w *world, name string) (string, bool) {
		_, err := w.CoreV1().ConfigMaps(ns).Get(w.ctx, name, metav1.GetOptions{})
		d := w.deployment(name)
		return fmt.Sprint(d != nil, err == nil), (d != nil) == (err == nil) && (d == nil || d.DeletionTimestamp == nil)
	},
}

// stampsTheTime writes its status in every sync, with the time of that sync.
var stampsTheTime = style{
	primary: deploymentKind,
	sync: func(ctx context.Context, c controller, key cache.ObjectName) error {
		d := cached[*appsv1.Deployment](c.primary, key)
		if d == nil {
			return nil
		}
		d.Status.ObservedGeneration = d.Generation
		d.Status.Conditions = []appsv1.DeploymentCondition{{Type: "Checked", LastUpdateTime: metav1.Now().Rfc3339Copy()}}
		_, err := c.AppsV1().Deployments(ns).UpdateStatus(ctx, d, metav1.UpdateOptions{})
		return err
	},
	edit: func(w *world, name string, n int) {
		if n == 0 {
			w.createDeployment(name)
		} else {
			w.scale(name, n)
		}
	},
	state: func(w *world, name string) (string, bool) {
		d := w.deployment(name)
		return fmt.Sprint(d.Status.ObservedGeneration), d.Status.ObservedGeneration == d.Generation
	},
}

// copiesFromItsStatus keeps in an annotation what read finds in the status. Another
// controller writes that, and changes nothing else.
func copiesFromItsStatus(read func(appsv1.DeploymentCondition) string, condition func(n int) string) style {
	wanted := func(d *appsv1.Deployment) string {
		if len(d.Status.Conditions) == 0 {
			return ""
		}
		return read(d.Status.Conditions[0])
	}
	return style{
		primary: deploymentKind,
		sync: func(ctx context.Context, c controller, key cache.ObjectName) error {
			d := cached[*appsv1.Deployment](c.primary, key)
			if d == nil || d.Annotations["copy"] == wanted(d) {
				return nil
			}
			d.Annotations = map[string]string{"copy": wanted(d)}
			_, err := c.AppsV1().Deployments(ns).Update(ctx, d, metav1.UpdateOptions{})
			return err
		},
		edit: func(w *world, name string, n int) {
			if n == 0 {
				w.createDeployment(name)
				return
			}
			w.write(func(ctx context.Context) error {
				patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Other",%s}]}}`, condition(n))
				_, err := w.AppsV1().Deployments(ns).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
				return err
			})
		},
		state: func(w *world, name string) (string, bool) {
			d := w.deployment(name)
			return d.Annotations["copy"], d.Annotations["copy"] == wanted(d)
		},
	}
}

var (
	followsAHeartbeat = copiesFromItsStatus(
		func(c appsv1.DeploymentCondition) string { return c.LastUpdateTime.UTC().Format(time.TimeOnly) },
		func(n int) string { return fmt.Sprintf(`"lastUpdateTime":"2020-01-01T00:00:%02dZ"`, n) })
	followsAMessage = copiesFromItsStatus(
		func(c appsv1.DeploymentCondition) string { return c.Message },
		func(n int) string { return fmt.Sprintf(`"message":"step %d"`, n) })
)

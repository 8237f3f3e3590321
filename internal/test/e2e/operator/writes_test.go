package operator_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
)

// writeCase is one reconcile's write. A Pod, a ConfigMap and a Deployment of its
// name exist, and pod has only their name and the label "watched".
type writeCase struct {
	name  string
	write func(ctx context.Context, c client.Client, pod *corev1.Pod) error
}

func patchOf(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }

func metadataOf(pod *corev1.Pod) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: pod.ObjectMeta}
}

func configMapOf(pod *corev1.Pod) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: pod.ObjectMeta}
}

func sibling(pod *corev1.Pod) *corev1.Pod { return newPod(pod.Namespace, pod.Name+"-sibling") }

func only(pod *corev1.Pod) []client.DeleteAllOfOption {
	return []client.DeleteAllOfOption{client.InNamespace(pod.Namespace), client.MatchingFields{"metadata.name": pod.Name}}
}

// The cache has the Pods that are watched, have not failed and are not on "far".
func watchedPods() (labels.Selector, fields.Selector) {
	return labels.SelectorFromSet(labels.Set{"watched": "yes"}), fields.ParseSelectorOrDie("status.phase!=Failed,spec.nodeName!=far")
}

// versionsOf lists the objects of one case that the cache is meant to have. A Pod
// that is being deleted counts as gone: the server marks it before it removes it, and
// the reply to an eviction does not say which of the two to wait for.
func versionsOf(ctx context.Context, reader client.Reader, key client.ObjectKey) (versions []string) {
	for _, pod := range []*corev1.Pod{newPod(key.Namespace, key.Name), sibling(newPod(key.Namespace, key.Name))} {
		found := &corev1.Pod{}
		if reader.Get(ctx, client.ObjectKeyFromObject(pod), found) == nil && found.DeletionTimestamp == nil &&
			found.Labels["watched"] == "yes" && found.Status.Phase != corev1.PodFailed && found.Spec.NodeName != "far" {
			versions = append(versions, "Pod "+found.ResourceVersion)
		}
	}
	for _, obj := range []client.Object{&corev1.ConfigMap{}, &appsv1.Deployment{}} {
		if reader.Get(ctx, key, obj) == nil {
			versions = append(versions, fmt.Sprintf("%T %s", obj, obj.GetResourceVersion()))
		}
	}
	return versions
}

// staleAfter has each case write in one reconcile, and returns the cases whose next
// reconcile found the cache behind the server. disturb runs before the writes, and
// what it returns runs after them.
func staleAfter(t *testing.T, adapted bool, cases []writeCase, disturb func(*cluster.Proxy) func()) (stale []string) {
	var options ctrl.Options
	label, field := watchedPods()
	options.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Pod{}: {Label: label, Field: field}}
	options.Client.FieldOwner = "test"
	o, proxy, namespace := inNewNamespace(t, adapted, options)

	var mu sync.Mutex
	runs, written, checked := map[string]int{}, 0, 0
	triggers := make(chan event.GenericEvent, len(cases))
	o.control(t, &corev1.Secret{}, func(b *builder.Builder) *builder.Builder {
		return b.WatchesRawSource(source.Channel(triggers, &handler.EnqueueRequestForObject{}))
	}, func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		mu.Lock()
		defer mu.Unlock()
		if runs[request.Name]++; runs[request.Name] == 1 {
			i := slices.IndexFunc(cases, func(c writeCase) bool { return c.name == request.Name })
			assert.NoError(t, cases[i].write(ctx, o.GetClient(), newPod(namespace, request.Name)), request.Name)
			written++
			return ctrl.Result{RequeueAfter: time.Millisecond}, nil
		}
		if !slices.Equal(versionsOf(ctx, o.GetClient(), request.NamespacedName), versionsOf(ctx, admin, request.NamespacedName)) {
			stale = append(stale, request.Name)
		}
		checked++
		return ctrl.Result{}, nil
	})
	for _, c := range cases {
		pod, foreign := newPod(namespace, c.name), newPod(namespace, c.name+"-foreign")
		foreign.Labels = nil
		for _, obj := range []client.Object{configMapOf(pod), pod, foreign, newDeployment(namespace, c.name)} {
			require.NoError(t, admin.Create(t.Context(), obj))
		}
	}
	o.start(t, &corev1.Secret{}, &corev1.Pod{}, &corev1.ConfigMap{}, &appsv1.Deployment{})
	await := func(count *int) {
		eventually(t, func(c *assert.CollectT) {
			mu.Lock()
			defer mu.Unlock()
			assert.Equal(c, len(cases), *count, runs)
		})
	}
	// The server's own cache may have answered the first list from before the creations.
	eventually(t, func(c *assert.CollectT) {
		last := client.ObjectKey{Namespace: namespace, Name: cases[len(cases)-1].name}
		assert.Len(c, versionsOf(t.Context(), o.GetClient(), last), 3)
	})

	afterWrites := disturb(proxy)
	for _, c := range cases {
		triggers <- event.GenericEvent{Object: newPod(namespace, c.name)}
	}
	await(&written)
	afterWrites()
	await(&checked)
	return stale
}

func delayWatches(d time.Duration) func(*cluster.Proxy) func() {
	return func(proxy *cluster.Proxy) func() {
		proxy.DelayWatches(d)
		return func() {}
	}
}

func TestTheNextReconcileSeesEverySortOfWrite(t *testing.T) {
	cases := []writeCase{
		{"create", func(ctx context.Context, c client.Client, pod *corev1.Pod) error { return c.Create(ctx, sibling(pod)) }},
		{"apply", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return c.Apply(ctx, applycorev1.ConfigMap(pod.Name, pod.Namespace).WithData(map[string]string{"a": "b"}))
		}},
		{"apply-status", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return c.Status().Apply(ctx, applycorev1.Pod(pod.Name, pod.Namespace).WithStatus(applycorev1.PodStatus().WithMessage("hello")))
		}},
		{"patch-metadata", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return c.Patch(ctx, metadataOf(pod), patchOf(`{"metadata":{"annotations":{"a":"b"}}}`))
		}},
		{"leave-field-selector", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return errors.Join(
				c.Status().Patch(ctx, pod, patchOf(`{"status":{"phase":"Failed"}}`)),
				c.Status().Patch(ctx, pod, patchOf(`{"status":{"message":"again"}}`)))
		}},
		{"scale", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			scale := &autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: 3}}
			return c.SubResource("scale").Update(ctx, newDeployment(pod.Namespace, pod.Name), client.WithSubResourceBody(scale))
		}},
		{"bind", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return c.SubResource("binding").Create(ctx, pod, &corev1.Binding{Target: corev1.ObjectReference{Name: "near"}})
		}},
		{"evict", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return c.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{})
		}},
		{"delete-pod", func(ctx context.Context, c client.Client, pod *corev1.Pod) error { return c.Delete(ctx, pod) }},
		{"delete-metadata", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return c.Delete(ctx, metadataOf(pod))
		}},
		{"delete-with-status-reply", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return c.Delete(ctx, configMapOf(pod))
		}},
		{"delete-in-foreground", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return c.Delete(ctx, configMapOf(pod), client.PropagationPolicy(metav1.DeletePropagationForeground))
		}},
		{"delete-all", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return c.DeleteAllOf(ctx, &corev1.Pod{}, only(pod)...)
		}},
		{"delete-all-metadata", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return c.DeleteAllOf(ctx, metadataOf(pod), only(pod)...)
		}},
	}
	sideBySide(t, func(t *testing.T, adapted bool) {
		if adapted {
			assert.Empty(t, staleAfter(t, true, cases, delayWatches(watchDelay)))
		} else {
			assert.Len(t, staleAfter(t, false, cases, delayWatches(time.Hour)), len(cases))
		}
	})
}

// No event arrives here, so a key that was held would outlast the test's patience.
func TestAWriteThatNoCacheWillShowHoldsNothing(t *testing.T) {
	cases := []writeCase{
		{"create-outside-labels", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			pod = sibling(pod)
			pod.Labels = nil
			return c.Create(ctx, pod)
		}},
		{"create-outside-fields", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			pod = sibling(pod)
			pod.Spec.NodeName = "far"
			return c.Create(ctx, pod)
		}},
		{"create-elsewhere", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return c.Create(ctx, newPod(metav1.NamespaceDefault, pod.Namespace))
		}},
		{"delete-outside", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return c.Delete(ctx, newPod(pod.Namespace, pod.Name+"-foreign"))
		}},
		{"dry-runs", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return errors.Join(
				c.Create(ctx, sibling(pod), client.DryRunAll),
				c.Delete(ctx, pod, client.DryRunAll),
				c.Delete(ctx, metadataOf(pod), client.DryRunAll),
				c.Delete(ctx, configMapOf(pod), client.DryRunAll),
				c.DeleteAllOf(ctx, &corev1.Pod{}, append(only(pod), client.DryRunAll)...),
				c.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{}, client.DryRunAll),
				c.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}}))
		}},
	}
	sideBySide(t, func(t *testing.T, adapted bool) {
		assert.Empty(t, staleAfter(t, adapted, cases, delayWatches(time.Hour)))
	})
}

func TestWritesWithinAWatchGapAreSeenAfterTheRelist(t *testing.T) {
	cases := []writeCase{
		{"create-then-delete", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return errors.Join(c.Create(ctx, sibling(pod)), c.Delete(ctx, sibling(pod)))
		}},
		{"delete-then-create", func(ctx context.Context, c client.Client, pod *corev1.Pod) error {
			return errors.Join(c.Delete(ctx, configMapOf(pod)), c.Create(ctx, configMapOf(pod)))
		}},
	}
	assert.Empty(t, staleAfter(t, true, cases, func(proxy *cluster.Proxy) func() {
		time.Sleep(1100 * time.Millisecond) // A watch that ends within a second is followed by a list, and leaves no gap.
		return proxy.HoldWatches()
	}))
}

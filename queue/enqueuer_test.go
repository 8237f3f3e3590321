package queue_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

const (
	now     = "now shop/web"
	spread  = "spread shop/web"
	behind  = "behind shop/web"
	nothing = ""
)

func itself(obj metav1.Object) ([]cache.ObjectName, error) {
	return []cache.ObjectName{cache.MetaObjectToName(obj)}, nil
}

func toUnstructured(t *testing.T, obj metav1.Object) *unstructured.Unstructured {
	t.Helper()
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	require.NoError(t, err)
	return &unstructured.Unstructured{Object: content}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	_, err := queue.NewEnqueuer(&calls{}, cache.ObjectName.String, queue.Options{Window: -5 * time.Second})
	require.ErrorContains(t, err, "Options.Window is -5s")
	_, err = queue.NewEnqueuer((*calls)(nil), cache.ObjectName.String, queue.Options{})
	require.ErrorContains(t, err, "queue is nil")
	_, err = queue.NewEnqueuer(&calls{}, nil, queue.Options{})
	require.ErrorContains(t, err, "key function is nil")
	assert.PanicsWithValue(t, "queue: Related: the MapFunc is nil", func() {
		newEnqueuer(t, &calls{}, queue.Options{}).Related(nil, queue.RelatedOptions{})
	})
}

func TestUpdates(t *testing.T) {
	// The reactions with default options, with a Changed that says no and
	// SpreadUpdates or Resync, and with a Changed that says yes.
	type reactions [3]string
	always := reactions{now, now, now}
	tests := []struct {
		name             string
		edit             func(*appsv1.Deployment)
		primary, related reactions
	}{
		{"replay", func(d *appsv1.Deployment) { d.ResourceVersion = "1" }, reactions{spread, spread, spread}, reactions{nothing, spread, nothing}},
		{"new UID", func(d *appsv1.Deployment) { d.UID = "other" }, always, always},
		{"deletion", func(d *appsv1.Deployment) { d.DeletionTimestamp = &metav1.Time{Time: time.Unix(1, 0)}; d.Generation++ }, always, always},
		{"status lost", func(d *appsv1.Deployment) { d.Status.ObservedGeneration = 0 }, always, always},
		{"generation", func(d *appsv1.Deployment) { d.Generation++ }, reactions{now, spread, now}, reactions{now, nothing, now}},
		{"labels", func(d *appsv1.Deployment) { d.Labels = map[string]string{"a": "b"} }, reactions{now, nothing, now}, reactions{now, nothing, now}},
		{"annotations", func(d *appsv1.Deployment) { d.Annotations = map[string]string{"a": "b"} }, reactions{now, nothing, now}, reactions{now, nothing, now}},
		{"finalizers", func(d *appsv1.Deployment) { d.Finalizers = []string{"a"} }, reactions{now, nothing, now}, reactions{now, nothing, now}},
		{"owners", func(d *appsv1.Deployment) { d.OwnerReferences = []metav1.OwnerReference{{Name: "a"}} }, reactions{now, nothing, now}, reactions{now, nothing, now}},
		{"status", func(d *appsv1.Deployment) { d.Status.Replicas++ }, reactions{now, nothing, now}, reactions{now, nothing, now}},
		{"spec, in the same generation", func(d *appsv1.Deployment) { d.Spec.Paused = true }, reactions{now, nothing, now}, reactions{now, nothing, now}},
		{"nothing that the cache shows", func(*appsv1.Deployment) {}, reactions{now, nothing, now}, reactions{now, nothing, now}},
		{"a fixture's edit", func(d *appsv1.Deployment) { d.ResourceVersion, d.Spec.Paused = "1", true }, reactions{now, nothing, now}, reactions{now, nothing, now}},
	}
	no, yes := func(_, _ metav1.Object) bool { return false }, func(_, _ metav1.Object) bool { return true }
	options := []queue.Options{{Window: window}, {Window: window, Changed: no, SpreadUpdates: true}, {Window: window, Changed: yes}}
	relatedOptions := []queue.RelatedOptions{{}, {Changed: no, Resync: true}, {Changed: yes}}

	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			old, updated := testkit.Settled("web"), edited(tt.edit)
			for _, pair := range [][2]metav1.Object{{old, updated}, {toUnstructured(t, old), toUnstructured(t, updated)}} {
				var q calls
				var primary, related reactions
				for i := range options {
					e := newEnqueuer(t, &q, options[i])
					e.OnUpdate(pair[0], pair[1])
					primary[i] = q.take()
					e.Related(itself, relatedOptions[i]).OnUpdate(pair[0], pair[1])
					related[i] = q.take()
				}
				assert.Equal(t, tt.primary, primary, "primary %T", pair[0])
				assert.Equal(t, tt.related, related, "related %T", pair[0])
			}
		})
	}
}

func TestUpdatesOfAKindWithoutGenerations(t *testing.T) {
	tests := []struct {
		name string
		edit func(*corev1.Service)
		want string
	}{
		{"the spec counts", func(s *corev1.Service) { s.Spec.ClusterIP = "None" }, now},
		{"so does the status", func(s *corev1.Service) { s.Status.Conditions = []metav1.Condition{{Type: "A"}} }, now},
		{"a lost kind does not", func(s *corev1.Service) { s.Kind = "" }, nothing},
		{"nor do managed fields", func(s *corev1.Service) { s.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "a"}} }, nothing},
	}
	var q calls
	e := newEnqueuer(t, &q, queue.Options{Window: window})
	// As on a fake clientset, there is no resourceVersion.
	name := metav1.ObjectMeta{Namespace: "shop", Name: "web"}
	old := &corev1.Service{TypeMeta: metav1.TypeMeta{Kind: "Service"}, ObjectMeta: name}
	for _, tt := range tests {
		updated := old.DeepCopy()
		tt.edit(updated)
		e.OnUpdate(old, updated)
		assert.Equal(t, tt.want, q.take(), tt.name)
		e.OnUpdate(toUnstructured(t, old), toUnstructured(t, updated))
		assert.Equal(t, tt.want, q.take(), tt.name)
	}

	e.OnUpdate(old, old)
	assert.Equal(t, spread, q.take(), "one pointer twice is a replay")
	e.OnUpdate(toUnstructured(t, &corev1.Secret{ObjectMeta: name}), toUnstructured(t, &corev1.Secret{ObjectMeta: name, Type: "a"}))
	assert.Equal(t, now, q.take(), "a new top-level field")
	e.OnUpdate(&corev1.Secret{ObjectMeta: name}, &corev1.Secret{ObjectMeta: name, Immutable: ptr.To(false)})
	assert.Equal(t, now, q.take(), "unset differs from false")
	e.OnUpdate(&metav1.PartialObjectMetadata{ObjectMeta: name}, &metav1.PartialObjectMetadata{ObjectMeta: name})
	assert.Equal(t, now, q.take(), "metadata alone cannot show that nothing changed")
}

type commonStatus struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

// widget has an optional status with inlined fields, as many custom resources do.
type widget struct {
	metav1.ObjectMeta `json:"metadata"`
	State             *struct{ commonStatus } `json:"status,omitempty"`
}

func TestOnlySettledObjectsAreSpreadAtStart(t *testing.T) {
	tests := []struct{ name, metadata, status, want string }{
		{"observed", `"generation":2`, `{"observedGeneration":2}`, spread},
		{"edited", `"generation":2`, `{"observedGeneration":1}`, now},
		{"never observed, as Flux writes it", `"generation":1`, `{"observedGeneration":-1}`, behind},
		{"no status", `"generation":2`, `null`, behind},
		{"no generation", `"generation":0`, `{}`, behind},
		{"being deleted", `"generation":2,"deletionTimestamp":"2020-01-01T00:00:00Z"`, `{"observedGeneration":2}`, now},
		{"not Ready", `"generation":2`, `{"observedGeneration":2,"conditions":[{"type":"Ready","status":"False"}]}`, behind},
		{"another condition is False", `"generation":2`, `{"observedGeneration":2,"conditions":[{"type":"Stalled","status":"False","observedGeneration":1}]}`, spread},
		{"observed in conditions", `"generation":2`, `{"conditions":[{"type":"A"},{"type":"Ready","status":"True","observedGeneration":2}]}`, spread},
		{"the lowest condition counts", `"generation":2`, `{"conditions":[{"observedGeneration":2},{"observedGeneration":1},{"observedGeneration":2}]}`, now},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			text := []byte(`{"kind":"Widget","metadata":{"namespace":"shop","name":"web",` + tt.metadata + `},"status":` + tt.status + `}`)
			for _, obj := range []metav1.Object{&widget{}, &unstructured.Unstructured{}} {
				require.NoError(t, json.Unmarshal(text, obj))
				var q calls
				e := newEnqueuer(t, &q, queue.Options{Window: window})

				e.OnAdd(obj, true)
				assert.Equal(t, tt.want, q.take(), "%T", obj)
				e.OnAdd(obj, false)
				assert.Equal(t, now, q.take(), "created later")
				e.Related(itself, queue.RelatedOptions{}).OnAdd(obj, true)
				e.Related(itself, queue.RelatedOptions{}).OnAdd(obj, false)
				assert.Equal(t, spread+", "+now, q.take(), "related")
			}
		})
	}
}

func TestOddStatusesAreRead(t *testing.T) {
	var q calls
	e, name := newEnqueuer(t, &q, queue.Options{Window: window, Settled: queue.Settled}), testkit.Settled("web").ObjectMeta
	e.OnAdd(&autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: name, Status: autoscalingv2.HorizontalPodAutoscalerStatus{ObservedGeneration: ptr.To[int64](2)}}, true)
	assert.Equal(t, spread, q.take())

	for want, statuses := range map[string][]any{
		spread: {map[string]any{"observedGeneration": 2.0}, map[string]any{"observedGeneration": json.Number("2"), "conditions": "none"}},
		behind: {"Running", map[string]any{"observedGeneration": "abc", "conditions": []any{nil, 3}}},
	} {
		for _, status := range statuses {
			obj := toUnstructured(t, testkit.Settled("web"))
			obj.Object["status"] = status
			e.OnAdd(obj, true)
			assert.Equal(t, want, q.take(), status)
		}
	}
}

func TestSettledOptionDoesNotDelayADeletion(t *testing.T) {
	var q calls
	e := newEnqueuer(t, &q, queue.Options{Window: window, Settled: func(metav1.Object) bool { return true }})
	e.OnAdd(edited(func(d *appsv1.Deployment) { d.Generation++ }), true)
	e.OnAdd(edited(func(d *appsv1.Deployment) { d.DeletionTimestamp = &metav1.Time{} }), true)
	assert.Equal(t, spread+", "+now, q.take())
}

func TestAKindThatCannotSettleIsLoggedOnce(t *testing.T) {
	ingress := &networkingv1.Ingress{ObjectMeta: metav1.ObjectMeta{Generation: 1}}
	tests := []struct {
		obj    metav1.Object
		window time.Duration
		want   int
	}{
		{&corev1.ConfigMap{}, window, 1},
		{ingress, window, 1},
		{ingress, 0, 0},
		{testkit.Settled("web"), window, 1},
		{&widget{ObjectMeta: ingress.ObjectMeta}, window, 0},
	}
	for _, tt := range tests {
		log := testkit.NewLog(0)
		e := newEnqueuer(t, &calls{}, queue.Options{Window: tt.window, Logger: log.Logger})
		e.OnAdd(tt.obj, true)
		e.OnAdd(tt.obj, true)
		assert.Equal(t, tt.want, strings.Count(log.String(), "Options.Settled"), "%T", tt.obj)
	}
}

func TestEveryFormOfDeletionIsEnqueued(t *testing.T) {
	var q calls
	e := newEnqueuer(t, &q, queue.Options{Window: window, SpreadUpdates: true})
	deletions := []any{testkit.Settled("web")}
	for _, last := range []any{testkit.Settled("web"), nil, (*appsv1.Deployment)(nil), "another type"} {
		deletions = append(deletions, cache.DeletedFinalStateUnknown{Key: "shop/web", Obj: last})
	}
	for _, deleted := range deletions {
		e.OnDelete(deleted)
		e.Related(itself, queue.RelatedOptions{}).OnDelete(deleted)
		assert.Equal(t, now+", "+now, q.take(), "%#v", deleted)
	}
}

func TestAValueWithoutANameIsLogged(t *testing.T) {
	var q calls
	log := testkit.NewLog(0)
	e := newEnqueuer(t, &q, queue.Options{Logger: log.Logger})
	for _, handler := range []cache.ResourceEventHandler{e, e.Related(itself, queue.RelatedOptions{})} {
		handler.OnAdd(nil, false)
		handler.OnUpdate(1, 2)
		handler.OnDelete(cache.DeletedFinalStateUnknown{Key: "a/b/c"})
		assert.Empty(t, q.take())
		handler.OnUpdate(nil, testkit.Settled("web"))
		assert.Equal(t, now, q.take())
	}
	assert.Len(t, log.Errors(), 8)
}

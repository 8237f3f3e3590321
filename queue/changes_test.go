package queue_test

import (
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

// gizmo has a status with each sort of field that the comparison must know.
type gizmo struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		commonStatus
		Message  string                `json:"message"`
		Checked  *metav1.Time          `json:"checked"`
		Renewed  metav1.MicroTime      `json:"renewed"`
		Seen     time.Time             `json:"seen"`
		SeenText string                `json:"seenText"`
		Limit    *int                  `json:"limit"`
		Size     resource.Quantity     `json:"size"`
		Port     intstr.IntOrString    `json:"port"`
		Raw      *runtime.RawExtension `json:"raw"`
		Counts   map[string]int        `json:"counts"`
		Parents  []commonStatus        `json:"parents"`
	} `json:"status"`
}

// inBothForms returns an object as a gizmo and as unstructured.
func inBothForms(t *testing.T, version, status string) [2]metav1.Object {
	t.Helper()
	text := []byte(`{"kind":"Gizmo","metadata":{"namespace":"shop","name":"web","generation":2,"resourceVersion":"` + version + `"},"status":` + status + `}`)
	forms := [2]metav1.Object{&gizmo{}, &unstructured.Unstructured{}}
	for _, obj := range forms {
		require.NoError(t, json.Unmarshal(text, obj))
	}
	return forms
}

func TestOnlyMovingTimesAndMessagesAreLeftToAFailingKeysRetry(t *testing.T) {
	const early, late = `"2020-01-01T00:00:00.000000Z"`, `"2020-01-01T00:00:05.000000Z"`
	// A change in the same write as a moved time must not hide behind it.
	stamped := func(at, fields string) string { return `{"renewed":` + at + `,` + fields + `}` }
	tests := []struct{ name, before, after, want string }{
		{"a time moves", `"checked":` + early, `"checked":` + late, nothing},
		{"a plain time moves", `"seen":` + early, `"seen":` + late, nothing},
		{"a time in text moves", `"seenText":` + early, `"seenText":` + late, nothing},
		{"a condition's message", `"conditions":[{"type":"A","message":"a"}]`, `"conditions":[{"type":"A","message":"b"}]`, nothing},
		{"a condition's first message", `"conditions":[{"type":"A"}]`, `"conditions":[{"type":"A","message":"b"}]`, nothing},
		{"a nested condition's message", `"parents":[{"conditions":[{"message":"a"}]}]`, `"parents":[{"conditions":[{"message":"b"}]}]`, nothing},
		{"a time is set", `"checked":null`, `"checked":` + late, now},
		{"a time is cleared", `"checked":` + early, `"checked":null`, now},
		{"a zero time is set", `"seen":"0001-01-01T00:00:00Z"`, `"seen":` + late, now},
		{"another message", `"message":"a"`, `"message":"b"`, now},
		{"a condition's reason", `"conditions":[{"reason":"A","message":"a"}]`, `"conditions":[{"reason":"B","message":"b"}]`, now},
		{"a new condition", `"conditions":[]`, `"conditions":[{"message":"a"}]`, now},
		{"unset becomes zero", `"limit":null`, `"limit":0`, now},
		{"a quantity", `"size":"1Gi"`, `"size":"2Gi"`, now},
		{"a port", `"port":80`, `"port":"http"`, now},
		{"raw JSON", `"raw":{"a":1}`, `"raw":{"a":2}`, now},
		{"a new key", `"counts":{}`, `"counts":{"a":0}`, now},
		{"a lost key", `"counts":{"a":0}`, `"counts":{}`, now},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			before, after := inBothForms(t, "1", stamped(early, tt.before)), inBothForms(t, "2", stamped(late, tt.after))
			for i := range before {
				synctest.Test(t, func(t *testing.T) {
					var q failing
					e := newEnqueuer(t, &q, queue.Options{})
					e.OnUpdate(before[i], after[i])
					assert.Equal(t, tt.want, q.take(), "%T", before[i])

					q.recovered.Store(true)
					e.OnUpdate(before[i], after[i])
					assert.Equal(t, now, q.take(), "a healthy key, %T", before[i])
				})
				assert.False(t, queue.ChangedOutsideStatus(before[i], after[i]))
			}
		})
	}
}

func TestChangedOutsideStatus(t *testing.T) {
	tests := []struct {
		name string
		edit func(*corev1.Pod)
		want bool
	}{
		{"a Pod is bound, and keeps its generation", func(p *corev1.Pod) { p.Spec.NodeName = "other" }, true},
		{"a new generation", func(p *corev1.Pod) { p.Generation++ }, true},
		{"a deletion begins", func(p *corev1.Pod) { p.DeletionTimestamp = &metav1.Time{Time: time.Unix(1, 0)} }, true},
		{"a label", func(p *corev1.Pod) { p.Labels["a"] = "b" }, true},
		{"not the status", func(p *corev1.Pod) { p.Status.Phase = corev1.PodFailed }, false},
		{"not managed fields", func(p *corev1.Pod) { p.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "a"}} }, false},
		{"not a quantity's cached text", func(p *corev1.Pod) {
			p.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = *resource.NewMilliQuantity(100, resource.DecimalSI)
		}, false},
	}
	for _, tt := range tests {
		old := testkit.Pod(1, 1)
		old.Generation, old.ResourceVersion = 1, "1"
		old.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("100m")
		updated := old.DeepCopy()
		updated.ResourceVersion = "2"
		tt.edit(updated)
		assert.Equal(t, tt.want, queue.ChangedOutsideStatus(old, updated), tt.name)
		assert.Equal(t, tt.want, queue.ChangedOutsideStatus(toUnstructured(t, old), toUnstructured(t, updated)), tt.name)
	}
}

func TestAMetadataOnlyInformerMissesNoUpdate(t *testing.T) {
	var q calls
	old, updated := testkit.Settled("web"), edited(func(*appsv1.Deployment) {})
	newEnqueuer(t, &q, queue.Options{}).OnUpdate(&metav1.PartialObjectMetadata{ObjectMeta: old.ObjectMeta}, &metav1.PartialObjectMetadata{ObjectMeta: updated.ObjectMeta})
	assert.Equal(t, now, q.take())
}

func TestAServersEqualVersionsAreAReplayWhateverTheContent(t *testing.T) {
	var q calls
	old := edited(func(d *appsv1.Deployment) { d.CreationTimestamp = metav1.Unix(1, 0) })
	defaulted := old.DeepCopy()
	defaulted.Spec.MinReadySeconds = 5
	newEnqueuer(t, &q, queue.Options{Window: window}).OnUpdate(old, defaulted)
	assert.Equal(t, spread, q.take())
}

func TestNewContentUnderAVersionThatWasUsedBeforeSpreadsTheOwners(t *testing.T) {
	var q calls
	children := newEnqueuer(t, &q, queue.Options{Window: window}).Related(queue.Owner(testkit.DeploymentKind), queue.RelatedOptions{})
	old := testkit.ChildOf(testkit.Settled("web"))
	old.CreationTimestamp = metav1.Unix(1, 0)
	for name, tt := range map[string]struct {
		edit func(*appsv1.ReplicaSet)
		want string
	}{
		"a true relist":        {func(rs *appsv1.ReplicaSet) { rs.Kind = "ReplicaSet" }, nothing},
		"another spec":         {func(rs *appsv1.ReplicaSet) { rs.Spec.MinReadySeconds = 5 }, spread},
		"another status":       {func(rs *appsv1.ReplicaSet) { rs.Status.Replicas = 5 }, spread},
		"another generation":   {func(rs *appsv1.ReplicaSet) { rs.Generation++ }, spread},
		"no owner any more":    {func(rs *appsv1.ReplicaSet) { rs.OwnerReferences = nil }, spread},
		"another object, even": {func(rs *appsv1.ReplicaSet) { rs.UID = "other" }, now},
	} {
		restored := old.DeepCopy()
		tt.edit(restored)
		children.OnUpdate(old, restored)
		assert.Equal(t, tt.want, q.take(), name)
	}
}

// It can fail only under -race.
func TestComparingDoesNotRaceWithAWorkerThatPrintsAQuantity(t *testing.T) {
	for _, version := range []string{"1", "2"} {
		old, updated := &gizmo{}, &gizmo{}
		old.ResourceVersion, old.Status.Size = "1", *resource.NewQuantity(1, resource.DecimalSI)
		updated.ResourceVersion, updated.Status.Size = version, *resource.NewQuantity(2, resource.DecimalSI)
		printed := make(chan string)
		go func() { printed <- old.Status.Size.String() + updated.Status.Size.String() }()

		var q calls
		newEnqueuer(t, &q, queue.Options{}).OnUpdate(old, updated)

		assert.Equal(t, "12", <-printed)
		assert.Equal(t, "now ", q.take())
	}
}

func TestKubernetesOwnKindsAreSettledOnlyOnRequest(t *testing.T) {
	as := func(apiVersion string) metav1.Object {
		obj := toUnstructured(t, testkit.Settled("web"))
		obj.SetAPIVersion(apiVersion)
		obj.SetKind("Thing")
		return obj
	}
	builtIn := []metav1.Object{testkit.Settled("web"), as("apiextensions.k8s.io/v1")}
	for _, version := range scheme.Scheme.PrioritizedVersionsAllGroups() {
		builtIn = append(builtIn, as(version.String()))
	}
	for _, obj := range builtIn {
		var q calls
		newEnqueuer(t, &q, queue.Options{Window: window}).OnAdd(obj, true)
		newEnqueuer(t, &q, queue.Options{Window: window, Settled: queue.Settled}).OnAdd(obj, true)
		assert.Equal(t, behind+", "+spread, q.take(), "%v", obj)
	}
	for _, custom := range strings.Fields("example.com/v1 gateway.networking.k8s.io/v1 samplecontroller.k8s.io/v1 kueue.x-k8s.io/v1") {
		assert.True(t, queue.DefaultSettled(as(custom)), custom)
	}
}

func TestSettledErrsTowardsSyncing(t *testing.T) {
	for conditions, want := range map[string]bool{
		`{"type":"Ready","status":"True"},{"type":"Stalled","status":"False"},{"type":"Other","status":"False"}`: true,

		`{"type":"Ready","status":"Unknown"}`:    false,
		`{"type":"Available","status":"False"}`:  false,
		`{"type":"Synced","status":"False"}`:     false,
		`{"type":"Accepted","status":"Unknown"}`: false,
		`{"type":"Programmed"}`:                  false,
		`{"type":"Reconciling","status":"True"}`: false,
		`{"type":"Stalled","status":"True"}`:     false,
		`{"type":"Degraded","status":"True"}`:    false,

		`{"type":"Provisioned","status":"False"},{"type":"Bound","status":"False"}`:  false,
		`{"type":"Provisioned","status":"True"},{"type":"Bound","status":"Unknown"}`: false,
		`{"type":"Provisioned","status":"True"}`:                                     true,
		`{"type":"Paused","status":"False"},{"type":"Synced","status":"True"}`:       true,

		`{"type":"Progressing","status":"True","reason":"Rolling"}`:                   false,
		`{"type":"Progressing","status":"False"}`:                                     true,
		`{"type":"Progressing","status":"True","reason":"NewReplicaSetAvailable"}`:    true,
		`{"type":"Progressing","status":"True"},{"type":"Available","status":"True"}`: true,
		`{"type":"Ready","status":"True"},{"type":"Progressing","status":"True"}`:     true,
	} {
		for _, obj := range inBothForms(t, "1", `{"observedGeneration":2,"conditions":[`+conditions+`]}`) {
			assert.Equal(t, want, queue.Settled(obj), "%T %s", obj, conditions)
		}
	}
	assert.False(t, queue.Settled(edited(func(d *appsv1.Deployment) { d.DeletionTimestamp = &metav1.Time{} })))
	assert.False(t, queue.Settled(nil))
}

package informer_test

import (
	"encoding/json"
	"fmt"
	"math/rand"
	"reflect"
	goruntime "runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/apitesting/fuzzer"
	"k8s.io/apimachinery/pkg/api/resource"
	metafuzzer "k8s.io/apimachinery/pkg/apis/meta/fuzzer"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func TestCompactLeavesEveryObjectEqual(t *testing.T) {
	var kinds []schema.GroupVersionKind
	for gvk, goType := range scheme.Scheme.AllKnownTypes() {
		if _, ok := reflect.New(goType).Interface().(metav1.Object); ok {
			kinds = append(kinds, gvk)
		}
	}
	require.Greater(t, len(kinds), 100)
	slices.SortFunc(kinds, func(a, b schema.GroupVersionKind) int { return strings.Compare(a.String(), b.String()) })

	compact, filler := informer.Compact(), fuzzer.FuzzerFor(metafuzzer.Funcs, rand.NewSource(1), scheme.Codecs)
	var outputs, wanted []any
	for _, gvk := range slices.Repeat(kinds, 3) {
		typed := testkit.Must(scheme.Scheme.New(gvk))
		filler.Fill(typed)
		objects := []runtime.Object{typed}
		if content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed); err == nil {
			objects = append(objects, &unstructured.Unstructured{Object: content})
		}
		for _, obj := range objects {
			want := obj.DeepCopyObject()
			first := testkit.Must(compact(obj))
			outputs = append(outputs, obj, first, testkit.Must(compact(first)), testkit.Must(compact(obj.DeepCopyObject())))
			wanted = append(wanted, want, want, want, want)
		}
	}
	// Compared last, so that a later call cannot have changed an earlier result.
	for i := range outputs {
		require.Equal(t, wanted[i], outputs[i])
	}
}

func TestCompactKeepsWhatOnlyLooksAlikeApart(t *testing.T) {
	compact := informer.Compact()
	for _, value := range []any{
		nil, "", "1", json.Number("1"), int64(1), 1.0, true, false, int64(0), []any(nil), []any{}, []any{nil}, []string{},
		map[string]any(nil), map[string]any{}, map[string]any{"a": nil}, map[string]any{"a": "b"}, map[string]any{"b": "a"}, []byte{}, (*int)(nil),
	} {
		obj := &unstructured.Unstructured{Object: map[string]any{"value": value}}
		assert.Equal(t, obj, testkit.Must(compact(obj)))
	}
	for _, other := range []any{nil, "text", (*corev1.Pod)(nil), cache.DeletedFinalStateUnknown{Key: "a"}} {
		assert.Equal(t, other, testkit.Must(compact(other)))
	}
}

func TestAnAppendToACompactedSliceDoesNotReachOtherObjects(t *testing.T) {
	obj := configMap("shop", "a")
	obj.Finalizers = append(make([]string, 0, 10), "a")
	assert.Equal(t, 1, cap(testkit.Must(informer.Compact()(obj)).(*corev1.ConfigMap).Finalizers))
}

func TestCompactStaysBoundedUnderChurn(t *testing.T) {
	for _, size := range []int{10, 20_000} {
		compact, before := informer.Compact(), testkit.Heap()
		padding := strings.Repeat("x", size)
		for i := range 100_000 / (1 + size/1000) {
			obj := configMap("shop", testkit.Name(i))
			obj.Data = map[string]string{"value": fmt.Sprint(i, padding)}
			testkit.Must(compact(obj))
		}
		assert.Less(t, testkit.Heap()-before, int64(17<<20))
		goruntime.KeepAlive(compact)
	}
}

// Under WatchList, client-go's own informer transforms each object twice.
func TestCompactIsRaceFreeBesideReaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := newScripted(200)
		client.streams = true
		for i := range client.items {
			client.items[i].Labels = map[string]string{"app": "web"}
			client.items[i].OwnerReferences = []metav1.OwnerReference{{Name: fmt.Sprint(i % 3)}}
			client.items[i].ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubectl"}}
		}
		inf := cache.NewSharedInformer(&cache.ListWatch{WatchFuncWithContext: client.Watch}, &corev1.ConfigMap{}, time.Hour)
		require.NoError(t, inf.SetTransform(informer.Chain(informer.StripManagedFields, informer.Compact())))
		for range 4 {
			testkit.Must(inf.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(old, obj any) { assert.Equal(t, old, obj) }}))
		}
		go inf.RunWithContext(testkit.Silent(t.Context()))

		for range 3 {
			pass(time.Minute)
			client.events <- watch.Event{Type: watch.Error, Object: &metav1.Status{Status: metav1.StatusFailure, Code: 410, Reason: metav1.StatusReasonExpired}}
			go func() {
				for range 20 {
					time.Sleep(100 * time.Millisecond)
					testkit.Must(json.Marshal(inf.GetStore().List()))
				}
			}()
		}
		pass(time.Minute)
		assert.EqualValues(t, 4, client.watches.Load())
		assert.Len(t, inf.GetStore().List(), 200)
	})
}

func TestCompactedPodsTakeAThirdOfTheHeap(t *testing.T) {
	// The fake tracks managed fields with the API server's own code.
	pods, sample := fake.NewClientset().CoreV1().Pods(testkit.Namespace), testkit.Pod(0, 10_000)
	status := sample.Status
	sample.Status = corev1.PodStatus{}
	sample = testkit.Must(pods.Create(t.Context(), sample, metav1.CreateOptions{FieldManager: "kube-controller-manager"}))
	sample.Status = status
	sample = testkit.Must(pods.UpdateStatus(t.Context(), sample, metav1.UpdateOptions{FieldManager: "kubelet"}))
	require.Len(t, sample.ManagedFields, 2)

	var wire [][]byte
	for i := range 10_000 {
		pod := testkit.Pod(i, 10_000)
		pod.UID, pod.ResourceVersion, pod.ManagedFields = testkit.UID("pod", i), fmt.Sprint(1_000_000+i), sample.ManagedFields
		wire = append(wire, testkit.Must(pod.Marshal()))
	}
	heapWith := func(transforms ...cache.TransformFunc) int64 {
		transform, cached, before := informer.Chain(transforms...), make([]any, len(wire)), testkit.Heap()
		for i, data := range wire {
			pod := &corev1.Pod{}
			require.NoError(t, pod.Unmarshal(data))
			cached[i] = testkit.Must(transform(pod))
		}
		defer goruntime.KeepAlive([]any{transform, cached, wire})
		return testkit.Heap() - before
	}

	const table = 1 << 20 // made before the measurement starts
	plain, stripped, compacted := heapWith(), heapWith(informer.StripManagedFields), heapWith(informer.StripManagedFields, informer.Compact())+table
	t.Logf("bytes per Pod: plain %d, stripped %d, compacted %d", plain/10_000, stripped/10_000, compacted/10_000)
	assert.Less(t, compacted, stripped/3)
}

func TestValuesThatNeverRepeatDoNotPushOutThoseThatDo(t *testing.T) {
	type record struct{ Unique, Common []int }
	const commonValues = 5000
	compact, copies := informer.Compact(), map[*int]bool{}
	for i := range 6 * commonValues {
		// Neighbours have a value in common, which then returns only after far more
		// than the table's budget of unique ones.
		obj := &record{Unique: make([]int, 500), Common: []int{i / 2 % commonValues}}
		obj.Unique[0] = i
		copies[&testkit.Must(compact(obj)).(*record).Common[0]] = true
	}
	assert.Less(t, len(copies), commonValues*12/10)
}

func TestAFieldIsSharedOnceItsValuesBeginToRepeat(t *testing.T) {
	compact := informer.Compact()
	finalizers := func(name string) *string {
		obj := configMap("shop", "a")
		obj.Finalizers = []string{name}
		return &testkit.Must(compact(obj)).(*corev1.ConfigMap).Finalizers[0]
	}
	for i := range 1000 {
		finalizers(testkit.Name(i))
	}
	for range 500 {
		finalizers("common")
	}
	for _, name := range []string{"common", "new"} {
		first, second := finalizers(name), finalizers(name)
		assert.Same(t, first, second, name)
	}
}

func podWithSizeLimit(name string) *corev1.Pod {
	limit := resource.MustParse("128Mi") // a form whose text is not kept until String is called
	return &corev1.Pod{ObjectMeta: configMap("shop", name).ObjectMeta, Spec: corev1.PodSpec{
		Volumes: []corev1.Volume{{Name: "cache", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: &limit}}}},
		Containers: []corev1.Container{{
			Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceMemory: limit}},
			Env:       []corev1.EnvVar{{Name: "LIMIT", ValueFrom: &corev1.EnvVarSource{ResourceFieldRef: &corev1.ResourceFieldSelector{Divisor: limit}}}},
		}},
	}, Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{LastTransitionTime: metav1.Unix(1, 0)}}}}
}

// internal/compare relies on this, which upstream does not document: Quantity.String
// writes only to the Quantity's own unexported string.
func TestTwoWorkersCanPrintTheQuantitiesOfCompactedPods(t *testing.T) {
	compact := informer.Compact()
	a, b := testkit.Must(compact(podWithSizeLimit("a"))).(*corev1.Pod), testkit.Must(compact(podWithSizeLimit("b"))).(*corev1.Pod)

	var workers sync.WaitGroup
	for _, pod := range []*corev1.Pod{a, b} {
		workers.Go(func() {
			assert.Equal(t, "128Mi", pod.Spec.Volumes[0].EmptyDir.SizeLimit.String())
			testkit.Must(pod.Marshal())
			testkit.Must(compact(podWithSizeLimit("c")))
		})
	}
	workers.Wait()

	assert.NotSame(t, a.Spec.Volumes[0].EmptyDir.SizeLimit, b.Spec.Volumes[0].EmptyDir.SizeLimit)
	assert.NotSame(t, &a.Spec.Containers[0].Env[0].ValueFrom.ResourceFieldRef.Divisor, &b.Spec.Containers[0].Env[0].ValueFrom.ResourceFieldRef.Divisor)
	assert.Same(t, &a.Status.Conditions[0], &b.Status.Conditions[0], "times are shared")
	assert.Equal(t, reflect.ValueOf(a.Spec.Containers[0].Resources.Limits).Pointer(), reflect.ValueOf(b.Spec.Containers[0].Resources.Limits).Pointer(),
		"a map, whose values cannot be written in place, is shared")
}

func TestCompactSharesNoWayToAStructWithHiddenState(t *testing.T) {
	type holder struct {
		InSlice     []resource.Quantity
		InArray     *[1]*resource.Quantity
		InMap       map[string]*resource.Quantity
		InInterface []any
	}
	compact := informer.Compact()
	addresses := func() []*resource.Quantity {
		h := testkit.Must(compact(&holder{
			[]resource.Quantity{{}}, &[1]*resource.Quantity{{}}, map[string]*resource.Quantity{"a": {}}, []any{&resource.Quantity{}},
		})).(*holder)
		return []*resource.Quantity{&h.InSlice[0], h.InArray[0], h.InMap["a"], h.InInterface[0].(*resource.Quantity)}
	}
	first, second := addresses(), addresses()
	for i := range first {
		assert.NotSame(t, first[i], second[i], "field %d", i)
	}
}

// Each visit to a map allocates, so allocations count the visits.
func TestCompactCostsNoMoreForEachLevelOfADeeperObject(t *testing.T) {
	allocationsPerLevel := func(depth int) float64 {
		compact, leaf := informer.Compact(), map[string]any{}
		content := leaf
		for range depth {
			content = map[string]any{"next": content}
		}
		var version int64
		return testing.AllocsPerRun(3, func() {
			version++
			leaf["version"] = version
			testkit.Must(compact(&unstructured.Unstructured{Object: content}))
		}) / float64(depth)
	}
	assert.Less(t, allocationsPerLevel(500), 1.5*allocationsPerLevel(50))
}

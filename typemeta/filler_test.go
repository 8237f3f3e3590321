package typemeta_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/typemeta"
)

var (
	deploymentType = metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}
	widgetType     = metav1.TypeMeta{APIVersion: "example.com/v1", Kind: "Widget"}
)

type unregistered struct{ corev1.Pod }

func TestFill(t *testing.T) {
	widget := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": "Widget", "items": []any{"x"}}}
	tests := []struct {
		name string
		obj  runtime.Object
		want metav1.TypeMeta
	}{
		{"an empty kind is set", &appsv1.Deployment{}, deploymentType},
		{"a wrong kind is replaced", &appsv1.Deployment{TypeMeta: widgetType}, deploymentType},
		{"the core group has no prefix", &corev1.Pod{}, metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}},
		{"an unversioned type works", &metav1.Status{}, metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}},
		{"unstructured keeps its kind", widget, widgetType},
		{"metadata keeps its kind", &metav1.PartialObjectMetadata{TypeMeta: widgetType}, widgetType},
	}
	f := typemeta.New(scheme.Scheme)
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			original := tt.obj.DeepCopyObject()
			gvk, err := f.GVK(tt.obj)
			require.NoError(t, err)
			assert.Equal(t, tt.want.GroupVersionKind(), gvk)
			assert.Equal(t, original, tt.obj, "GVK does not write")

			require.NoError(t, f.Fill(tt.obj))
			assert.Equal(t, gvk, tt.obj.GetObjectKind().GroupVersionKind())
		})
	}
}

func TestWhatCannotBeFilledIsAnError(t *testing.T) {
	f := typemeta.New(scheme.Scheme)
	for want, obj := range map[string]runtime.Object{
		"<nil>: the object is nil":                         nil,
		"*v1.Pod: the object is nil":                       (*corev1.Pod)(nil),
		"no kind is registered":                            &unregistered{},
		"*unstructured.Unstructured: its type can hold":    &unstructured.Unstructured{},
		"*v1.PartialObjectMetadata: its type can hold any": &metav1.PartialObjectMetadata{},
	} {
		_, gvkErr := f.GVK(obj)
		_, filledErr := typemeta.Filled(f, obj)
		_, refErr := f.ControllerRef(obj)
		for _, err := range []error{f.Fill(obj), gvkErr, filledErr, refErr} {
			require.ErrorContains(t, err, want)
		}
	}
	require.ErrorContains(t, typemeta.New(nil).Fill(&corev1.Pod{}), "no scheme")
	_, err := f.ControllerRef(&corev1.PodList{})
	require.ErrorContains(t, err, "as an owner")
}

func TestATypeInTwoGroupsMustHoldOneOfThem(t *testing.T) {
	a, b := schema.GroupVersion{Group: "a.example.com", Version: "v1"}, schema.GroupVersion{Group: "b.example.com", Version: "v1"}
	for _, order := range [][]schema.GroupVersion{{a, b}, {b, a}} {
		s := runtime.NewScheme()
		for _, gv := range order {
			s.AddKnownTypes(gv, &corev1.Pod{})
		}
		f := typemeta.New(s)

		require.ErrorContains(t, f.Fill(&corev1.Pod{}), "a.example.com/v1 Pod and b.example.com/v1 Pod")
		require.Error(t, f.Fill(&corev1.Pod{TypeMeta: widgetType}))
		gvk, err := f.GVK(&corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: b.String(), Kind: "Pod"}})
		require.NoError(t, err)
		assert.Equal(t, b.WithKind("Pod"), gvk)
	}
}

func TestInternalVersionsDoNotCountAndLateTypesDo(t *testing.T) {
	s := runtime.NewScheme()
	f, pod := typemeta.New(s), &corev1.Pod{}
	require.Error(t, f.Fill(pod))
	s.AddKnownTypes(schema.GroupVersion{Version: runtime.APIVersionInternal}, pod)
	require.ErrorContains(t, f.Fill(pod), "internal version")

	s.AddKnownTypes(corev1.SchemeGroupVersion, pod)

	require.NoError(t, f.Fill(pod))
	assert.Equal(t, "v1", pod.APIVersion)
}

func TestAListIsFilledWithItsItems(t *testing.T) {
	f := typemeta.New(scheme.Scheme)
	list := &appsv1.DeploymentList{Items: make([]appsv1.Deployment, 2)}
	require.NoError(t, f.Fill(list))
	assert.Equal(t, "DeploymentList", list.Kind)
	assert.Equal(t, deploymentType, list.Items[1].TypeMeta)

	last := &appsv1.Deployment{}
	mixed := &corev1.List{Items: []runtime.RawExtension{{Raw: []byte("{}")}, {Object: &unregistered{}}, {Object: last}}}
	require.ErrorContains(t, f.Fill(mixed), "item 1")
	assert.Equal(t, deploymentType, last.TypeMeta, "one bad item does not stop the rest")
}

type basket struct {
	corev1.Pod
	Items []string
}

func TestAnObjectWithAnItemsFieldIsNoList(t *testing.T) {
	s, obj := runtime.NewScheme(), &basket{Items: []string{"egg"}}
	s.AddKnownTypeWithName(widgetType.GroupVersionKind(), obj)
	require.NoError(t, typemeta.New(s).Fill(obj))
	assert.Equal(t, widgetType, obj.TypeMeta)
}

func TestFilledCopiesOnlyWhenItMust(t *testing.T) {
	f := typemeta.New(scheme.Scheme)
	list := &appsv1.DeploymentList{TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DeploymentList"}, Items: make([]appsv1.Deployment, 1)}

	filled, err := typemeta.Filled(f, list)
	require.NoError(t, err)
	assert.Equal(t, deploymentType, filled.Items[0].TypeMeta)
	assert.Empty(t, list.Items[0].Kind)

	again, err := typemeta.Filled(f, filled)
	require.NoError(t, err)
	assert.Same(t, filled, again)
}

// The race detector is what would see a write.
func TestARightObjectIsNeverWrittenTo(t *testing.T) {
	f, shared := typemeta.New(scheme.Scheme), &appsv1.Deployment{TypeMeta: deploymentType}
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			assert.Equal(t, deploymentType, shared.TypeMeta)
			assert.NoError(t, f.Fill(shared))
		})
	}
	wg.Wait()
}

func TestFillDoesNotAllocate(t *testing.T) {
	f, d := typemeta.New(scheme.Scheme), &appsv1.Deployment{}
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		d.TypeMeta = metav1.TypeMeta{}
		_ = f.Fill(d)
	}))
	assert.Equal(t, deploymentType, d.TypeMeta)
}

func TestTransformPassesOnWhatItCannotFillAndLogsOnce(t *testing.T) {
	log := testkit.NewLog(0)
	klog.SetLoggerWithOptions(log.Logger, klog.ContextualLogger(true))
	defer klog.ClearLogger()
	f := typemeta.New(scheme.Scheme)

	for _, obj := range []any{&unregistered{}, &unregistered{}, "text", nil, cache.DeletedFinalStateUnknown{Key: "a"}} {
		got, err := f.Transform(obj)
		require.NoError(t, err)
		assert.Equal(t, obj, got)
	}
	assert.Len(t, log.Errors(), 3)
	assert.Equal(t, 1, strings.Count(log.String(), "*typemeta_test.unregistered"))
}

package typemeta_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/typemeta"
)

func podIn(namespace string, owners ...metav1.OwnerReference) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "web-", OwnerReferences: owners}}
}

func TestSetControllerReplacesOnlyItsOwnReference(t *testing.T) {
	type refs = []metav1.OwnerReference
	owner := testkit.Settled("web")
	ours := *metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind("Deployment"))
	former := metav1.OwnerReference{APIVersion: "apps/v1beta1", Kind: "Deployment", Name: "web", UID: "former", Controller: ptr.To(true)}
	plain := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "web", UID: "web"}
	otherGroup := metav1.OwnerReference{APIVersion: "example.com/v1", Kind: "Deployment", Name: "web"}
	otherKind := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "web"}
	otherName := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "db"}

	for name, tt := range map[string]struct{ before, want refs }{
		"a first owner":              {nil, refs{ours}},
		"a second call":              {refs{ours}, refs{ours}},
		"another version and UID":    {refs{former, otherName}, refs{ours, otherName}},
		"two references to one name": {refs{plain, otherName, former}, refs{ours, otherName}},
		"other owners":               {refs{otherGroup, otherKind, otherName}, refs{otherGroup, otherKind, otherName, ours}},
	} {
		t.Run(name, func(t *testing.T) {
			shared := slices.Clone(tt.before)
			child := podIn(testkit.Namespace, shared...)

			require.NoError(t, typemeta.New(scheme.Scheme).SetController(owner, child))

			assert.Equal(t, tt.want, child.OwnerReferences)
			assert.Equal(t, tt.before, shared, "a cached object may share the slice")
			assert.Equal(t, testkit.Settled("web"), owner)
		})
	}
}

func TestAClusterScopedObjectCanControlAnyChild(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker", UID: "1"}}
	for _, child := range []metav1.Object{podIn("shop"), &unstructured.Unstructured{}} {
		require.NoError(t, typemeta.New(scheme.Scheme).SetController(node, child))
		assert.True(t, metav1.IsControlledBy(child, node))
	}
}

func TestSetControllerRefusesWhatTheClusterWouldPunish(t *testing.T) {
	web := testkit.Settled("web")
	rival := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "web", Controller: ptr.To(true)}
	for want, tt := range map[string]struct {
		owner runtime.Object
		child *corev1.Pod
	}{
		`Deployment "shop/web" the controller of "bank/web-": the owner is in another namespace`: {web, podIn("bank")},
		"the child has no namespace":            {web, podIn("")},
		`already controlled by DaemonSet "web"`: {web, podIn("shop", rival)},
		"the child is nil":                      {web, nil},
		"the object is nil":                     {nil, podIn("shop")},
		"no kind is registered":                 {&unregistered{}, podIn("shop")},
	} {
		before := tt.child.DeepCopy()
		require.ErrorContains(t, typemeta.New(scheme.Scheme).SetController(tt.owner, tt.child), want)
		assert.Equal(t, before, tt.child)
	}
}

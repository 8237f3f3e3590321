package fakeserver_test

import (
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	policyv1beta1 "k8s.io/api/policy/v1beta1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// onServeAndNew runs test on each fake, and through Config.
func onServeAndNew(t *testing.T, test func(*testing.T, kubernetes.Interface)) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) { test(t, client) })
	t.Run("New", func(t *testing.T) {
		onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) { test(t, c.Interface) })
	})
}

// refusal returns the HTTP status of a call that failed, or zero.
func refusal[T any](_ T, err error) int { return int(codeOf(err)) }

func TestAnUpdateFollowsTheStrategyOfItsKind(t *testing.T) {
	onServeAndNew(t, func(t *testing.T, c kubernetes.Interface) {
		ctx, webhooks := t.Context(), c.AdmissionregistrationV1().ValidatingWebhookConfigurations()
		webhook := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "a"}}
		testkit.Must(webhooks.Create(ctx, webhook, create))
		assert.Equal(t, http.StatusUnprocessableEntity, refusal(webhooks.Update(ctx, webhook, put)), "it needs a resourceVersion")

		assert.NotEmpty(t, testkit.Must(c.RbacV1().Roles(ns).Update(ctx, &rbacv1.Role{ObjectMeta: pod("a").ObjectMeta}, put)).UID)
		assert.Equal(t, http.StatusNotFound, refusal(c.CoreV1().ConfigMaps(ns).Update(ctx, settings("a"), put)))
	})
}

func TestAStatusPatchForAReplacedPodIsRefused(t *testing.T) {
	onServeAndNew(t, func(t *testing.T, c kubernetes.Interface) {
		testkit.Must(c.CoreV1().Pods(ns).Create(t.Context(), pod("web"), create))
		const stale = `{"metadata":{"uid":"earlier"},"status":{"phase":"Failed"}}`
		assert.Equal(t, http.StatusUnprocessableEntity, refusal(c.CoreV1().Pods(ns).Patch(t.Context(), "web", types.StrategicMergePatchType, []byte(stale), patch, "status")))
	})
}

func TestTheScopeOfAKindDecidesAboutItsNamespace(t *testing.T) {
	onServeAndNew(t, func(t *testing.T, c kubernetes.Interface) {
		assert.Empty(t, testkit.Must(c.RbacV1().ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: pod("a").ObjectMeta}, create)).Namespace)
	})
	onBothFakes(t, func(t *testing.T, c *fake.Clientset, _ *fakeserver.Server) {
		assert.Equal(t, http.StatusMethodNotAllowed, refusal(c.CoreV1().ConfigMaps("").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, create)))
	})
}

func TestAnApplyMustNameItsManager(t *testing.T) {
	onServeAndNew(t, func(t *testing.T, c kubernetes.Interface) {
		const config = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"}}`
		assert.Equal(t, http.StatusUnprocessableEntity, refusal(c.CoreV1().ConfigMaps(ns).Patch(t.Context(), "a", types.ApplyPatchType, []byte(config), patch)))
	})
}

func TestAnOwnerIsStoredOnce(t *testing.T) {
	onServeAndNew(t, func(t *testing.T, c kubernetes.Interface) {
		owner := metav1.OwnerReference{APIVersion: "v1", Kind: "Pod", Name: "web", UID: "1"}
		assert.Len(t, testkit.Must(c.CoreV1().ConfigMaps(ns).Create(t.Context(), settings("a", owner, owner), create)).OwnerReferences, 1)
	})
}

func TestADeletedNamespaceIsTerminating(t *testing.T) {
	onServeAndNew(t, func(t *testing.T, c kubernetes.Interface) {
		api := c.CoreV1().Namespaces()
		testkit.Must(api.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: ns, Finalizers: []string{"example.com/a"}}}, create))
		require.NoError(t, api.Delete(t.Context(), ns, del))
		assert.Equal(t, corev1.NamespaceTerminating, testkit.Must(api.Get(t.Context(), ns, get)).Status.Phase)
	})
}

func TestAPodThatIsReplacedGatedOrLeavingCannotBeBound(t *testing.T) {
	onServeAndNew(t, func(t *testing.T, c kubernetes.Interface) {
		api, replaced, gated, leaving := c.CoreV1().Pods(ns), pod("replaced"), pod("gated"), pod("leaving")
		replaced.UID, gated.Spec.SchedulingGates, leaving.Finalizers = "earlier", []corev1.PodSchedulingGate{{Name: "a"}}, []string{"example.com/a"}
		for _, p := range []*corev1.Pod{replaced, gated, leaving} {
			if testkit.Must(api.Create(t.Context(), p, create)); p == leaving {
				require.NoError(t, api.Delete(t.Context(), p.Name, del))
			}
			assert.EqualValues(t, http.StatusConflict, codeOf(api.Bind(t.Context(), &corev1.Binding{ObjectMeta: p.ObjectMeta, Target: corev1.ObjectReference{Name: "a"}}, create)), p.Name)
		}
	})
}

func TestAnEvictionKeepsToItsBudget(t *testing.T) {
	onServeAndNew(t, func(t *testing.T, c kubernetes.Interface) {
		ctx, api, budgets := t.Context(), c.CoreV1().Pods(ns), c.PolicyV1().PodDisruptionBudgets(ns)
		for _, name := range []string{"a", "b"} {
			p := testkit.Must(api.Create(ctx, pod(name), create))
			p.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
			testkit.Must(api.UpdateStatus(ctx, p, put))
		}
		budget := testkit.Must(budgets.Create(ctx, &policyv1.PodDisruptionBudget{ObjectMeta: pod("all").ObjectMeta, Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}}, create))
		budget.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: 1, DisruptionsAllowed: 1}
		testkit.Must(budgets.UpdateStatus(ctx, budget, put))

		require.NoError(t, api.EvictV1beta1(ctx, &policyv1beta1.Eviction{ObjectMeta: pod("b").ObjectMeta, DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}}))
		require.NoError(t, api.EvictV1(ctx, &policyv1.Eviction{ObjectMeta: pod("a").ObjectMeta}))
		assert.EqualValues(t, http.StatusTooManyRequests, codeOf(api.EvictV1(ctx, &policyv1.Eviction{ObjectMeta: pod("b").ObjectMeta})))
		assert.Len(t, testkit.Must(api.List(ctx, list)).Items, 1)
	})
}

func TestAWholeFloatInAFixtureIsAnInteger(t *testing.T) {
	seeded := widget("a")
	seeded.Object["spec"] = map[string]any{"size": 3.0}
	client := dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), seeded)
	fakeserver.Serve(t, client)

	labelled := testkit.Must(client.Resource(widgetsResource).Namespace(ns).Patch(t.Context(), "a", types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), patch))
	assert.Equal(t, map[string]any{"size": int64(3)}, labelled.Object["spec"])
	assert.EqualValues(t, 1, labelled.GetGeneration())
}

// typedWidget is a custom resource whose Go type always has a status.
type typedWidget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Ready bool `json:"ready,omitempty"`
	} `json:"status"`
}

func (w *typedWidget) DeepCopyObject() runtime.Object {
	return &typedWidget{w.TypeMeta, *w.ObjectMeta.DeepCopy(), w.Status} //nolint:staticcheck // DeepCopy would read as the widget's own
}

func TestAJSONPatchCannotAddBelowAStatusThatWasNeverWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset()
		fakeserver.Serve(t, client)
		created := testkit.Must(client.Invokes(clienttesting.NewCreateAction(widgetsResource, ns, &typedWidget{ObjectMeta: pod("a").ObjectMeta}), nil))
		add := clienttesting.NewPatchSubresourceAction(widgetsResource, ns, "a", types.JSONPatchType, []byte(`[{"op":"add","path":"/status/ready","value":true}]`), "status")
		assert.Equal(t, http.StatusUnprocessableEntity, refusal(client.Invokes(add, nil)))

		testkit.Must(client.Invokes(clienttesting.NewUpdateSubresourceAction(widgetsResource, "status", ns, created), nil))
		assert.True(t, testkit.Must(client.Invokes(add, nil)).(*typedWidget).Status.Ready)
	})
}

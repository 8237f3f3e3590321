package fakeserver_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/restmapper"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func TestEveryKindOfClientGoIsDiscoveredAndServed(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		mapper := restmapper.NewDiscoveryRESTMapper(testkit.Must(restmapper.GetAPIGroupResources(c.Discovery())))
		served := 0
		for kind := range scheme.Scheme.AllKnownTypes() {
			_, hasMetadata := testkit.Must(scheme.Scheme.New(kind)).(metav1.Object)
			if !hasMetadata || !scheme.Scheme.Recognizes(kind.GroupVersion().WithKind(kind.Kind+"List")) {
				continue
			}
			mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Version)
			require.NoError(t, err)
			api := dynamic.ResourceInterface(c.dynamic.Resource(mapping.Resource))
			if mapping.Scope == meta.RESTScopeNamespace {
				api = c.dynamic.Resource(mapping.Resource).Namespace(ns)
			}
			o := fromYAML(`{metadata: {name: a}}`)
			if strings.Contains("Deployment StatefulSet DaemonSet ReplicaSet", kind.Kind) {
				o.Object["spec"] = fromYAML(`{selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}}}`).Object
			}
			o.SetGroupVersionKind(kind)
			created, err := api.Create(t.Context(), o, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			require.NoError(t, err, kind)
			assert.Equal(t, kind, created.GroupVersionKind())
			assert.Equal(t, kind.Kind+"List", testkit.Must(api.List(t.Context(), list)).GetKind())
			served++
		}
		assert.Greater(t, served, 100)

		assert.Equal(t, appsv1.SchemeGroupVersion.WithResource("deployments"), testkit.Must(mapper.ResourcesFor(schema.GroupVersionResource{Resource: "deployments"}))[0])
		assert.Equal(t, gadgetsResource, testkit.Must(mapper.RESTMapping(schema.GroupKind{Group: "example.com", Kind: "Gadget"})).Resource)
		assert.Equal(t, meta.RESTScopeRoot, testkit.Must(mapper.RESTMapping(schema.GroupKind{Kind: "Node"})).Scope)
		assert.Equal(t, "34", testkit.Must(c.Discovery().ServerVersion()).Minor)
	})
}

func TestNewWorksInRealTime(t *testing.T) {
	client := kubernetes.NewForConfigOrDie(fakeserver.New(t, fakeserver.Options{}).Config())
	w := watchOf(t, client.AppsV1().Deployments(ns), list)
	created := testkit.Must(client.AppsV1().Deployments(ns).Create(t.Context(), validDeployment("web"), create))

	assert.Equal(t, created, (<-w.ResultChan()).Object)
	assert.Equal(t, *created, testkit.Must(client.AppsV1().Deployments(ns).List(t.Context(), list)).Items[0])
	assert.EqualValues(t, 1, *created.Spec.Replicas)
	assert.Equal(t, corev1.PullIfNotPresent, created.Spec.Template.Spec.Containers[0].ImagePullPolicy)
}

func TestAClientThatInsistsOnProtobufIsUnderstood(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		config := c.Config()
		config.ContentType = runtime.ContentTypeProtobuf
		api := kubernetes.NewForConfigOrDie(config).AppsV1().Deployments(ns)
		assert.Equal(t, "web", testkit.Must(api.Create(t.Context(), validDeployment("web"), create)).Name)
		assert.True(t, apierrors.IsConflict(api.Delete(t.Context(), "web", *metav1.NewPreconditionDeleteOptions("other"))))
	})
}

func TestWhatIsNotImplementedSaysSo(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		ctx, raw := t.Context(), c.CoreV1().RESTClient()
		testkit.Must(c.CoreV1().Pods(ns).Create(ctx, pod("web"), create))
		testkit.Must(c.AutoscalingV2().HorizontalPodAutoscalers(ns).Create(ctx, &autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: pod("web").ObjectMeta}, create))
		errorOf := func(_ any, err error) error { return err }
		for what, err := range map[string]error{
			"pods/log":              c.CoreV1().Pods(ns).GetLogs("web", &corev1.PodLogOptions{}).Do(ctx).Error(),
			"serviceaccounts/token": errorOf(c.CoreV1().ServiceAccounts(ns).CreateToken(ctx, "a", &authenticationv1.TokenRequest{}, create)),
			"TokenReview":           errorOf(c.AuthenticationV1().TokenReviews().Create(ctx, &authenticationv1.TokenReview{}, create)),
			"/openapi/v2":           errorOf(c.Discovery().OpenAPISchema()),
			"as=Table":              raw.Get().Resource("pods").SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").Do(ctx).Error(),
			"from autoscaling/v2":   errorOf(c.AutoscalingV1().HorizontalPodAutoscalers(ns).Get(ctx, "web", get)),
			"apply-patch+cbor":      errorOf(c.CoreV1().Pods(ns).Patch(ctx, "web", types.ApplyCBORPatchType, nil, metav1.PatchOptions{FieldManager: "a"})),
			"port-forward":          errorOf(c.Config().Proxy(&http.Request{})), // This relies on client-go's SPDY and WebSocket dialers asking Proxy first.
			"bindings":              raw.Post().Namespace(ns).Resource("bindings").Body(&corev1.Binding{}).Do(ctx).Error(),
			"/watch/":               raw.Get().AbsPath("/api/v1/watch/pods").Do(ctx).Error(),
		} {
			require.ErrorContains(t, err, "not implemented", what)
			assert.ErrorContains(t, err, what)
		}
	})
}

func TestAnAccessReviewAllowsEverything(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		assert.True(t, testkit.Must(c.AuthorizationV1().SelfSubjectAccessReviews().Create(t.Context(), &authorizationv1.SelfSubjectAccessReview{}, create)).Status.Allowed)
	})
}

func TestBothGroupsOfEventsShowTheSameOnes(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		testkit.Must(c.EventsV1().Events(ns).Create(t.Context(), &eventsv1.Event{ObjectMeta: pod("a").ObjectMeta, Note: "hello", Regarding: corev1.ObjectReference{Name: "web"}}, create))
		found := testkit.Must(c.CoreV1().Events(ns).List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=web"})).Items
		require.Len(t, found, 1)
		assert.Equal(t, "hello", found[0].Message)
	})
}

func TestMisuseOfNewFailsTheTest(t *testing.T) {
	for want, use := range map[string]func(testing.TB){
		"Options.ReadyAfter is -1s":          func(t testing.TB) { fakeserver.New(t, fakeserver.Options{ReadyAfter: -time.Second}) },
		"Config needs a Server from New":     func(t testing.TB) { fakeserver.Serve(t, fake.NewClientset()).Config() },
		`Lag of resource "pod", which`:       func(t testing.TB) { fakeserver.New(t, fakeserver.Options{}).Lag("pod", time.Second) },
		`LoseReply of resource "pod", which`: func(t testing.TB) { fakeserver.New(t, fakeserver.Options{}).LoseReply("*", "pod/status") },
	} {
		assert.Contains(t, failureOf(t, use), want)
	}
}

func TestOnlyConfigMeetsTheFaults(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		admin, controller := kubernetes.NewForConfigOrDie(c.AdminConfig()).CoreV1().ConfigMaps(ns), c.CoreV1().ConfigMaps(ns)
		adminWatch, controllerWatch := watchOf(t, admin, list), watchOf(t, controller, list)
		c.Lag("configmaps", time.Minute)
		c.LoseReply("create", "configmaps")

		first := testkit.Must(admin.Create(t.Context(), settings("a"), create))
		_, err := controller.Create(t.Context(), settings("b"), create)
		assert.True(t, apierrors.IsTimeout(err), err)
		assert.Empty(t, arrived(controllerWatch))
		c.Expire("configmaps")
		assert.Equal(t, []string{"ERROR 410", "closed"}, arrived(controllerWatch))
		assert.Equal(t, []string{"ADDED a", "ADDED b"}, arrived(adminWatch))
		assert.Equal(t, []string{"ADDED b"}, arrived(watchOf(t, admin, metav1.ListOptions{ResourceVersion: first.ResourceVersion})))

		c.Disturb(1)
		refused := 0
		for i := range 50 {
			testkit.Must(admin.Create(t.Context(), settings(fmt.Sprint("admin-", i)), create))
			if _, err := controller.Create(t.Context(), settings(fmt.Sprint("controller-", i)), create); err != nil {
				require.ErrorContains(t, err, "refused by Disturb")
				refused++
			}
		}
		assert.Positive(t, refused)
	})
}

func TestAWriteTakesTimeAndItsEventComesFirst(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		api, began, arrival := c.CoreV1().ConfigMaps(ns), time.Now(), make(chan time.Duration, 1)
		w := watchOf(t, api, list)
		go func() {
			<-w.ResultChan()
			arrival <- time.Since(began)
		}()
		testkit.Must(api.Create(t.Context(), settings("a"), create))
		assert.Equal(t, []time.Duration{2 * time.Millisecond, 3 * time.Millisecond}, []time.Duration{<-arrival, time.Since(began)})

		canceled, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, api.Delete(canceled, "a", del), context.Canceled)
		testkit.Must(api.Get(t.Context(), "a", get))
	})
}

func TestAdmitChangesOrRefusesAnObject(t *testing.T) {
	admit := func(old, obj *unstructured.Unstructured) error {
		switch replicas, _, _ := unstructured.NestedInt64(obj.Object, "spec", "replicas"); {
		case replicas == 7:
			return errors.New("seven is unlucky")
		case replicas == 8:
			return apierrors.NewBadRequest("eight is too many")
		case old == nil:
			obj.SetLabels(map[string]string{"first": fmt.Sprint(replicas)})
		}
		obj.Object["spec"].(map[string]any)["limit"] = 5
		return nil
	}
	onNew(t, fakeserver.Options{Admit: admit}, func(t *testing.T, c testCluster) {
		created := testkit.Must(c.gadgets.Create(t.Context(), gadget("a", "{}"), create))
		assert.Equal(t, map[string]string{"first": "1"}, created.GetLabels(), "it sees the defaults")
		assert.Equal(t, int64(5), created.Object["spec"].(map[string]any)["limit"])

		for replicas, want := range map[int]int32{7: http.StatusForbidden, 8: http.StatusBadRequest} {
			_, err := c.gadgets.Patch(t.Context(), "a", types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas), patch)
			require.ErrorContains(t, err, "denied the request")
			assert.Equal(t, want, codeOf(err))
		}
		assert.Equal(t, created, testkit.Must(c.gadgets.Get(t.Context(), "a", get)))
	})
}

func TestAPatchStartsAgainIfAdmitWritesToItsObject(t *testing.T) {
	var meanwhile func()
	admit := func(_, _ *unstructured.Unstructured) error {
		if write := meanwhile; write != nil {
			meanwhile = nil
			write()
		}
		return nil
	}
	onNew(t, fakeserver.Options{Admit: admit}, func(t *testing.T, c testCluster) {
		set := func(key string) *corev1.ConfigMap {
			return testkit.Must(c.CoreV1().ConfigMaps(ns).Patch(t.Context(), "a", types.MergePatchType, fmt.Appendf(nil, `{"data":{%q:""}}`, key), patch))
		}
		testkit.Must(c.CoreV1().ConfigMaps(ns).Create(t.Context(), settings("a"), create))
		meanwhile = func() { set("inner") }
		assert.Equal(t, map[string]string{"inner": "", "outer": ""}, set("outer").Data)
	})
}

func codeOf(err error) int32 {
	if status := apierrors.APIStatus(nil); errors.As(err, &status) {
		return status.Status().Code
	}
	return 0
}

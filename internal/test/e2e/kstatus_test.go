package e2e_test

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/yaml"

	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

// documentedCRDVersion returns the part of a CRD that the manual gives, with
// room for a spec and for conditions.
func documentedCRDVersion(t *testing.T) apiextensionsv1.CustomResourceDefinitionVersion {
	block := regexp.MustCompile("(?s)```yaml(.*?)```").FindSubmatch(testkit.Must(os.ReadFile(filepath.Join(cluster.Root(), "docs", "update.md"))))
	require.NotNil(t, block)
	version := apiextensionsv1.CustomResourceDefinitionVersion{Name: "v1", Served: true, Storage: true}
	require.NoError(t, yaml.UnmarshalStrict(block[1], &version))

	anything := apiextensionsv1.JSONSchemaProps{XPreserveUnknownFields: new(true)}
	version.Schema.OpenAPIV3Schema.Properties["spec"] = anything
	version.Schema.OpenAPIV3Schema.Properties["status"].Properties["conditions"] = anything
	return version
}

// conditioned is a custom resource, as the API server last returned it.
type conditioned struct {
	t      *testing.T
	client dynamic.ResourceInterface
	obj    *unstructured.Unstructured
}

type conditionedStatus struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

func createConditioned(t *testing.T, kind string, version apiextensionsv1.CustomResourceDefinitionVersion) *conditioned {
	m := cluster.Mapping(schema.GroupVersionKind{Group: "kstatus.example.com", Version: version.Name, Kind: kind})
	testkit.Must(envtest.InstallCRDs(server.Config, envtest.CRDInstallOptions{MaxTime: time.Minute, CRDs: []*apiextensionsv1.CustomResourceDefinition{{
		ObjectMeta: metav1.ObjectMeta{Name: m.Resource.GroupResource().String()},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: m.Resource.Group, Scope: apiextensionsv1.NamespaceScoped,
			Names:    apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: m.Resource.Resource},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{version},
		},
	}}}))

	// A typed client sends an empty status.
	obj := &unstructured.Unstructured{Object: map[string]any{"status": map[string]any{}}}
	obj.SetGroupVersionKind(m.GroupVersionKind)
	obj.SetName(strings.ToLower(kind))
	client := dynamic.NewForConfigOrDie(server.Config).Resource(m.Resource).Namespace(newNamespace(t))
	return &conditioned{t, client, testkit.Must(client.Create(t.Context(), obj, metav1.CreateOptions{}))}
}

func (c *conditioned) kstatus() kstatus.Status { return testkit.Must(kstatus.Compute(c.obj)).Status }

func (c *conditioned) edit() {
	c.obj.Object["spec"] = map[string]any{"after": c.obj.GetGeneration()}
	c.obj = testkit.Must(c.client.Update(c.t.Context(), c.obj, metav1.UpdateOptions{}))
}

// write stores the status if change says so, and returns what change said.
func (c *conditioned) write(change func(*conditionedStatus) bool, subresource ...string) bool {
	var status conditionedStatus
	stored, _ := c.obj.Object["status"].(map[string]any)
	require.NoError(c.t, runtime.DefaultUnstructuredConverter.FromUnstructured(stored, &status))
	if !change(&status) {
		return false
	}
	c.obj.Object["status"] = testkit.Must(runtime.DefaultUnstructuredConverter.ToUnstructured(&status))
	c.obj = testkit.Must(c.client.Update(c.t.Context(), c.obj, metav1.UpdateOptions{}, subresource...))
	return true
}

func (c *conditioned) sync(result update.Status, subresource ...string) (wrote bool) {
	return c.write(func(s *conditionedStatus) bool {
		return result.SetConditions(&s.Conditions, &s.ObservedGeneration, c.obj.GetGeneration())
	}, subresource...)
}

func TestKstatusReadsEachResultAndNeverTakesAnUnsyncedEditForCurrent(t *testing.T) {
	c, cause := createConditioned(t, "Documented", documentedCRDVersion(t)), errors.New("port 0 is invalid")
	conflict := update.FromError(apierrors.NewConflict(schema.GroupResource{}, "child", cause))
	require.Equal(t, kstatus.InProgressStatus, c.kstatus(), "a new object")

	results := []struct {
		status update.Status
		want   kstatus.Status
	}{
		{update.Success("made"), kstatus.CurrentStatus},
		{update.Noop(""), kstatus.CurrentStatus},
		{update.Incomplete(cause).Quiet(), kstatus.InProgressStatus},
		{update.Recoverable(cause), kstatus.InProgressStatus},
		{update.Fatal(cause), kstatus.FailedStatus},
	}
	for _, before := range results {
		for _, after := range results {
			c.sync(before.status, "status")
			require.Equal(t, before.want, c.kstatus(), before.status)

			c.edit()
			require.Equal(t, kstatus.InProgressStatus, c.kstatus(), "an edit after %v", before.status)
			require.False(t, c.sync(conflict, "status"))

			require.True(t, c.sync(after.status, "status"))
			require.Equal(t, after.want, c.kstatus(), "%v after %v", after.status, before.status)
			require.False(t, c.sync(after.status, "status"), "the same result writes nothing")
		}
	}
	assert.Equal(t, cause.Error(), testkit.Must(kstatus.Compute(c.obj)).Message, "Helm shows why it failed")
}

func TestWithoutTheDefaultKstatusTakesANewObjectForCurrent(t *testing.T) {
	version := documentedCRDVersion(t)
	status := version.Schema.OpenAPIV3Schema.Properties["status"]
	status.Default = nil
	version.Schema.OpenAPIV3Schema.Properties["status"] = status

	assert.Equal(t, kstatus.CurrentStatus, createConditioned(t, "Undefaulted", version).kstatus())
}

func TestWithoutAStatusSubresourceOnlyConditionsWithNoGenerationSettle(t *testing.T) {
	version := documentedCRDVersion(t)
	version.Subresources = nil
	c := createConditioned(t, "Flat", version)

	for range 5 {
		require.True(t, c.sync(update.Noop("")), "each write raises the generation")
	}

	noGeneration := func(s *conditionedStatus) bool { return update.Noop("").SetConditions(&s.Conditions, nil, 0) }
	assert.True(t, c.write(noGeneration))
	assert.False(t, c.write(noGeneration))
}

package fakeserver_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func gadgetsYAML() string { return string(testkit.Must(os.ReadFile(gadgetsFile))) }

// folderWith returns a new folder that holds one file.
func folderWith(t *testing.T, name, text string) string {
	folder := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	return folder
}

func TestACRDIsReadHoweverItWasSaved(t *testing.T) {
	plain, asJSON := gadgetsYAML(), string(testkit.Must(fromYAML(gadgetsYAML()).MarshalJSON()))
	for name, text := range map[string]string{
		"among-others.yaml": "# comment\n---\nkind: Namespace\n---\n- op: add\n---\n" + plain + "---\n",
		"windows.YML":       "\ufeff" + strings.ReplaceAll("---\nkind: Namespace\n---\n"+plain, "\n", "\r\n"),
		"utf16.yaml":        testkit.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)),
		"plain.json":        asJSON,
		"kubectl-get.json":  `{"kind": "List", "items": [` + strings.Replace(asJSON, `"metadata":{`, `"metadata":{"resourceVersion":"9",`, 1) + `]}`,
	} {
		t.Run(name, func(t *testing.T) {
			s := fakeserver.New(t, fakeserver.Options{CRDs: []string{folderWith(t, name, text)}})
			created, err := dynamic.NewForConfigOrDie(s.Config()).Resource(gadgetsResource).Namespace(ns).Create(t.Context(), gadget("a", "{}"), create)
			require.NoError(t, err)
			assert.Equal(t, gadget("a", "{replicas: 1, note: none}").Object["spec"], created.Object["spec"])
		})
	}
}

func TestAPathThatGivesNoCRDFailsTheTest(t *testing.T) {
	edited := func(old, replacement string) string {
		return folderWith(t, "a.yaml", strings.Replace(gadgetsYAML(), old, replacement, 1))
	}
	for path, want := range map[string]string{
		"testdata/missing": "testdata/missing does not exist",
		t.TempDir():        "holds no CustomResourceDefinition",
		folderWith(t, "bases/a.yaml", gadgetsYAML()):                         "holds no CustomResourceDefinition",
		filepath.Join(folderWith(t, "a.yaml", "kind: Deployment"), "a.yaml"): "holds no CustomResourceDefinition",
		folderWith(t, "broken.yaml", "a: {{ .Values }} b"):                   "broken.yaml",
		edited("k8s.io/v1", "k8s.io/v1beta1"):                                `supported values: "apiextensions.k8s.io/v1"`,
		edited("storage: true", "storage: false"):                            "exactly one version marked as storage",
		edited("type: number", "type: float"):                                "float",
	} {
		message := failureOf(t, func(t testing.TB) { fakeserver.New(t, fakeserver.Options{CRDs: []string{gadgetsFile, path}}) })
		assert.Contains(t, message, path)
		assert.Contains(t, message, want)
	}
}

func TestASchemaPrunesDefaultsAndValidates(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		created := testkit.Must(c.gadgets.Create(t.Context(), gadget("a", `{unknown: 1, note: null, color: null, zones: {a: {unknown: 1}}, free: {a: 1, strict: {b: 1}}}`), create))
		assert.Equal(t, gadget("a", `{replicas: 1, note: null, zones: {a: {weight: 10}}, free: {a: 1, strict: {}}}`).Object["spec"], created.Object["spec"])

		for spec, want := range map[string]string{
			`{color: blue}`:                   `spec.color: Unsupported value: "blue"`,
			`{replicas: -1}`:                  "spec.replicas: Invalid value: -1",
			`{ports: [{}]}`:                   "spec.ports[0].name: Required value",
			`{ports: [{name: a}, {name: a}]}`: "spec.ports[1]: Duplicate value",
			`{limit: true}`:                   "spec.limit: Invalid value",
		} {
			_, err := c.gadgets.Create(t.Context(), gadget("b", spec), create)
			require.ErrorContains(t, err, want)
			assert.True(t, apierrors.IsInvalid(err))
		}
		_, err := c.gadgets.Create(t.Context(), gadget("B", "{}"), create)
		require.ErrorContains(t, err, "metadata.name: Invalid value")
		_, err = c.gadgets.Create(t.Context(), gadget("b", "{colour: red}"), metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
		assert.ErrorContains(t, err, `unknown field "spec.colour"`)
	})
}

func TestApplyMergesAListByTheKeysOfItsSchema(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		apply := func(manager, spec string) (*unstructured.Unstructured, error) {
			return c.gadgets.Apply(t.Context(), "a", gadget("a", spec), metav1.ApplyOptions{FieldManager: manager})
		}
		testkit.Must(apply("x", `{color: red, ports: [{name: x}]}`))
		testkit.Must(apply("y", `{ports: [{name: other}]}`))
		_, err := apply("y", `{color: green}`)
		assert.True(t, apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict), err)
		_, err = apply("y", `{host: null}`)
		require.ErrorContains(t, err, "spec.host: Invalid value", "only other writes drop a null")
		assert.Equal(t, gadget("a", `{replicas: 1, note: none, ports: [{name: other, protocol: TCP}]}`).Object["spec"], testkit.Must(apply("x", `{}`)).Object["spec"])
	})
}

func TestAWriterOwnsNoFieldThatItsRequestCannotChange(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		owned := func(obj metav1.Object, manager string) string {
			entries := obj.GetManagedFields()
			i := slices.IndexFunc(entries, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == manager })
			require.NotEqual(t, -1, i, manager)
			return string(testkit.Must(entries[i].FieldsV1.MarshalJSON()))
		}
		custom := testkit.Must(c.gadgets.Create(t.Context(), gadget("a", "{color: red}"), create))
		custom.Object["spec"], custom.Object["status"] = map[string]any{"color": "green"}, map[string]any{}
		custom = testkit.Must(c.gadgets.UpdateStatus(t.Context(), custom, metav1.UpdateOptions{FieldManager: "reporter"}))
		assert.JSONEq(t, `{"f:status":{}}`, owned(custom, "reporter"))

		api := c.AppsV1().Deployments(ns)
		testkit.Must(api.Create(t.Context(), validDeployment("web"), create))
		labelled := []byte(`{apiVersion: apps/v1, kind: Deployment, metadata: {labels: {a: b}}, status: {replicas: 2}}`)
		web := testkit.Must(api.Patch(t.Context(), "web", types.ApplyPatchType, labelled, metav1.PatchOptions{FieldManager: "reporter"}, "status"))
		assert.JSONEq(t, `{"f:status":{"f:replicas":{}}}`, owned(web, "reporter"))
	})
}

func TestScaleReadsAndWritesTheReplicas(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		testkit.Must(c.gadgets.Create(t.Context(), gadget("a", "{}"), create))
		assert.Equal(t, "Scale", testkit.Must(c.gadgets.Patch(t.Context(), "a", types.MergePatchType, []byte(`{"spec":{"replicas":3}}`), patch, "scale")).GetKind())
		assert.Equal(t, gadget("a", `{replicas: 3, note: none}`).Object["spec"], testkit.Must(c.gadgets.Get(t.Context(), "a", get)).Object["spec"])

		api := c.AppsV1().Deployments(ns)
		testkit.Must(api.Create(t.Context(), validDeployment("web"), create))
		scale := testkit.Must(api.GetScale(t.Context(), "web", get))
		assert.Equal(t, "app=web", scale.Status.Selector)
		scale.Spec.Replicas = 0
		testkit.Must(api.UpdateScale(t.Context(), "web", scale, put))
		web := testkit.Must(api.Get(t.Context(), "web", get))
		assert.Equal(t, []int64{0, 2}, []int64{int64(*web.Spec.Replicas), web.Generation})
		_, err := api.UpdateScale(t.Context(), "web", scale, put)
		assert.True(t, apierrors.IsConflict(err), err)
	})
}

func TestACRDCanComeChangeAndGo(t *testing.T) {
	onNew(t, fakeserver.Options{NoGarbageCollection: true}, func(t *testing.T, c testCluster) {
		definitions, widgets := c.dynamic.Resource(definitionsResource), c.dynamic.Resource(widgetsResource).Namespace(ns)
		_, err := widgets.List(t.Context(), list)
		assert.True(t, apierrors.IsNotFound(err), err)

		definition := testkit.Must(definitions.Create(t.Context(), fromYAML(strings.NewReplacer("gadget", "widget", "Gadget", "Widget").Replace(gadgetsYAML())), create))
		assert.Contains(t, string(testkit.Must(definition.MarshalJSON())), `"status":"True","type":"Established"`)
		assert.Len(t, testkit.Must(c.Discovery().ServerResourcesForGroupVersion("example.com/v1beta1")).APIResources, 2)
		testkit.Must(widgets.Create(t.Context(), widget("a"), create))

		w := watchOf(t, widgets, list)
		const stricter = `[{"op": "add", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/size", "value": {"type": "integer", "default": 7}},
			{"op": "add", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/replicas/minimum", "value": 2}]`
		testkit.Must(definitions.Patch(t.Context(), definition.GetName(), types.JSONPatchType, []byte(stricter), patch))
		assert.Equal(t, []string{"ADDED a", "closed"}, arrived(w))
		a := testkit.Must(widgets.Get(t.Context(), "a", get))
		assert.Equal(t, int64(7), a.Object["spec"].(map[string]any)["size"], "a new default shows in a read")
		a.SetLabels(map[string]string{"a": "b"})
		assert.EqualValues(t, 1, testkit.Must(widgets.Update(t.Context(), a, put)).GetGeneration(), "a value that was valid stays so")

		w = watchOf(t, widgets, list)
		require.NoError(t, definitions.Delete(t.Context(), definition.GetName(), del))
		_, err = widgets.Create(t.Context(), widget("b"), create)
		require.ErrorContains(t, err, "terminating")
		time.Sleep(2 * time.Second)
		assert.Equal(t, []string{"ADDED a", "DELETED a", "closed"}, arrived(w))
		c.Expire("widgets") // A fault may still name the resource.
		_, err = widgets.List(t.Context(), list)
		assert.True(t, apierrors.IsNotFound(err), err)
	})
}

func TestVersionsShareTheirObjectsUnlessAWebhookWouldHaveToConvertThem(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		beta := c.dynamic.Resource(gadgetsResource.GroupResource().WithVersion("v1beta1")).Namespace(ns)
		testkit.Must(c.gadgets.Create(t.Context(), gadget("a", "{color: red}"), create))
		a := testkit.Must(beta.Get(t.Context(), "a", get))
		assert.Equal(t, "example.com/v1beta1", a.GetAPIVersion())
		assert.Equal(t, map[string]any{"replicas": int64(1)}, a.Object["spec"])

		a = testkit.Must(beta.Patch(t.Context(), "a", types.MergePatchType, []byte(`{"status":{"replicas":1}}`), patch))
		assert.EqualValues(t, 2, a.GetGeneration(), "this version has no status subresource")
		_, err := beta.UpdateStatus(t.Context(), a, put)
		assert.True(t, apierrors.IsNotFound(err), err)

		testkit.Must(c.gadgets.Create(t.Context(), gadget("b", "{color: red}"), create))
		testkit.Must(c.dynamic.Resource(definitionsResource).Patch(t.Context(), "gadgets.example.com", types.MergePatchType, []byte(`{"spec":{"conversion":{"strategy":"Webhook"}}}`), patch))
		_, err = beta.Get(t.Context(), "b", get)
		require.ErrorContains(t, err, "not implemented")
		assert.ErrorContains(t, err, "spec.color")
	})
}

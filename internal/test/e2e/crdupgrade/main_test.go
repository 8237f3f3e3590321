package crdupgrade

import (
	"bytes"
	"fmt"
	"log"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
)

type crd = apiextensionsv1.CustomResourceDefinition

// Set once, by TestMain.
var (
	crds    apiextensions.CustomResourceDefinitionInterface
	objects dynamic.Interface
	builtIn kubernetes.Interface
)

const patience, pollEvery = time.Minute, 20 * time.Millisecond

func TestMain(m *testing.M) {
	c, err := cluster.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer func() {
		if err := c.Stop(); err != nil {
			log.Fatal(err)
		}
	}()
	config := rest.CopyConfig(c.Config)
	config.WarningHandler = rest.NoWarnings{}
	crds = apiextensions.NewForConfigOrDie(config).CustomResourceDefinitions()
	objects = dynamic.NewForConfigOrDie(config)
	builtIn = kubernetes.NewForConfigOrDie(config)
	m.Run()
}

func output(t *testing.T, program string, stdin []byte, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s", &stderr)
	return out
}

// generate returns what controller-gen makes of the types in testdata.
func generate(t *testing.T) []byte {
	t.Helper()
	controllerGen, err := cluster.Tool("controller-gen")
	require.NoError(t, err)
	return output(t, controllerGen, nil, "crd", "paths=./testdata/api/v1", "output:stdout")
}

func decodeCRD(t *testing.T, manifest []byte) *crd {
	t.Helper()
	var decoded crd
	require.NoError(t, yaml.UnmarshalStrict(manifest, &decoded))
	return &decoded
}

func tryCreate(t *testing.T, c *crd) error {
	t.Helper()
	_, err := crds.Create(t.Context(), c, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

// install creates c and an object of its kind, and returns a way to read that.
func install(t *testing.T, c *crd, spec string) (read func() (*unstructured.Unstructured, error)) {
	t.Helper()
	_, err := crds.Create(t.Context(), c, metav1.CreateOptions{})
	require.NoError(t, err)
	var object unstructured.Unstructured
	manifest := fmt.Sprintf("{apiVersion: %s/v1, kind: %s, metadata: {name: sample}, spec: %s}", c.Spec.Group, c.Spec.Names.Kind, spec)
	require.NoError(t, yaml.Unmarshal([]byte(manifest), &object))
	client := objects.Resource(schema.GroupVersionResource{Group: c.Spec.Group, Version: "v1", Resource: c.Spec.Names.Plural}).Namespace("default")
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		_, err := client.Create(t.Context(), &object, metav1.CreateOptions{})
		assert.NoError(collect, err)
	}, patience, pollEvery)
	return func() (*unstructured.Unstructured, error) {
		return client.Get(t.Context(), "sample", metav1.GetOptions{})
	}
}

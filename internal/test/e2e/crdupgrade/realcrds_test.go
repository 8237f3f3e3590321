package crdupgrade

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/ctrlsync/ctrlsync/schemadefaults"
)

// v1CRDs returns the CRDs in manifest that the API server can take.
func v1CRDs(t *testing.T, manifest []byte) []*crd {
	t.Helper()
	var found []*crd
	for decoder := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifest), 4096); ; {
		var object unstructured.Unstructured
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return found
		}
		require.NoError(t, err)
		if object.GroupVersionKind() == apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition") {
			c := &crd{}
			require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, c))
			found = append(found, c)
		}
	}
}

func TestTheServerAcceptsRealCRDsOnceStripped(t *testing.T) {
	dir := os.Getenv("CTRLSYNC_CRDS")
	if dir == "" {
		t.Skip("CTRLSYNC_CRDS does not name a folder of real CRDs")
	}
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	selections := map[string]schemadefaults.Options{"detected": {}, "everything": {Paths: []string{"."}}}
	tried := 0
	for _, entry := range entries {
		name := entry.Name()
		if extension := filepath.Ext(name); extension != ".yaml" && extension != ".json" || strings.HasSuffix(name, "-helm.yaml") {
			continue
		}
		for selection, opts := range selections {
			t.Run(name+"/"+selection, func(t *testing.T) {
				manifest, err := os.ReadFile(filepath.Join(dir, name))
				require.NoError(t, err)

				stripped, _, err := schemadefaults.Strip(manifest, opts)

				require.NoError(t, err)
				typed := v1CRDs(t, manifest)
				for i, c := range v1CRDs(t, stripped) {
					tried++
					require.NoError(t, tryCreate(t, c))
					_, err := schemadefaults.StripObject(typed[i], opts)
					require.NoError(t, err)
					assert.Equal(t, c, typed[i], "StripObject and Strip agree")
				}
			})
		}
	}
	assert.NotZero(t, tried, "no v1 CRD in %s", dir)
}

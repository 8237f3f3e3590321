package crdupgrade

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
)

func TestEachMarkerSpellingWorksWithControllerGen(t *testing.T) {
	command := filepath.Join(t.TempDir(), "schemadefaults")
	output(t, "go", nil, "build", "-C", cluster.Root(), "-o", command, "./schemadefaults/cmd/schemadefaults")
	generated := generate(t)
	require.ErrorContains(t, tryCreate(t, decodeCRD(t, generated)), "properties[misread].default", "controller-gen misreads one spelling")

	stripped := output(t, command, generated, "-markers", "testdata/api")

	output(t, command, stripped, "-markers", "testdata/api", "-check")
	object, err := install(t, decodeCRD(t, stripped), `{
		template: {spec: {containers: [{name: web, ports: [{containerPort: 80}], envFrom: [{secretRef: {}}]}]}},
		spaced: [{name: A, valueFrom: {secretKeyRef: {key: a}}}],
		misread: {key: a},
		unmarked: {key: a},
		sidecars: {proxy: {name: proxy, envFrom: [{secretRef: {}}]}},
		port: {containerPort: 80}}`)()
	require.NoError(t, err)
	spec, err := json.Marshal(object.Object["spec"])
	require.NoError(t, err)
	// The server adds only the operator's defaults, a list key, and the name in
	// the field that has no marker.
	assert.JSONEq(t, `{
		"replicas": 1,
		"template": {"spec": {"containers": [{"name": "web", "ports": [{"containerPort": 80, "protocol": "TCP"}], "envFrom": [{"secretRef": {}}]}]}},
		"spaced": [{"name": "A", "valueFrom": {"secretKeyRef": {"key": "a"}}}],
		"misread": {"key": "a"},
		"unmarked": {"key": "a", "name": ""},
		"sidecars": {"proxy": {"name": "proxy", "enabled": true, "envFrom": [{"secretRef": {}}]}},
		"port": {"containerPort": 80, "scheme": "http"}}`, string(spec))
}

package templatehash_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/schemadefaults/templatehash"
)

// These tests hold the manual's warnings to the truth.

func hashOfJSON[T any](t *testing.T, text []byte) string {
	t.Helper()
	var value T
	require.NoError(t, json.Unmarshal(text, &value))
	return testkit.Must(templatehash.Of(value))
}

func TestANullInAMergePatchDoesNotCount(t *testing.T) {
	assert.Equal(t, hashOfJSON[map[string]any](t, []byte(`{}`)), hashOfJSON[map[string]any](t, []byte(`{"nodeSelector": null}`)))
}

func TestATypedRewriteChangesOnlyTheUntypedHash(t *testing.T) {
	written := []byte(`{"containers": [{"name": "web"}]}`)
	var spec corev1.PodSpec
	require.NoError(t, json.Unmarshal(written, &spec))

	rewritten := testkit.Must(json.Marshal(spec))

	assert.NotEqual(t, hashOfJSON[map[string]any](t, written), hashOfJSON[map[string]any](t, rewritten))
	assert.Equal(t, hashOfJSON[corev1.PodSpec](t, written), hashOfJSON[corev1.PodSpec](t, rewritten))
}

type tuning struct{ Workers int }

type marshalledTuning tuning

func (m marshalledTuning) MarshalJSON() ([]byte, error) { return json.Marshal(tuning(m)) }

func TestAMarshalJSONChangesTheHashEvenIfTheJSONIsTheSame(t *testing.T) {
	assert.NotEqual(t, testkit.Must(templatehash.Of(tuning{})), testkit.Must(templatehash.Of(marshalledTuning{})))
}

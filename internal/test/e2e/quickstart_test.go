package e2e_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func TestTheQuickstartRunsOnARealCluster(t *testing.T) {
	ctx, dir, namespace, core := t.Context(), t.TempDir(), newNamespace(t), server.Admin().CoreV1()
	program, kubeconfig := filepath.Join(dir, "quickstart"), filepath.Join(dir, "kubeconfig")
	require.NoError(t, os.WriteFile(kubeconfig, server.KubeConfig, 0o600))
	build := exec.Command("go", "build", "-o", program, "./examples/quickstart")
	build.Dir, build.Stderr = cluster.Root(), os.Stderr
	require.NoError(t, build.Run())

	var output bytes.Buffer
	controller := exec.CommandContext(ctx, program, "-kubeconfig", kubeconfig)
	controller.Stdout, controller.Stderr = &output, &output
	require.NoError(t, controller.Start())
	defer func() {
		require.NoError(t, controller.Process.Signal(os.Interrupt))
		require.NoError(t, controller.Wait(), "an interrupt is a clean exit")
		t.Log(output.String())
	}()

	owner := testkit.Must(core.ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Labels: map[string]string{"example.com/render": "true"}},
		Data:       map[string]string{"secret": "db", "template": "user={{.user}}"},
	}, metav1.CreateOptions{}))
	var waitingSince time.Time
	eventually(t, func(t *assert.CollectT) {
		// An edit ends the wait of a ConfigMap that was in the initial list.
		testkit.Must(core.ConfigMaps(namespace).Patch(ctx, "web", types.MergePatchType,
			[]byte(`{"data":{"edited":"`+time.Now().String()+`"}}`), metav1.PatchOptions{}))
		waitingSince = time.Now()
		require.NotEmpty(t, testkit.Must(core.Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "reason=SyncIncomplete"})).Items)
	})

	testkit.Must(core.Secrets(namespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "db"}, StringData: map[string]string{"user": "app"},
	}, metav1.CreateOptions{}))
	awaitChild := func() (child *corev1.Secret) {
		eventually(t, func(t *assert.CollectT) {
			var err error
			child, err = core.Secrets(namespace).Get(ctx, "web-rendered", metav1.GetOptions{})
			require.NoError(t, err)
		})
		assert.Equal(t, "user=app", string(child.Data["text"]))
		assert.True(t, metav1.IsControlledBy(child, owner))
		return child
	}
	first := awaitChild()
	assert.Less(t, time.Since(waitingSince), 4*time.Second, "the Secret woke it, and not the 5 s retry")

	require.NoError(t, core.Secrets(namespace).Delete(ctx, first.Name, metav1.DeleteOptions{}))
	assert.NotEqual(t, first.UID, awaitChild().UID)
}

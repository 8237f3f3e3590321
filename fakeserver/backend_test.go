package fakeserver_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// fakeserver/backend.go relies on this, which upstream does not document: Discovery and
// logs arrive as ActionImpl and GenericActionImpl.
func TestDiscoveryAndLogsAreLeftToTheFake(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, _ *fakeserver.Server) {
		served := &metav1.APIResourceList{GroupVersion: "example.com/v1", APIResources: []metav1.APIResource{{Name: "widgets"}}}
		client.Resources = []*metav1.APIResourceList{served}

		_, err := client.Discovery().ServerVersion()
		require.NoError(t, err)
		assert.Equal(t, served, testkit.Must(client.Discovery().ServerResourcesForGroupVersion("example.com/v1")))
		assert.Len(t, testkit.Must(client.Discovery().ServerGroups()).Groups, 1)
		assert.NotEmpty(t, testkit.Must(client.CoreV1().Pods(ns).GetLogs("web", &corev1.PodLogOptions{}).DoRaw(t.Context())))
	}, pod("web"))
}

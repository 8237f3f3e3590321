package manual_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"

	"github.com/ctrlsync/ctrlsync/internal/manual/after"
	"github.com/ctrlsync/ctrlsync/internal/manual/before"
	"github.com/ctrlsync/ctrlsync/internal/testkit"
)

func TestBothControllersDoTheJobAndOnlyOneIsQuiet(t *testing.T) {
	testkit.AllowVirtualTime()
	eventsOf := func(run func(context.Context, kubernetes.Interface, record.EventRecorder) error) (events int) {
		synctest.Test(t, func(t *testing.T) {
			valid, invalid := testkit.Settled("valid"), testkit.Settled("invalid")
			valid.Annotations = map[string]string{"port": "80"}
			client, recorder := fake.NewClientset(valid, invalid), record.NewFakeRecorder(1000)
			go func() { assert.NoError(t, run(testkit.Silent(t.Context()), client, recorder)) }()

			time.Sleep(6 * time.Minute)
			require.NoError(t, client.Tracker().Add(&corev1.Secret{ObjectMeta: valid.ObjectMeta}))
			time.Sleep(20 * time.Minute)

			service, err := client.CoreV1().Services(valid.Namespace).Get(t.Context(), "valid", metav1.GetOptions{})
			require.NoError(t, err)
			assert.Equal(t, "Deployment", metav1.GetControllerOf(service).Kind)
			events = len(recorder.Events)
		})
		return events
	}

	assert.Greater(t, eventsOf(before.Run), 30)
	assert.Equal(t, 3, eventsOf(after.Run))
}

// This test needs client-go v0.38, so it stands where "go test ./..." does not
// look. "make test-versions" runs it.
package update_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

type noServer struct{}

func (noServer) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("the write passed the gate")
}

// The Policy knows ErrWriteGateClosed by its text, since earlier releases lack the
// variable. This test fails if client-go changes that text, or how it is wrapped.
func TestAWriteThatTheWriteGateRefusesIsRoutine(t *testing.T) {
	// An elector that does not lead has its gate closed.
	elector := testkit.Must(leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:          &resourcelock.LeaseLock{LockConfig: resourcelock.ResourceLockConfig{Identity: "former"}},
		LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
	}))
	client := typedcorev1.NewForConfigOrDie(&rest.Config{Host: "http://127.0.0.1", Transport: noServer{}, WrapTransport: elector.WriteGate()})
	_, err := client.Secrets(testkit.Namespace).Create(t.Context(), &corev1.Secret{}, metav1.CreateOptions{})
	require.ErrorIs(t, err, leaderelection.ErrWriteGateClosed)

	status, events, log := update.FromError(err).For(testkit.Settled("web")), &testkit.Recorder{}, testkit.NewLog(0)
	policy := testkit.Must(update.NewPolicy[string](update.Options{Recorder: events}))

	assert.True(t, policy.Decide(log.In(t.Context()), "shop/web", status).Retry)
	assert.Empty(t, events.Events())
	assert.Empty(t, log.Entries())
	assert.False(t, status.SetConditions(&[]metav1.Condition{{Type: "Ready", Status: metav1.ConditionTrue}}, nil, 1))
}

// This test needs client-go v0.38, so it stands where "go test ./..." does not
// look. "make test-versions" runs it.
package queue_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/queue"
)

func TestTheQueueIsPausable(t *testing.T) {
	q := queue.New[string](nil, queue.Config{})
	defer q.ShutDown()
	assert.Implements(t, (*workqueue.Pausable)(nil), q)
}

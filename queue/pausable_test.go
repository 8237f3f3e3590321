//go:build clientgo038

package queue_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/queue"
)

func TestTheQueueIsPausable(t *testing.T) {
	assert.Implements(t, (*workqueue.Pausable)(nil), newQueue(t, queue.Config{}))
}

package bubble_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/bubble"
)

// These tests wait in real time, since a stall can be seen only from outside its bubble.
// They rely on the first line of a goroutine's stack, which upstream does not document.

func TestAWaitForAMutexIsNamed(t *testing.T) {
	t.Parallel()
	err := bubble.Run(t, func(*testing.T) {
		var mu sync.Mutex
		mu.Lock()
		go mu.Lock()
		time.Sleep(time.Millisecond)
	})
	assert.ErrorContains(t, err, "[sync.Mutex.Lock, synctest bubble")
}

func TestAnInformerWithNoResyncRunsOrIsNamed(t *testing.T) {
	t.Parallel()
	err := bubble.Run(t, func(t *testing.T) {
		go informers.NewSharedInformerFactory(fake.NewSimpleClientset(), 0).Core().V1().Pods().Informer().RunWithContext(t.Context())
		time.Sleep(time.Minute)
	})
	if err != nil { // It runs from client-go v0.35.
		assert.ErrorContains(t, err, "has no resync period")
	}
}

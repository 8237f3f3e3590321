package queue_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

func namespaceOf(key string) string {
	namespace, _, _ := strings.Cut(key, "/")
	return namespace
}

func newFairQueue(t testing.TB) *queue.Queue[string] {
	q := queue.NewFair(nil, namespaceOf, queue.Config{})
	t.Cleanup(q.ShutDown)
	return q
}

func TestAnEditWaitsForOneKeyOfAGreedyGroup(t *testing.T) {
	q := newFairQueue(t)
	for i := range 10_000 {
		q.Add("greedy/" + testkit.Name(i))
	}
	for i := range 30 {
		q.Add("modest/web")
		assert.Equal(t, []string{"greedy/" + testkit.Name(i), "modest/web"}, []string{serveOne(q), serveOne(q)})
	}
}

func TestIdleGroupsHoldNoMemory(t *testing.T) {
	q, before := newFairQueue(t), testkit.Heap()
	for i := range 50_000 {
		q.Add(testkit.Name(i) + "/a")
		q.AddAfter(testkit.Name(i)+"/b", 0)
	}
	require.Len(t, serveAll(q), 100_000)
	assert.Less(t, testkit.Heap()-before, int64(recordLimit))
}

package queue_test

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

const (
	window     = 300 * time.Second
	retryDelay = 3 * time.Second

	// recordLimit is what the record of a queue's latest syncs may take.
	recordLimit = 1 << 20
)

func TestMain(m *testing.M) {
	testkit.AllowVirtualTime()
	klog.SetLogger(klog.Logger{})
	m.Run()
}

func fixedLimiter() workqueue.TypedRateLimiter[string] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[string](retryDelay, retryDelay)
}

// calls is an Adder that notes what it is asked: "now" for Add, "spread" for a
// delay, and "behind" for AddAfter with none.
type calls struct {
	mu     sync.Mutex
	made   []string
	delays []time.Duration
}

func (c *calls) Add(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.made = append(c.made, "now "+key)
}

func (c *calls) AddAfter(key string, d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.made = append(c.made, map[bool]string{true: "spread ", false: "behind "}[d > 0]+key)
	c.delays = append(c.delays, d)
}

// failing is an Adder that says that each key is failing, until the test says otherwise.
type failing struct {
	calls
	recovered atomic.Bool
}

func (f *failing) NumRequeues(string) int {
	if f.recovered.Load() {
		return 0
	}
	return 1
}

// take returns the calls since it was last called.
func (c *calls) take() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	made := strings.Join(c.made, ", ")
	c.made, c.delays = nil, nil
	return made
}

func newEnqueuer(t testing.TB, q queue.Adder[string], opts queue.Options) *queue.Enqueuer[string] {
	t.Helper()
	e, err := queue.NewEnqueuer(q, cache.ObjectName.String, opts)
	require.NoError(t, err)
	return e
}

// edited returns the next version of the settled Deployment shop/web.
func edited(edit func(*appsv1.Deployment)) *appsv1.Deployment {
	d := testkit.Settled("web")
	d.ResourceVersion = "2"
	edit(d)
	return d
}

func newQueue(t testing.TB, cfg queue.Config) *queue.Queue[string] {
	q := queue.New[string](nil, cfg)
	t.Cleanup(q.ShutDown)
	return q
}

type server interface {
	Len() int
	Get() (string, bool)
	Done(string)
}

func serveOne(q server) string {
	key, _ := q.Get()
	q.Done(key)
	return key
}

func serveAll(q server) []string {
	var keys []string
	for q.Len() > 0 {
		keys = append(keys, serveOne(q))
	}
	return keys
}

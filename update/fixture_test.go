package update_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/ctrlsync/ctrlsync/internal/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

const key = "shop/web"

var (
	web         = testkit.Settled("web")
	deployments = schema.GroupResource{Group: "apps", Resource: "deployments"}
	errBoom     = errors.New("boom")
	errConflict = apierrors.NewConflict(deployments, "web", errors.New("stale"))
)

// fixture is a Policy on a clock that the test steps, with all its effects kept.
type fixture struct {
	*update.Policy[string]
	ctx    context.Context
	clock  *clocktesting.FakeClock
	events *testkit.Recorder
	log    testkit.Log
}

func newFixture(t *testing.T, opts update.Options) *fixture {
	t.Helper()
	f := &fixture{clock: clocktesting.NewFakeClock(time.Unix(1e9, 0)), events: &testkit.Recorder{}, log: testkit.NewLog(0)}
	f.ctx = f.log.In(t.Context())
	opts.Clock = f.clock
	if opts.Recorder == nil {
		opts.Recorder = f.events
	}
	f.Policy = newPolicy(t, opts)
	return f
}

func newPolicy(t testing.TB, opts update.Options) *update.Policy[string] {
	t.Helper()
	p, err := update.NewPolicy[string](opts)
	require.NoError(t, err)
	return p
}

// apply returns the calls that the queue got.
func (f *fixture) apply(s update.Status) string {
	var calls queueCalls
	f.Apply(f.ctx, &calls, key, s)
	return strings.Join(calls, ", ")
}

type queueCalls []string

func (c *queueCalls) AddAfter(_ string, d time.Duration) { *c = append(*c, "AddAfter "+d.String()) }
func (c *queueCalls) AddRateLimited(string)              { *c = append(*c, "AddRateLimited") }
func (c *queueCalls) Forget(string)                      { *c = append(*c, "Forget") }

func newQueue(t testing.TB, keys ...string) workqueue.TypedRateLimitingInterface[string] {
	q := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](5*time.Millisecond, 10*time.Second))
	t.Cleanup(q.ShutDown)
	for _, k := range keys {
		q.Add(k)
	}
	return q
}

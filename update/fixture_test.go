package update_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

const key = "shop/web"

var (
	web         = testkit.Settled("web")
	deployments = schema.GroupResource{Group: "apps", Resource: "deployments"}
	errBoom     = errors.New("boom")
	errConflict = apierrors.NewConflict(deployments, "web", errors.New("stale"))

	errWriteGateClosed = errors.New("write gate is closed: not leading") // as in client-go v0.38

	errOwnership = apierrors.NewApplyConflict([]metav1.StatusCause{{Type: metav1.CauseTypeFieldManagerConflict}}, "kubectl owns .spec.replicas")
)

// fixture is a Policy on a clock that the test steps, with all its effects kept.
type fixture struct {
	*update.Policy[string]
	ctx    context.Context
	clock  *clocktesting.FakeClock
	events *testkit.Recorder
	log    testkit.Log

	outcomes []update.Outcome
}

func newFixture(t *testing.T, opts update.Options) *fixture {
	t.Helper()
	f := &fixture{clock: clocktesting.NewFakeClock(time.Unix(1e9, 0)), events: &testkit.Recorder{}, log: testkit.NewLog(0)}
	f.ctx = f.log.In(t.Context())
	opts.Clock = f.clock
	opts.Observe = func(_ context.Context, o update.Outcome) { f.outcomes = append(f.outcomes, o) }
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

func (c *queueCalls) AddRateLimitedAfter(_ string, d time.Duration) {
	*c = append(*c, "AddRateLimitedAfter "+d.String())
}

// notes returns the reason and the text of each Event so far.
func (f *fixture) notes() (notes []string) {
	for _, e := range f.events.Events() {
		notes = append(notes, e.Reason+" "+e.Note)
	}
	return notes
}

// edited returns web at a later generation.
func edited(times int64) *appsv1.Deployment {
	d := web.DeepCopy()
	d.Generation += times
	return d
}

func newQueue(t testing.TB, keys ...string) workqueue.TypedRateLimitingInterface[string] {
	q := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](5*time.Millisecond, 10*time.Second))
	t.Cleanup(q.ShutDown)
	for _, k := range keys {
		q.Add(k)
	}
	return q
}

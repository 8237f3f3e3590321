package exploretest_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/subprocess"
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	m.Run()
}

// script opens two Shops, edits one, closes one of its tills for a second, and deletes the other.
func script(t *testing.T, s *fakeserver.Server) {
	admin, err := client.New(s.AdminConfig(), client.Options{Scheme: scheme})
	require.NoError(t, err)
	patch := func(obj client.Object, format string, args ...any) {
		require.NoError(t, admin.Patch(t.Context(), obj, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))))
	}
	web := &Shop{ObjectMeta: metav1.ObjectMeta{Namespace: "mall", Name: "web"}, Spec: ShopSpec{Greeting: "hello", Tills: 1}}
	popUp := web.DeepCopy()
	popUp.Name = "pop-up"
	require.NoError(t, admin.Create(t.Context(), web))
	require.NoError(t, admin.Create(t.Context(), popUp))
	time.Sleep(time.Minute)

	patch(web, `{"spec":{"greeting":"welcome"}}`)
	require.NoError(t, admin.Delete(t.Context(), popUp))
	time.Sleep(time.Minute)

	var pods corev1.PodList
	require.NoError(t, admin.List(t.Context(), &pods, client.MatchingLabels{"shop": string(web.UID)}))
	for _, pod := range pods.Items {
		for _, closed := range []bool{true, false} {
			patch(&pod, `{"metadata":{"labels":{"closed":"%t"}}}`, closed)
			time.Sleep(time.Second)
		}
	}
}

func explore(o operator) func(*testing.T) {
	return func(t *testing.T) {
		fakeserver.Explore(t, fakeserver.Scenario{Server: fakeserver.Options{CRDs: []string{"testdata"}}, Run: o.run, Script: script, Seeds: 4})
	}
}

func TestARightOperatorPasses(t *testing.T) {
	for name, o := range map[string]operator{
		"stock":                        {},
		"crsync, with leader election": {crsync: true, leaderElection: true},
		// crsync holds a key until the cache shows its writes.
		"crsync cures duplicates":     {crsync: true, bug: countsPodsInTheCache},
		"crsync cures a stuck status": {crsync: true, bug: trustsTheCachedStatus},
	} {
		t.Run(name, explore(o))
	}
}

func TestTheReportNamesTheFaultTheObjectAndTheField(t *testing.T) {
	tests := []struct {
		name           string
		operator       operator
		fault, problem string
	}{
		{
			"a step skipped after a crash", operator{bug: rollsOnlyAfterItsOwnWrite},
			"When the controller crashes after its update of configmaps mall/web",
			`deployments mall/web: spec.template.metadata.annotations.greeting is "hello", but "welcome" in the calm runs`,
		},
		{
			"the same with crsync", operator{bug: rollsOnlyAfterItsOwnWrite, crsync: true},
			"When the controller crashes after its update of configmaps mall/web",
			`deployments mall/web: spec.template.metadata.annotations.greeting is "hello", but "welcome" in the calm runs`,
		},
		{
			"a finalizer removed before its clean-up", operator{bug: removesTheFinalizerFirst},
			"When the controller crashes after its update of shops mall/pop-up",
			"configmaps directory/pop-up exists, but not in the calm runs",
		},
		{
			"duplicates under lag", operator{bug: countsPodsInTheCache},
			"When watches of pods lag by 4s",
			"-*: the controller created",
		},
		{
			"a stuck status", operator{bug: trustsTheCachedStatus},
			"When watches of shops lag by 4s",
			"shops mall/web: status.closed is 1, but 0 in the calm runs",
		},
		{
			"a loop", operator{bug: countsItsVisits},
			"With no fault",
			"changed 1000 times, lately in status.visits",
		},
		{
			"a panic", operator{bug: readsItsOwnWriteFromTheCache},
			"When watches of configmaps lag by 4s",
			"The controller panicked: assignment to entry in nil map",
		},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			report := subprocess.Failure(t, explore(tt.operator))

			assert.Regexp(t, `1\. `+regexp.QuoteMeta(tt.fault)+`.*:\n.*`+regexp.QuoteMeta(tt.problem), report)
			assert.Contains(t, report, "found 1 problem")
			assert.Less(t, strings.Count(report, "\n"), 40)
		})
	}
}

// This relies on the words with which controller-runtime refuses a name, which upstream does not document.
func TestAManagerThatCannotRunInABubbleIsToldWhatToSet(t *testing.T) {
	for advice, change := range map[string]func(*ctrl.Options){
		"SkipNameValidation":  func(o *ctrl.Options) { o.Controller.SkipNameValidation = nil },
		"Metrics.BindAddress": func(o *ctrl.Options) { o.Metrics.BindAddress = "127.0.0.1:0" },
	} {
		t.Run(advice, func(t *testing.T) {
			run := func(ctx context.Context, config *rest.Config) error {
				var options ctrl.Options
				options.Metrics.BindAddress, options.Controller.SkipNameValidation = "0", ptr.To(true)
				change(&options)
				mgr := must(ctrl.NewManager(config, options))
				if err := ctrl.NewControllerManagedBy(mgr).For(&corev1.Pod{}).Complete(&reconciler{}); err != nil {
					return err
				}
				return mgr.Start(ctx)
			}
			// The name is refused in the second run. With no Check, a first that writes nothing is the last.
			scenario := fakeserver.Scenario{Run: run, Check: func(*testing.T, *fakeserver.Server) {}}
			report := subprocess.Failure(t, func(t *testing.T) { fakeserver.Explore(t, scenario) })

			assert.Regexp(t, `(set Controller\.|metrics server with )`+advice, report)
		})
	}
}

// stuckLimiter makes a priority queue keep its mutex for good.
type stuckLimiter struct {
	workqueue.TypedRateLimiter[string]
}

func (stuckLimiter) When(string) time.Duration { select {} }

// In v0.23 and v0.24 a shutdown does that now and then. This relies on the name of
// the queue's type, which upstream does not document.
func TestARunIsRepeatedIfThePriorityQueueDeadlocks(t *testing.T) {
	var lives atomic.Int32
	run := func(ctx context.Context, config *rest.Config) error {
		if lives.Add(1) == 1 {
			q := priorityqueue.New("stuck", func(o *priorityqueue.Opts[string]) { o.RateLimiter = stuckLimiter{} })
			go q.AddRateLimited("a")
			time.Sleep(time.Millisecond)
			go q.Len()
		}
		return operator{bug: countsPodsInTheCache, crsync: true}.run(ctx, config)
	}
	fakeserver.Explore(t, fakeserver.Scenario{Server: fakeserver.Options{CRDs: []string{"testdata"}}, Run: run, Script: script, Seeds: 1})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

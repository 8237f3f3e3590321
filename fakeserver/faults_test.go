package fakeserver_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func TestALagHoldsOneResourceUntilItIsLifted(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, server *fakeserver.Server) {
		pods, apps := testkit.Must(client.CoreV1().Pods(ns).Watch(t.Context(), list)), testkit.Must(client.AppsV1().Deployments(ns).Watch(t.Context(), list))
		server.Lag("pods", time.Hour)
		require.NoError(t, client.Tracker().Add(pod("a")))
		require.NoError(t, client.Tracker().Add(pod("b")))
		require.NoError(t, client.Tracker().Add(deployment("web")))
		assert.Equal(t, []string{"ADDED web"}, arrived(apps))
		assert.Empty(t, arrived(pods))

		server.Lag("*", 0)
		assert.Equal(t, []string{"ADDED a", "ADDED b"}, arrived(pods))
	})
}

func TestExpireLosesEventsAndHistory(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, server *fakeserver.Server) {
		api := client.CoreV1().Pods(ns)
		from := metav1.ListOptions{ResourceVersion: testkit.Must(api.List(t.Context(), list)).ResourceVersion}
		w := testkit.Must(api.Watch(t.Context(), from))
		server.Lag("pods", time.Second)
		require.NoError(t, client.Tracker().Add(pod("web")))
		server.Expire("pods")

		assert.Equal(t, []string{"ERROR 410", "closed"}, arrived(w))
		assert.Equal(t, []string{"ERROR 410", "closed"}, arrived(testkit.Must(api.Watch(t.Context(), from))))
	})
}

func TestALostReplyHidesOneStoredWrite(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, server *fakeserver.Server) {
		api := client.CoreV1().Pods(ns)
		server.LoseReply("create", "pods")
		_, err := api.Create(t.Context(), pod("seeded"), create)
		assert.Equal(t, metav1.StatusReasonAlreadyExists, apierrors.ReasonForError(err), "a refused write keeps its reply")
		_, err = api.Create(t.Context(), pod("a"), create)
		assert.Equal(t, metav1.StatusReasonTimeout, apierrors.ReasonForError(err))
		testkit.Must(api.Create(t.Context(), pod("b"), create))
		assert.Len(t, testkit.Must(api.List(t.Context(), list)).Items, 3)
	}, pod("seeded"))
}

func TestAFaultThatCannotHappenFailsTheTest(t *testing.T) {
	for want, use := range map[string]func(*fakeserver.Server){
		`Lag of resource "Pod"`:                   func(s *fakeserver.Server) { s.Lag("Pod", time.Second) },
		`Lag of pods is -1s`:                      func(s *fakeserver.Server) { s.Lag("pods", -time.Second) },
		`Expire of resource "deployments.apps"`:   func(s *fakeserver.Server) { s.Expire("deployments.apps") },
		`LoseReply of verb "apply"`:               func(s *fakeserver.Server) { s.LoseReply("apply", "pods") },
		`Settle needs virtual time; run the test`: (*fakeserver.Server).Settle,
	} {
		assert.Contains(t, failureOf(t, func(t testing.TB) { use(fakeserver.Serve(t, fake.NewClientset())) }), want)
	}
}

// fakeserver/serve.go relies on this, which upstream does not document: PrependReactor
// puts a *SimpleReactor into ReactionChain.
func TestAClientsetHasOneServerAtATime(t *testing.T) {
	client := fake.NewClientset(pod("web"))
	t.Run("an earlier test", func(t *testing.T) { fakeserver.Serve(t, client) })
	fakeserver.Serve(t, client)
	assert.Contains(t, failureOf(t, func(t testing.TB) { fakeserver.Serve(t, client) }), "is served already")
}

// faultsOf writes a Pod every six seconds under Disturb, and returns what became of each write.
func faultsOf(t *testing.T, seed uint64) (outcomes []string) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewClientset()
		fakeserver.Serve(t, client).Disturb(seed)
		api := client.CoreV1().Pods(ns)
		time.Sleep(time.Second / 2) // so that no write falls in the instant of an expiry
		for i := range 60 {
			w := testkit.Must(api.Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + strconv.Itoa(i)}))
			began := time.Now()
			if _, err := api.Create(t.Context(), pod(strconv.Itoa(i)), create); err != nil {
				outcomes = append(outcomes, "refused")
				_, err = api.Get(t.Context(), strconv.Itoa(i), get)
				assert.True(t, apierrors.IsNotFound(err), "a refused write is not stored")
			} else if event := <-w.ResultChan(); event.Type == watch.Error {
				outcomes = append(outcomes, "expired")
			} else {
				outcomes = append(outcomes, time.Since(began).String())
				assert.Less(t, time.Since(began), 6*time.Second)
			}
			w.Stop()
			time.Sleep(time.Until(began.Add(6 * time.Second)))
		}
	})
	return outcomes
}

func TestASeedRepeatsItsFaults(t *testing.T) {
	var all []string
	for seed := range uint64(6) {
		outcomes := faultsOf(t, seed)
		assert.Equal(t, outcomes, faultsOf(t, seed))
		assert.NotSubset(t, all, outcomes, "and another seed has others")
		all = append(all, outcomes...)
	}
	assert.Subset(t, all, []string{"refused", "expired"})
}

// touch changes the Pod "web".
func touch(ctx context.Context, client *fake.Clientset, n int) error {
	_, err := client.CoreV1().Pods(ns).Patch(ctx, "web", types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{"n":"%d"}}}`, n), patch)
	return err
}

// fakeserver/settle.go relies on this, which upstream does not document: Time in a
// synctest bubble has no monotonic reading.
func TestSettleEndsTheFaultsAndWaitsForQuiet(t *testing.T) {
	onBothFakes(t, func(t *testing.T, client *fake.Clientset, server *fakeserver.Server) {
		server.Disturb(1)
		server.Lag("pods", time.Hour)
		began := time.Now()
		time.AfterFunc(15*time.Minute, func() { assert.NoError(t, touch(t.Context(), client, -1)) })
		go wait.UntilWithContext(t.Context(), func(ctx context.Context) {
			_, err := client.CoordinationV1().Leases(ns).Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{GenerateName: "a"}}, create)
			assert.NoError(t, err)
		}, time.Minute)

		server.Settle()
		assert.Equal(t, 35*time.Minute, time.Since(began))
		w := testkit.Must(client.CoreV1().Pods(ns).Watch(t.Context(), list))
		for n := range 50 {
			require.NoError(t, touch(t.Context(), client, n))
		}
		assert.Len(t, arrived(w), 51)
	}, pod("web"))
}

func TestSettleNamesTheObjectOfALoop(t *testing.T) {
	for pause, want := range map[time.Duration]string{
		0:                "pods shop/web changed 1000 times",
		10 * time.Minute: "writes went on for 6h0m0s, the last to pods shop/web",
	} {
		synctest.Test(t, func(t *testing.T) {
			client := fake.NewClientset(pod("web"))
			assert.Contains(t, failureOf(t, func(tb testing.TB) {
				server, n := fakeserver.Serve(tb, client), 0
				go wait.UntilWithContext(t.Context(), func(ctx context.Context) {
					n++
					assert.NoError(t, touch(ctx, client, n))
				}, pause)
				server.Settle()
			}), want)
		})
	}
}

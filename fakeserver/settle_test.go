package fakeserver_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/subprocess"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func TestSettleTellsAHeartbeatFromALoop(t *testing.T) {
	stamp := func() string {
		return fmt.Sprintf(`{"metadata":{"annotations":{"seen":"at %s"}}}`, time.Now().Format(time.RFC3339Nano))
	}
	empty := func() string { return `{}` }
	stale := func() string { return `{"metadata":{"resourceVersion":"999"}}` }
	tests := []struct {
		name   string
		period time.Duration
		patch  func() string
		want   string
	}{
		{"a time each second passes", time.Second, stamp, ""},
		{"a time twice a second fails", time.Second / 2, stamp, "pods shop/web changed 1000 times, lately in metadata.annotations.seen"},
		{"two empty writes a second pass", time.Second / 2, empty, ""},
		{"three fail", time.Second / 3, empty, "pods shop/web got 1000 refused or empty writes in 5m33s; the last patch: no change"},
		{"refusals that take no time fail", 0, stale, "the last patch: refused with 409 Conflict"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := fake.NewSimpleClientset(pod("web"))
				failure := failureOf(t, func(tb testing.TB) {
					server := fakeserver.Serve(tb, client)
					go wait.UntilWithContext(t.Context(), func(ctx context.Context) {
						_, _ = client.CoreV1().Pods(ns).Patch(ctx, "web", types.MergePatchType, []byte(tt.patch()), patch)
					}, tt.period)
					server.Settle()
				})
				assert.Equal(t, tt.want == "", failure == "", failure)
				assert.Contains(t, failure, tt.want)
			})
		})
	}
}

func TestSettleBearsRefusalsThatEndWithTheLag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset(pod("web"))
		server := fakeserver.Serve(t, client)
		server.Lag("pods", time.Hour)
		lagging, stop := context.WithTimeout(t.Context(), 5*time.Minute)
		defer stop()
		go wait.UntilWithContext(lagging, func(ctx context.Context) {
			_, err := client.CoreV1().Pods(ns).Create(ctx, pod("web"), create)
			assert.Error(t, err)
		}, 100*time.Millisecond)
		server.Settle()
	})
}

// This relies on the text of synctest's panic, which upstream does not document.
func TestBubbleAllowsALeakedBroadcaster(t *testing.T) {
	finished := false
	fakeserver.Bubble(t, func(*testing.T) {
		record.NewBroadcaster().StartStructuredLogging(0)
		time.Sleep(time.Hour)
		finished = true
	})
	assert.True(t, finished)
}

// This relies on the name of apimachinery's throttling handler, which upstream does not document.
func TestAnUnhandledErrorDoesNotStallABubble(t *testing.T) {
	fakeserver.Bubble(t, func(t *testing.T) {
		began, log := time.Now(), testkit.NewLog(0)
		utilruntime.HandleErrorWithContext(log.In(t.Context()), errors.New("no luck"), "Failed")
		assert.Zero(t, time.Since(began))
		assert.Contains(t, log.String(), "no luck")
	})
}

func TestAFailingTestShowsItsLastWritesAndFaults(t *testing.T) {
	output := subprocess.Failure(t, func(t *testing.T) {
		fakeserver.Bubble(t, func(t *testing.T) {
			client := fake.NewSimpleClientset()
			server := fakeserver.Serve(t, client)
			server.Lag("pods", time.Second)
			server.LoseReply("create", "pods")
			for range 4 {
				_, _ = client.CoreV1().Pods(ns).Create(t.Context(), pod("web"), create)
				time.Sleep(time.Second)
			}
			require.NoError(t, touch(t.Context(), client, 1))
			t.Error("something is wrong")
		})
		t.Error("the test went on")
	})

	assert.Regexp(t, `0.000s  fault +watches of pods lag by 1s
 +0.000s  controller  create pods shop/web  <- REPLY LOST
 +1.000s  controller  create pods shop/web: refused with 409 AlreadyExists \(3 times\)
 +4.000s  controller  patch pods shop/web: metadata.labels.n is "1"`, output)
	assert.NotContains(t, output, "the test went on")
}

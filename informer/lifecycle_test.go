package informer_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

var (
	errForbidden = apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no role"))
	errNotFound  = apierrors.NewNotFound(widgetMapping.Resource.GroupResource(), "")
)

func TestWaitForSyncNamesEachKindAndWrapsItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, widgets, f := fake.NewClientset(configMap("shop", "a")), widgetClient(), newFactory(t, informer.Options{})
		newOutage(&client.Fake, "secrets", errForbidden, "list", "watch")
		newOutage(&widgets.Fake, "widgets", errNotFound, "list", "watch")
		healthy := listen(testkit.Must(informer.For(f, client.CoreV1().ConfigMaps)))
		testkit.Must(informer.For(f, client.CoreV1().Secrets))
		testkit.Must(informer.ForDynamic(f, widgets, widgetMapping))
		require.ErrorContains(t, f.WaitForSync(t.Context()), "call Start first")
		require.ErrorContains(t, f.Check(), "call Start first")

		// One deadline for both, as a main function would have it.
		ctx, cancel := context.WithTimeout(testkit.Silent(t.Context()), time.Minute)
		defer cancel()
		f.Start(ctx)
		err := f.WaitForSync(ctx)

		require.ErrorIs(t, err, errForbidden)
		require.ErrorIs(t, err, errNotFound)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "Secret v1")
		require.ErrorContains(t, err, "Widget.example.com v1 (dynamic)")
		assert.NotContains(t, err.Error(), "ConfigMap")
		assert.True(t, apierrors.IsForbidden(err))
		assert.Equal(t, []string{"add a"}, healthy.take())
	})
}

// hookedError calls its hook whenever it is printed.
type hookedError struct{ hook func() }

func (e hookedError) Error() string {
	e.hook()
	return "refused"
}

func TestWaitForSyncBlamesNoHealthyKindWhenASharedContextEndsDuringAPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(testkit.Silent(t.Context()))
		defer cancel()
		var due atomic.Bool
		client, f := fake.NewClientset(), newFactory(t, informer.Options{})
		newOutage(&client.Fake, "secrets", hookedError{func() {
			if due.Swap(false) {
				cancel()
				time.Sleep(time.Millisecond) // The informers stop before the poll asks the next one.
			}
		}}, "list")
		testkit.Must(informer.For(f, client.CoreV1().Secrets))
		testkit.Must(informer.For(f, client.CoreV1().ConfigMaps))
		f.Start(ctx)
		time.AfterFunc(100*time.Millisecond, func() { due.Store(true) })

		err := f.WaitForSync(ctx)

		require.ErrorIs(t, err, context.Canceled)
		require.ErrorContains(t, err, "Secret v1: not synced: cannot list: refused")
		assert.NotContains(t, err.Error(), "ConfigMap")
	})
}

func TestWaitForSyncNamesAFailingTransform(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken := errors.New("broken")
		f := newFactory(t, informer.Options{Transform: func(any) (any, error) { return nil, broken }})
		testkit.Must(informer.For(f, newScripted(1).in))
		f.Start(testkit.Silent(t.Context()))
		err := waitForSync(t, f)
		require.ErrorIs(t, err, broken)
		require.ErrorContains(t, err, "shop/app-000000")
	})
}

func TestWaitForSyncCoversALateKindAndItsSlowHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, began := newFactory(t, informer.Options{}), time.Now()
		start(t, f)

		inf := testkit.Must(informer.For(f, newScripted(3).in))
		testkit.Must(inf.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { time.Sleep(10 * time.Second) }}))
		removed := testkit.Must(inf.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { time.Sleep(15 * time.Second) }}))
		require.NoError(t, inf.RemoveEventHandler(removed))

		require.NoError(t, waitForSync(t, f))
		assert.Equal(t, 30*time.Second, time.Since(began).Round(time.Second))
	})
}

func TestCheckFollowsTheWatch(t *testing.T) {
	refused := &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	for _, cause := range []error{errForbidden, refused, apierrors.NewTooManyRequests("slow down", 1)} {
		for _, streams := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				client, f := newScripted(1), newFactory(t, informer.Options{})
				client.streams = streams
				testkit.Must(informer.For(f, client.in))
				start(t, f)
				pass(time.Minute)
				client.events <- watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("old").ErrStatus}
				synctest.Wait()
				require.NoError(t, f.Check(), "an expired watch is routine")

				pass(time.Minute)
				client.refusal.Store(&cause)
				client.events <- watch.Event{}
				for range 100 {
					pass(time.Second)
					require.ErrorIs(t, f.Check(), cause)
				}
				client.refusal.Store(nil)
				pass(2 * time.Minute)
				require.NoError(t, f.Check())
			})
		}
	}
}

func TestCheckFailsSteadilyWhenOnlyTheWatchIsForbidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, f := fake.NewClientset(), newFactory(t, informer.Options{})
		denial := newOutage(&client.Fake, "secrets", errForbidden, "watch")
		testkit.Must(informer.For(f, client.CoreV1().Secrets))
		start(t, f)
		for range 100 {
			require.ErrorContains(t, f.Check(), "Secret v1: cannot watch: secrets is forbidden")
			pass(time.Second)
		}
		denial.set(nil)
		pass(time.Minute)
		require.NoError(t, f.Check())
	})
}

func TestAKindStopsAfterItsLastHolderAndCanReturn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := newScripted(1)
		// No Shutdown: synctest fails the test if Release leaves a goroutine.
		f := testkit.Must(informer.NewFactory(scheme.Scheme, informer.Options{Resync: informer.Resync{Default: time.Minute}}))
		first, second := testkit.Must(informer.For(f, client.in)), testkit.Must(informer.For(f, client.in))
		require.Same(t, first, second)
		listen(first)
		f.Start(testkit.Silent(context.Background()))
		require.NoError(t, waitForSync(t, f))

		f.Release(first)
		assert.False(t, second.IsStopped())
		f.Release(second)
		assert.True(t, second.IsStopped())
		_, err := second.AddEventHandler(&eventLog{})
		require.ErrorContains(t, err, "has stopped")

		third := testkit.Must(informer.For(f, client.in))
		events := listen(third)
		f.Release(second)
		f.Release(nil)
		require.NoError(t, waitForSync(t, f))
		assert.Equal(t, []string{"add app-000000"}, events.take())
		f.Release(third)
	})
}

// The Shutdown comes at the instant of a poll, and the rounds vary how the two interleave.
func TestWaitForSyncNamesAShutdownThatComesDuringAPoll(t *testing.T) {
	for range 500 {
		synctest.Test(t, func(t *testing.T) {
			client, f := newScripted(1), newFactory(t, informer.Options{})
			testkit.Must(testkit.Must(informer.For(f, client.in)).AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { time.Sleep(time.Hour) }}))
			f.Start(testkit.Silent(context.Background()))
			time.AfterFunc(time.Second, f.Shutdown)

			require.ErrorContains(t, f.WaitForSync(t.Context()), "shut down")
		})
	}
}

func TestShutdownWaitsForHandlersAndIsFinal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, f, began := newScripted(1), newFactory(t, informer.Options{}), time.Now()
		testkit.Must(testkit.Must(informer.For(f, client.in)).AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { time.Sleep(time.Hour) }}))
		f.Start(testkit.Silent(context.Background()))
		time.AfterFunc(time.Second, f.Shutdown)

		require.ErrorContains(t, f.WaitForSync(t.Context()), "shut down")
		assert.Less(t, time.Since(began), 2*time.Second)
		f.Shutdown()
		assert.Equal(t, time.Hour, time.Since(began))
		_, err := informer.For(f, client.in)
		require.ErrorContains(t, err, "shut down")
		require.ErrorContains(t, f.Check(), "shut down")
	})
}

// informer/watchlist.go relies on this, which upstream does not document: A stream's 429
// or refused connection causes a sleep that a shutdown cannot end.
func TestShutdownDoesNotWaitForAServerInTrouble(t *testing.T) {
	refused, throttled := &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, apierrors.NewTooManyRequests("slow down", 1)
	for name, tt := range map[string]struct {
		cause error
		fault func(*http.Request) (*http.Response, error)
	}{
		"a refused connection": {refused, func(*http.Request) (*http.Response, error) { return nil, refused }},
		"a 429":                {throttled, func(*http.Request) (*http.Response, error) { return refuse(throttled), nil }},
		"a 429 in the stream": {throttled, func(*http.Request) (*http.Response, error) {
			return respond(http.StatusOK, onTheWire(errorEvent(throttled))), nil
		}},
	} {
		run(t, name, func(t *testing.T) {
			server := newAPIServer(0, true)
			server.setFault(tt.fault)
			f, _ := server.inform(t, informer.Options{})
			f.Start(testkit.Silent(t.Context()))
			require.ErrorContains(t, waitForSync(t, f), tt.cause.Error())
			assert.Less(t, len(server.take(isStream)), 10, "it backs off")

			began := time.Now()
			f.Shutdown()
			assert.Zero(t, time.Since(began))
		})
	}
}

func TestCheckFailsWhileATransformRefusesEveryRelist(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refusing atomic.Bool
		client, broken := newScripted(1), errors.New("broken")
		f := newFactory(t, informer.Options{Transform: func(obj any) (any, error) {
			return obj, map[bool]error{true: broken}[refusing.Load()]
		}})
		testkit.Must(informer.For(f, client.in))
		start(t, f)

		refusing.Store(true)
		client.events <- watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("old").ErrStatus}
		pass(time.Minute)
		require.ErrorIs(t, f.Check(), broken)

		refusing.Store(false)
		pass(2 * time.Minute)
		require.NoError(t, f.Check())
	})
}

func TestAnInformerThatAnotherFactoryStoppedIsNotHandedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, f := newScripted(1), newFactory(t, informer.Options{})
		ctx, cancel := context.WithTimeout(testkit.Silent(t.Context()), time.Second)
		defer cancel()
		testkit.Must(informer.For(f, client.in)).RunWithContext(ctx)

		again := testkit.Must(informer.For(f, client.in))
		start(t, f)
		assert.False(t, again.IsStopped())
	})
}

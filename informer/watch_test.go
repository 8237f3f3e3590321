package informer_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// informer/watch.go relies on this, which upstream does not document: After ten timeouts
// or lost connections, the REST client returns an empty watch and no error.
func TestALostConnectionResumesWithoutARelistAsInClientGo(t *testing.T) {
	eachWayToList(t, func(t *testing.T, streams bool) {
		server := newAPIServer(1, streams)
		f, inf := server.inform(t, informer.Options{})
		stock := informers.NewSharedInformerFactory(server.clientset(), time.Hour).Core().V1().ConfigMaps().Informer()
		go stock.RunWithContext(testkit.Silent(t.Context()))
		start(t, f)
		pass(time.Minute)
		events, stockEvents := listen(inf), listen(stock)
		server.take(isFullRead)

		server.setFault(func(*http.Request) (*http.Response, error) { return nil, io.EOF })
		server.endWatches()
		server.add()
		pass(4 * time.Second)
		steadily(21*time.Second, func() { require.ErrorContains(t, f.Check(), "was lost") })
		server.setFault(nil)
		pass(3 * time.Second)

		require.NoError(t, f.Check())
		assert.Empty(t, server.take(isFullRead))
		assert.Equal(t, []string{"add app-000000", "add app-000001"}, events.take())
		assert.Equal(t, []string{"add app-000000", "add app-000001"}, stockEvents.take())
	})
}

func TestCheckFailsWhileTheServerIsSilent(t *testing.T) {
	for name, last := range map[string][]watch.Event{"in a watch": nil, "in a relist": {errorEvent(errExpired)}} {
		run(t, name, func(t *testing.T) {
			server := newAPIServer(1, true)
			f, _ := server.inform(t, informer.Options{})
			start(t, f)
			pass(time.Minute)

			server.setFault(func(r *http.Request) (*http.Response, error) {
				select {
				case <-time.After(30 * time.Second):
				case <-r.Context().Done():
				}
				return nil, os.ErrDeadlineExceeded
			})
			server.endWatches(last...)
			pass(10 * time.Second)
			steadily(20*time.Minute, func() { require.ErrorContains(t, f.Check(), "timed out") })

			server.setFault(nil)
			pass(time.Minute)
			require.NoError(t, f.Check())
		})
	}
}

// informer/watch.go relies on this, which upstream does not document: It gives each watch
// a timeout, and a cancelled request can end with an error event.
func TestAStalledWatchIsReplacedWithoutARelist(t *testing.T) {
	eachWayToList(t, func(t *testing.T, streams bool) {
		server := newAPIServer(1, streams)
		f, inf := server.inform(t, informer.Options{})
		start(t, f)
		requests := server.take(isAny)
		timeout := time.Duration(number(requests[len(requests)-1], "timeoutSeconds")) * time.Second

		server.add() // the open watch will neither send it nor end
		pass(timeout + 59*time.Second)
		require.Len(t, inf.GetStore().List(), 1)
		pass(2 * time.Second)

		assert.Len(t, inf.GetStore().List(), 2)
		assert.Empty(t, server.take(isFullRead))
		require.NoError(t, f.Check())
	})
}

// informer/watch.go relies on this, which upstream does not document: The reflector
// resumes from its last version when a watch ends, even one with no events.
func TestAWatchThatSendsNoHeadersIsReplacedWithoutARelist(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newAPIServer(1, true)
		f, inf := server.inform(t, informer.Options{})
		start(t, f)
		pass(time.Minute)
		server.take(isFullRead)

		server.setFault(func(r *http.Request) (*http.Response, error) {
			server.setFault(nil)
			<-r.Context().Done()
			return nil, r.Context().Err()
		})
		server.endWatches()
		server.add()
		pass(5 * time.Minute)
		require.ErrorContains(t, f.Check(), "no answer for 5m0s")
		pass(7 * time.Minute)

		assert.Len(t, inf.GetStore().List(), 2)
		assert.Empty(t, server.take(isFullRead))
		require.NoError(t, f.Check())
	})
}

// informer/endpoint.go relies on this, which upstream does not document: Fake clients have
// ClearActions, and return one of two types of watcher.
//
// informer/sharedinformer.go relies on this, which upstream does not document: With no
// resync period, v0.34 waits on a global channel, which stops virtual time.
func TestAFakesWatchIsLeftOpen(t *testing.T) {
	type wrapped struct{ typedcorev1.ConfigMapInterface }
	synctest.Test(t, func(t *testing.T) {
		client, f := fake.NewClientset(), newFactory(t, informer.Options{})
		testkit.Must(informer.For(f, client.CoreV1().Secrets))
		testkit.Must(informer.For(f, func(namespace string) wrapped { return wrapped{client.CoreV1().ConfigMaps(namespace)} }))
		start(t, f)
		client.ClearActions()
		pass(time.Hour)
		assert.Empty(t, client.Actions())
	})
}

// informer/watchlist.go relies on this, which upstream does not document: A streamed list
// that is cut or expires is tried again at once.
func TestCheckFailsByTheThirdRelistThatEndsEarly(t *testing.T) {
	first := newAPIServer(1, true).items[0]
	for name, answer := range map[string]func() *http.Response{
		"cut": func() *http.Response {
			return respond(http.StatusOK, onTheWire(watch.Event{Type: watch.Added, Object: &first}))
		},
		"expired in the stream": func() *http.Response { return respond(http.StatusOK, onTheWire(errorEvent(errExpired))) },
		"expired at once":       func() *http.Response { return refuse(errExpired) },
	} {
		run(t, name, func(t *testing.T) {
			server := newAPIServer(2, true)
			f, inf := server.inform(t, informer.Options{})
			start(t, f)
			pass(time.Minute)
			server.take(isFullRead)

			var checks []bool
			server.setFault(func(*http.Request) (*http.Response, error) {
				checks = append(checks, f.Check() == nil)
				return answer(), nil
			})
			server.expire()
			pass(2 * time.Second)
			steadily(5*time.Minute, func() { require.ErrorContains(t, f.Check(), "ended early") })
			assert.Equal(t, []bool{true, true, true, false}, checks[:4], "before each attempt")
			assert.Less(t, len(server.take(isFullRead)), 20, "it backs off")
			assert.Len(t, inf.GetStore().List(), 2)

			server.setFault(nil)
			pass(time.Minute)
			require.NoError(t, f.Check())
		})
	}
}

// This relies on the reflector falling back to a list after any unknown error of a
// streamed one, which upstream does not document.
func TestAStreamedListThatNeverEndsIsFollowedByAPlainList(t *testing.T) {
	first := newAPIServer(1, true).items[0]
	// endless sends one object, and no bookmark until it closes the stream.
	endless := func(r *http.Request, closeAfter time.Duration) (*http.Response, error) {
		response := respond(http.StatusOK, onTheWire(watch.Event{Type: watch.Added, Object: &first}))
		rest, writer := io.Pipe()
		ctx, cancel := context.WithTimeout(r.Context(), closeAfter)
		context.AfterFunc(ctx, func() { cancel(); writer.Close() })
		response.Body = io.NopCloser(io.MultiReader(response.Body, rest))
		return response, nil
	}
	for name, answer := range map[string]func(*http.Request) (*http.Response, error){
		"the server ends it at its timeout": func(r *http.Request) (*http.Response, error) {
			return endless(r, time.Duration(number(r.URL.Query(), "timeoutSeconds"))*time.Second)
		},
		"a proxy ends it sooner": func(r *http.Request) (*http.Response, error) { return endless(r, 15*time.Second) },
		"nothing ends it":        func(r *http.Request) (*http.Response, error) { return endless(r, 24*time.Hour) },
		"a proxy holds back its headers": func(r *http.Request) (*http.Response, error) {
			<-r.Context().Done()
			return nil, r.Context().Err()
		},
	} {
		run(t, name, func(t *testing.T) {
			server := newAPIServer(2, true)
			server.setFault(func(r *http.Request) (*http.Response, error) {
				if isStream(r.URL.Query()) {
					return answer(r)
				}
				return nil, nil
			})
			f, inf := server.inform(t, informer.Options{})
			f.Start(testkit.Silent(t.Context()))
			pass(23 * time.Minute)
			require.NoError(t, f.Check())
			assert.Len(t, inf.GetStore().List(), 2)
			assert.Len(t, server.take(isStream), 2)

			server.expire()
			server.add()
			pass(12 * time.Minute)
			assert.Len(t, inf.GetStore().List(), 3)
			assert.Len(t, server.take(isStream), 1, "a relist tries one stream")
		})
	}
}

func TestAnEventOfAnotherTypeDoesNotReachTheCache(t *testing.T) {
	other, table := widget("shop", "other"), widget("shop", "table")
	other.SetKind("Gadget")
	table.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("Table"))
	for name, tt := range map[string]struct{ example, right, wrong runtime.Object }{
		"another Go type": {&corev1.ConfigMap{}, configMap("shop", "a"), &corev1.Secret{ObjectMeta: configMap("shop", "b").ObjectMeta}},
		"no metadata":     {&corev1.ConfigMap{}, configMap("shop", "a"), &metav1.Status{}},
		"another kind":    {widget("", ""), widget("shop", "a"), other},
		"a table":         {widget("", ""), widget("shop", "a"), table},
	} {
		run(t, name, func(t *testing.T) {
			w, f := watch.NewFake(), newFactory(t, informer.Options{})
			inf := testkit.Must(informer.ForListWatch(f, unstreamed{&cache.ListWatch{
				ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
					return &unstructured.UnstructuredList{}, nil
				},
				WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return w, nil },
			}}, tt.example))
			start(t, f)

			w.Add(tt.wrong)
			w.Add(tt.right)
			synctest.Wait()
			assert.Equal(t, []string{"shop/a"}, inf.GetStore().ListKeys())
		})
	}
}

// unstreamed is a ListerWatcher that says that it cannot stream a list.
type unstreamed struct{ *cache.ListWatch }

func (unstreamed) IsWatchListSemanticsUnSupported() bool { return true }

type unstreamedClient struct{ typedcorev1.ConfigMapInterface }

func (unstreamedClient) IsWatchListSemanticsUnSupported() bool { return true }

func TestAClientThatCannotStreamIsNotAskedTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, f := newAPIServer(1, true), newFactory(t, informer.Options{})
		testkit.Must(informer.For(f, func(namespace string) unstreamedClient {
			return unstreamedClient{server.clientset().CoreV1().ConfigMaps(namespace)}
		}))
		testkit.Must(informer.ForListWatch(f, unstreamed{server.listWatch()}, &corev1.ConfigMap{}))
		start(t, f)
		assert.Empty(t, server.take(isStream))
	})
}

package informer_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// impatientHandler stands for the handler that Queue.Track adds.
type impatientHandler struct {
	cache.ResourceEventHandlerFuncs
	replace func()
}

func (h *impatientHandler) SetWatchReplacer(replace func()) { h.replace = replace }

func replacerOf(inf cache.SharedInformer) func() {
	h := &impatientHandler{}
	testkit.Must(inf.AddEventHandler(h))
	return h.replace
}

// This relies on the reflector resuming after a watch that has lasted over a second
// or sent an event, which upstream does not document.
func TestASilentWatchIsReplacedOnRequestWithoutARelist(t *testing.T) {
	eachWayToList(t, func(t *testing.T, streams bool) {
		server := newAPIServer(1, streams)
		f, inf := server.inform(t, informer.Options{Resync: informer.Resync{Default: time.Hour}})
		generated := informers.NewSharedInformerFactory(server.clientset(), 0)
		require.NoError(t, informer.Plant(generated, inf))
		replace := replacerOf(struct{ cache.SharedInformer }{generated.Core().V1().ConfigMaps().Informer()})
		start(t, f)
		server.take(isAny)

		server.add() // the open watch will not send it
		replace()
		pass(15 * time.Second)
		require.Len(t, inf.GetStore().List(), 1, "a watch that has only just opened is left alone")
		replace()
		synctest.Wait()
		require.Len(t, inf.GetStore().List(), 2)

		server.add()
		steadily(59*time.Second, replace)
		require.Len(t, inf.GetStore().List(), 2, "at most once a minute")
		steadily(2*time.Second, replace)
		assert.Len(t, inf.GetStore().List(), 3)
		assert.Empty(t, server.take(isFullRead))
		require.NoError(t, f.Check())
	})
}

func TestASlowWatchGetsItsTimeHoweverOftenItIsCalledSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newAPIServer(1, false)
		f, inf := server.inform(t, informer.Options{})
		replace := replacerOf(inf)
		start(t, f)
		server.take(isAny)
		server.setFault(func(r *http.Request) (*http.Response, error) {
			select {
			case <-time.After(90 * time.Second):
			case <-r.Context().Done():
			}
			return nil, r.Context().Err()
		})

		server.add()
		steadily(3*time.Minute, replace)
		assert.Len(t, inf.GetStore().List(), 2)
		assert.Empty(t, server.take(isFullRead))
	})
}

func TestAWatchThatIsSendingEventsIsNotReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, f := newScripted(1), newFactory(t, informer.Options{})
		replace := replacerOf(testkit.Must(informer.For(f, client.in)))
		start(t, f)
		before := client.watches.Load()
		steadily(2*time.Minute, func() {
			replace()
			client.events <- watch.Event{Type: watch.Modified, Object: configMap("shop", "busy")}
		})
		assert.Equal(t, before, client.watches.Load())
	})
}

func TestAFakesWatchIsNotReplacedOnRequest(t *testing.T) {
	type wrapped struct{ typedcorev1.ConfigMapInterface }
	synctest.Test(t, func(t *testing.T) {
		client, f := fake.NewClientset(configMap("shop", "a")), newFactory(t, informer.Options{})
		plain := replacerOf(testkit.Must(informer.For(f, client.CoreV1().Secrets)))
		hidden := replacerOf(testkit.Must(informer.For(f, func(namespace string) wrapped { return wrapped{client.CoreV1().ConfigMaps(namespace)} })))
		start(t, f)
		client.ClearActions()
		steadily(time.Minute, func() { plain(); hidden() })
		assert.Empty(t, client.Actions())
	})
}

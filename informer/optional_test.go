package informer_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

var optionalConfigMaps = kindOptions{configMapKind: {Optional: true}}

func notServed(*http.Request) (*http.Response, error) { return refuse(errNotFound), nil }

func TestAnOptionalKindThatIsNoLongerServedKeepsItsObjects(t *testing.T) {
	eachWayToList(t, func(t *testing.T, streams bool) {
		server := newAPIServer(2, streams)
		f, inf := server.inform(t, informer.Options{Kinds: optionalConfigMaps})
		events := listen(inf)
		start(t, f)
		pass(time.Minute)
		events.take()

		server.setFault(notServed)
		server.endWatches()
		pass(5 * time.Second)
		steadily(5*time.Minute, func() { require.True(t, apierrors.IsNotFound(f.Check())) })
		assert.Empty(t, events.take())
		assert.Len(t, inf.GetStore().List(), 2)

		server.setFault(nil)
		pass(2 * time.Minute)
		require.NoError(t, f.Check())

		server.setFault(notServed)
		server.endWatches()
		pass(time.Minute)
		require.Error(t, f.Check())
		f.Release(inf)
		require.NoError(t, f.Check())
	})
}

func TestA404OnALaterPageIsNotAnAbsentKind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newAPIServer(3, false)
		server.setFault(func(r *http.Request) (*http.Response, error) {
			if r.URL.Query().Has("continue") {
				return notServed(r)
			}
			return nil, nil
		})
		f, inf := server.inform(t, informer.Options{Kinds: optionalConfigMaps, PageSize: 2})
		f.Start(testkit.Silent(t.Context()))

		assert.True(t, apierrors.IsNotFound(waitForSync(t, f)))
		assert.False(t, inf.HasSynced())
	})
}

// informer/optional.go relies on this, which upstream does not document: On an Expired
// error it lists again, and logs no error.
func TestAnOptionalKindComesAndGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, client := testkit.NewLog(0), newScripted(1)
		absent := error(errNotFound)
		client.refusal.Store(&absent)
		client.streams = true
		f := newFactory(t, informer.Options{Kinds: optionalConfigMaps})
		events := listen(testkit.Must(informer.For(f, client.in)))
		f.Start(log.In(t.Context()))
		require.NoError(t, waitForSync(t, f))
		pass(time.Hour)
		require.NoError(t, f.Check())
		assert.Empty(t, events.take())

		client.refusal.Store(nil)
		pass(7 * time.Second)
		assert.Equal(t, []string{"add app-000000"}, events.take())

		client.refusal.Store(&absent)
		client.events <- watch.Event{Type: watch.Deleted, Object: client.items[0].DeepCopy()}
		client.events <- watch.Event{}
		pass(7 * time.Second)
		assert.Equal(t, []string{"delete app-000000"}, events.take())
		require.NoError(t, f.Check())
		for _, entry := range log.Errors() {
			assert.Contains(t, entry.Message, "watchlist", "only client-go v0.34 logs this, and only with WatchList turned on")
		}

		forbidden := error(errForbidden)
		client.refusal.Store(&forbidden)
		pass(time.Minute)
		require.ErrorIs(t, f.Check(), errForbidden)
	})
}

package informer_test

import (
	"context"
	"errors"
	"net/http"
	goruntime "runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

var dbSecret = cache.NewObjectName("shop", "db")

func readPassword(t *testing.T, secrets *informer.OnDemand[*corev1.Secret]) string {
	t.Helper()
	secret, err := secrets.Get(t.Context(), dbSecret)
	if err != nil {
		t.Error(err) // It may be called on any goroutine.
		return ""
	}
	return passwordOf(secret)
}

func takes(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return ctx.Err()
	}
}

func TestOnDemandFetchesEachVersionThatIsReadOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newSecretServer(t)
		server.put(dbSecret, "one")
		secrets := server.start(informer.Options{Resync: informer.Resync{Default: time.Minute}})
		_, err := secrets.Get(t.Context(), cache.NewObjectName("shop", "missing"))
		require.True(t, apierrors.IsNotFound(err))
		require.EqualError(t, err, `secrets "missing" not found`)
		assert.Zero(t, server.gets.Load())

		assert.Equal(t, "one", readPassword(t, secrets))
		server.Expire("secrets")
		pass(5 * time.Minute)
		assert.Equal(t, "one", readPassword(t, secrets))
		assert.EqualValues(t, 1, server.gets.Load(), "through a relist")

		server.put(dbSecret, "two")
		pass(time.Second)
		server.Lag("secrets", time.Minute)
		server.put(dbSecret, "three")
		assert.Equal(t, "three", readPassword(t, secrets), "ahead of the metadata")
		pass(2 * time.Minute)
		assert.Equal(t, "three", readPassword(t, secrets))
		assert.EqualValues(t, 2, server.gets.Load(), "the metadata only caught up")
	})
}

func TestOnDemandReadersShareOnlyAFetchThatBeganAtTheirVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newSecretServer(t)
		server.put(dbSecret, "old")
		secrets := server.start(informer.Options{})
		server.setAfterGet(takes(10 * time.Second))

		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := secrets.Get(impatient, dbSecret)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		var readers sync.WaitGroup
		for range 3 {
			readers.Go(func() { assert.Equal(t, "old", readPassword(t, secrets)) })
		}
		pass(time.Second)
		assert.EqualValues(t, 1, server.gets.Load(), "the first reader's leaving did not end its fetch")

		server.setAfterGet(nil)
		server.put(dbSecret, "new")
		pass(time.Second)
		assert.Equal(t, "new", readPassword(t, secrets))
		readers.Wait()
		assert.Equal(t, "new", readPassword(t, secrets), "the slow answer did not replace the newer")
		assert.EqualValues(t, 2, server.gets.Load())
	})
}

func TestOnDemandGivesAnErrorAndNeverTheOldBody(t *testing.T) {
	refusal := apierrors.NewForbidden(corev1.Resource("secrets"), "db", errors.New("no get"))
	for name, tt := range map[string]struct {
		fault func(context.Context) error
		want  error
	}{
		"refused":    {func(context.Context) error { return refusal }, refusal},
		"unanswered": {takes(time.Hour), context.DeadlineExceeded},
	} {
		run(t, name, func(t *testing.T) {
			server := newSecretServer(t)
			server.put(dbSecret, "old")
			secrets := server.start(informer.Options{})
			readPassword(t, secrets)
			server.put(dbSecret, "new")
			pass(time.Second)

			server.setAfterGet(tt.fault)
			began := time.Now()
			secret, err := secrets.Get(t.Context(), dbSecret)
			require.ErrorIs(t, err, tt.want)
			require.ErrorContains(t, err, "get Secret v1 (on demand) shop/db")
			assert.Nil(t, secret)
			assert.LessOrEqual(t, time.Since(began), 30*time.Second)

			server.setAfterGet(nil)
			assert.Equal(t, "new", readPassword(t, secrets))
		})
	}
}

func TestOnDemandFreesABody(t *testing.T) {
	for name, outdate := range map[string]func(*secretServer, *informer.Factory){
		"that nobody has read for an hour": func(*secretServer, *informer.Factory) { pass(time.Hour) },
		"that has changed":                 func(s *secretServer, _ *informer.Factory) { s.put(dbSecret, "two") },
		"that was deleted":                 func(s *secretServer, _ *informer.Factory) { s.remove(dbSecret) },
		"at a shutdown":                    func(_ *secretServer, f *informer.Factory) { f.Shutdown() },
	} {
		run(t, name, func(t *testing.T) {
			server, f := newSecretServer(t), newFactory(t, informer.Options{})
			server.put(dbSecret, "one")
			secrets := server.request(f)
			start(t, f)
			body := weak.Make(testkit.Must(secrets.Get(t.Context(), dbSecret)))
			for range 3 {
				pass(59 * time.Minute)
				readPassword(t, secrets)
			}
			goruntime.GC()
			require.NotNil(t, body.Value(), "each read keeps it for another hour")

			outdate(server, f)
			pass(time.Second)
			goruntime.GC()
			assert.Nil(t, body.Value())
			goruntime.KeepAlive(secrets)
		})
	}
}

func TestOnDemandTransformsBodiesAndStripsOnlyTheMetadata(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newSecretServer(t)
		stored := server.put(dbSecret, "one", func(s *corev1.Secret) {
			s.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: `{"data":{"password":"b25l"}}`, "team": "shop"}
			s.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubectl", Operation: metav1.ManagedFieldsOperationUpdate}}
		})
		require.NotEmpty(t, stored.ManagedFields)
		dropData := func(obj any) (any, error) {
			obj.(*corev1.Secret).Data = nil // It panics on metadata.
			return obj, nil
		}
		secrets := server.start(informer.Options{Transform: mark("all"), Kinds: kindOptions{secretKind: {Transform: dropData}}})

		body := testkit.Must(secrets.Get(t.Context(), dbSecret))
		assert.Nil(t, body.Data)
		assert.Equal(t, []string{"all"}, body.Finalizers)
		assert.Equal(t, stored.Annotations, body.Annotations)
		assert.Equal(t, stored.ManagedFields, body.ManagedFields)

		metadata := secrets.Informer().GetStore().List()[0].(*metav1.PartialObjectMetadata)
		assert.Equal(t, "Secret", metadata.Kind)
		assert.Equal(t, map[string]string{"team": "shop"}, metadata.Annotations)
		assert.Empty(t, metadata.ManagedFields)
		assert.Empty(t, metadata.Finalizers)
	})
}

func TestOnDemandSaysNotFoundOnlyOfAnObjectThatItLacks(t *testing.T) {
	gone := apierrors.NewNotFound(corev1.Resource("others"), "x")
	for want, prepare := range map[string]func(*secretServer) informer.Options{
		"not synced: cannot list": func(s *secretServer) informer.Options {
			newOutage(&s.kube.Fake, "secrets", gone, "list")
			return informer.Options{}
		},
		"could not find the requested resource": func(s *secretServer) informer.Options {
			s.setAfterGet(func(context.Context) error {
				return apierrors.NewGenericServerResponse(http.StatusNotFound, "get", corev1.Resource("secrets"), "db", "404 page not found", 0, true)
			})
			return informer.Options{}
		},
		`secrets "" not found`: func(s *secretServer) informer.Options {
			s.setAfterGet(func(context.Context) error { return apierrors.NewNotFound(corev1.Resource("secrets"), "") })
			return informer.Options{}
		},
		"cannot transform it": func(*secretServer) informer.Options {
			return informer.Options{Transform: func(any) (any, error) { return nil, gone }}
		},
		"a transform has made a string of it": func(*secretServer) informer.Options {
			return informer.Options{Transform: func(any) (any, error) { return "slim", nil }}
		},
	} {
		run(t, want, func(t *testing.T) {
			server := newSecretServer(t)
			server.put(dbSecret, "one")
			f := newFactory(t, prepare(server))
			secrets := server.request(f)
			_, err := secrets.Get(t.Context(), dbSecret)
			require.ErrorContains(t, err, "not synced")

			f.Start(testkit.Silent(t.Context()))
			pass(time.Second)
			_, err = secrets.Get(t.Context(), dbSecret)
			require.ErrorContains(t, err, want)
			assert.False(t, apierrors.IsNotFound(err))
		})
	}
}

func TestOnDemandNeverServesAnObjectOutsideItsLabelSelector(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, ours := newSecretServer(t), labels.Set{"app": "shop"}
		server.put(dbSecret, "ours", func(s *corev1.Secret) { s.Labels = ours })
		secrets := server.start(informer.Options{Kinds: kindOptions{secretKind: {Labels: ours.AsSelector()}}})
		server.Lag("secrets", time.Minute)
		server.remove(dbSecret)
		server.put(dbSecret, "somebody else's")

		_, err := secrets.Get(t.Context(), dbSecret)
		assert.True(t, apierrors.IsNotFound(err), err)
	})
}

func TestOnDemandIsSharedAndServesSyncsThatOutlastIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, f := newSecretServer(t), newFactory(t, informer.Options{})
		server.put(dbSecret, "one")
		first, second := server.request(f), server.request(f)
		start(t, f)
		server.setAfterGet(takes(10 * time.Second))
		var readers sync.WaitGroup
		readers.Go(func() { assert.Equal(t, "one", readPassword(t, first)) })
		readers.Go(func() { assert.Equal(t, "one", readPassword(t, second)) })
		pass(time.Second)
		assert.EqualValues(t, 1, server.gets.Load())

		began := time.Now()
		f.Shutdown()
		assert.Zero(t, time.Since(began), "it ends the fetch")
		readers.Wait()
		server.put(dbSecret, "two")
		assert.Equal(t, "two", readPassword(t, first))
	})
}

func TestOnDemandKeepsNoBodyOfAPlainFake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &secretServer{t: t, kube: fake.NewSimpleClientset()}
		server.put(dbSecret, "one")
		secrets := server.start(informer.Options{})
		assert.Equal(t, "one", readPassword(t, secrets))
		server.put(dbSecret, "two")
		assert.Equal(t, "two", readPassword(t, secrets), "no version would tell of the change")
	})
}

func TestOnDemandRefusesWhatCannotWork(t *testing.T) {
	kube, f := fake.NewSimpleClientset(), newFactory(t, informer.Options{})
	get := func(context.Context, cache.ObjectName) (*corev1.Secret, error) { return nil, nil }

	_, err := informer.ForOnDemand(f, kube.CoreV1().Secrets, nil)
	require.ErrorContains(t, err, "the client is nil")
	_, err = informer.ForOnDemandListWatch(f, &cache.ListWatch{}, &metav1.PartialObjectMetadata{}, get)
	require.ErrorContains(t, err, "set the example's apiVersion and kind")
	_, err = informer.ForOnDemandListWatch[*corev1.Secret](f, &cache.ListWatch{}, &metav1.PartialObjectMetadata{}, nil)
	require.ErrorContains(t, err, "gets a body is nil")
}

// A goroutine that is left waiting fails the bubble.
func TestAFilteredMetadataWatchLeavesNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events, f := watch.NewRaceFreeFake(), newFactory(t, informer.Options{})
		example := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
		testkit.Must(informer.ForListWatch(f, unstreamed{&cache.ListWatch{
			ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
				return &metav1.PartialObjectMetadataList{}, nil
			},
			WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
				return watch.Filter(events, func(event watch.Event) (watch.Event, bool) { return event, true }), nil
			},
		}}, example))
		events.Error(&errExpired.ErrStatus)
		for range 5 {
			events.Add(example)
		}
		start(t, f)
		synctest.Wait()
		assert.True(t, events.IsStopped())
	})
}

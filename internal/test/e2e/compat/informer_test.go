package compat_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/consistencydetector"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// These tests call parts of client-go that are newer than the root module's.

// oneConfigMap serves one object, listed or streamed, and keeps the requests.
type oneConfigMap struct{ lists, streams []metav1.ListOptions }

func (s *oneConfigMap) listWatch() *cache.ListWatch {
	item := corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "web", ResourceVersion: "5"}}
	end := metav1.ObjectMeta{ResourceVersion: "5", Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}
	return &cache.ListWatch{
		ListWithContextFunc: func(_ context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			s.lists = append(s.lists, opts)
			return &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: "5"}, Items: []corev1.ConfigMap{item}}, nil
		},
		WatchFuncWithContext: func(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			events := make(chan watch.Event, 2)
			if opts.SendInitialEvents != nil {
				s.streams = append(s.streams, opts)
				events <- watch.Event{Type: watch.Added, Object: item.DeepCopy()}
				events <- watch.Event{Type: watch.Bookmark, Object: &corev1.ConfigMap{ObjectMeta: end}}
			}
			return watch.NewProxyWatcher(events), nil
		},
	}
}

func startInformer(t *testing.T, lw cache.ListerWatcher, opts informer.Options) cache.SharedIndexInformer {
	f := testkit.Must(informer.NewFactory(scheme.Scheme, opts))
	t.Cleanup(f.Shutdown)
	inf := testkit.Must(informer.ForListWatch(f, lw, &corev1.ConfigMap{}))
	f.Start(t.Context())
	require.NoError(t, f.WaitForSync(t.Context()))
	return inf
}

// informer/endpoint.go relies on this, which upstream does not document: A client opts out
// of streaming with IsWatchListSemanticsUnSupported.
func TestAListWatchThatClientGoMarksAsUnableToStreamIsListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var plain, marked oneConfigMap
		startInformer(t, plain.listWatch(), informer.Options{})
		startInformer(t, cache.ToListWatcherWithWatchListSemantics(marked.listWatch(), fake.NewClientset()), informer.Options{})

		assert.Len(t, plain.streams, 1)
		assert.Empty(t, marked.streams)
	})
}

// informer/list.go relies on this, which upstream does not document: The consistency
// detector's list has a ResourceVersionMatch.
func TestTheConsistencyDetectorGetsTheVersionThatItNames(t *testing.T) {
	defer consistencydetector.SetDataConsistencyDetectionForWatchListEnabledForTest(true)()
	synctest.Test(t, func(t *testing.T) {
		var server oneConfigMap
		startInformer(t, server.listWatch(), informer.Options{PageSize: 1})

		assert.Equal(t, []metav1.ListOptions{{ResourceVersion: "5", ResourceVersionMatch: metav1.ResourceVersionMatchExact}}, server.lists)
	})
}

// informer/handlers.go relies on this, which upstream does not document:
// cache.ShutDownEventHandler waits on a registration's ShutdownChan.
func TestShutDownEventHandlerWaitsForAReplay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inf := startInformer(t, new(oneConfigMap).listWatch(), informer.Options{Resync: informer.Resync{Default: time.Minute}})
		replaying := make(chan struct{})
		registration := testkit.Must(inf.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) {
			close(replaying)
			time.Sleep(time.Hour)
		}}))
		<-replaying

		began := time.Now()
		require.NoError(t, cache.ShutDownEventHandler(inf, registration))
		assert.Equal(t, time.Hour, time.Since(began))
	})
}

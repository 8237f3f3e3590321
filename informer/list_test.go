package informer_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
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
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// counting returns a transform that adds each call to n.
func counting(n *atomic.Int32) cache.TransformFunc {
	return func(obj any) (any, error) {
		n.Add(1)
		return obj, nil
	}
}

// informer/list.go relies on this, which upstream does not document: The pager follows a
// continue token whatever limit it set, and takes a generic list.
func TestEachPageIsTransformedBeforeTheNextIsRead(t *testing.T) {
	for name, request := range map[string]func(*informer.Factory, *apiServer) (cache.SharedIndexInformer, error){
		"typed": func(f *informer.Factory, s *apiServer) (cache.SharedIndexInformer, error) {
			return informer.For(f, s.clientset().CoreV1().ConfigMaps)
		},
		"dynamic": func(f *informer.Factory, s *apiServer) (cache.SharedIndexInformer, error) {
			client := testkit.Must(dynamic.NewForConfigAndClient(&rest.Config{Host: "http://127.0.0.1"}, &http.Client{Transport: s}))
			return informer.ForDynamic(f, client, widgetMapping)
		},
		"ListWatch": func(f *informer.Factory, s *apiServer) (cache.SharedIndexInformer, error) {
			return informer.ForListWatch(f, s.listWatch(), &corev1.ConfigMap{})
		},
	} {
		run(t, name, func(t *testing.T) {
			var transformed atomic.Int32
			var pages []string
			server := newAPIServer(5, false)
			server.setFault(func(r *http.Request) (*http.Response, error) {
				if query := r.URL.Query(); isList(query) {
					pages = append(pages, fmt.Sprintf("limit %s%s after %d", query.Get("limit"), query.Get("resourceVersion"), transformed.Load()))
				}
				return nil, nil
			})
			f := newFactory(t, informer.Options{PageSize: 2, Transform: counting(&transformed)})
			inf := testkit.Must(request(f, server))
			start(t, f)
			server.expire()
			pass(time.Minute)

			assert.Equal(t, []string{
				"limit 2 after 0", "limit 2 after 2", "limit 2 after 4",
				"limit 2 after 5", "limit 2 after 7", "limit 2 after 9",
			}, pages)
			assert.EqualValues(t, 10, transformed.Load())
			assert.Len(t, inf.GetStore().List(), 5)
			assert.Equal(t, "5", inf.LastSyncResourceVersion())
		})
	}
}

func TestWithoutPageSizeAListIsClientGos(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newAPIServer(5, false)
		f, _ := server.inform(t, informer.Options{})
		start(t, f)
		lists := server.take(isList)
		require.Len(t, lists, 1)
		assert.Equal(t, "limit=500&resourceVersion=0", lists[0].Encode())
	})
}

// informer/list.go relies on this, which upstream does not document: After an expired
// token the reflector asks for the list again from its start.
func TestAListWhoseTokenExpiresIsReadWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newAPIServer(5, false)
		server.setFault(func(r *http.Request) (*http.Response, error) {
			if r.URL.Query().Has("continue") {
				return refuse(errExpired), nil
			}
			return nil, nil
		})
		f, inf := server.inform(t, informer.Options{PageSize: 2, Transform: mark("once")})
		start(t, f)
		server.expire()
		pass(time.Minute)

		var limits []int
		for _, query := range server.take(isList) {
			limits = append(limits, number(query, "limit"))
		}
		assert.Equal(t, []int{2, 2, 0, 2, 2, 0}, limits, "the next list is paged again")
		require.Len(t, inf.GetStore().List(), 5)
		assert.Equal(t, []string{"once"}, inf.GetStore().List()[0].(*corev1.ConfigMap).Finalizers)
		require.NoError(t, f.Check())
	})
}

func TestCheckFailsWhileARelistGetsNoAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newAPIServer(1, false)
		f, _ := server.inform(t, informer.Options{})
		start(t, f)
		pass(time.Minute)

		server.setFault(func(r *http.Request) (*http.Response, error) {
			if isList(r.URL.Query()) {
				select {
				case <-time.After(time.Hour):
				case <-r.Context().Done():
				}
			}
			return nil, nil
		})
		server.expire()
		steadily(time.Minute, func() { require.NoError(t, f.Check(), "a large list may take this long") })
		pass(2 * time.Minute)
		steadily(time.Minute, func() { require.ErrorContains(t, f.Check(), "cannot list: no answer for") })

		pass(time.Hour)
		require.NoError(t, f.Check())
	})
}

// informer/list.go relies on this, which upstream does not document: A reflector that
// stops abandons its list goroutine.
func TestNoTransformRunsAfterShutdown(t *testing.T) {
	run(t, "in the middle of a page", func(t *testing.T) {
		var ended atomic.Int32
		f, _ := newAPIServer(5, false).inform(t, informer.Options{PageSize: 5, Transform: func(obj any) (any, error) {
			time.Sleep(time.Minute)
			return counting(&ended)(obj)
		}})
		f.Start(testkit.Silent(t.Context()))
		pass(time.Second)
		f.Shutdown()
		assert.EqualValues(t, 1, ended.Load(), "Shutdown waits for the one that runs")
		pass(time.Hour)
		assert.EqualValues(t, 1, ended.Load())
	})
	run(t, "before a page arrives", func(t *testing.T) {
		var calls atomic.Int32
		server, f := newAPIServer(5, false), newFactory(t, informer.Options{PageSize: 5, Transform: counting(&calls)})
		lw := server.listWatch()
		lw.ListWithContextFunc = func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			time.Sleep(time.Minute)
			return server.listWatch().ListWithContext(context.WithoutCancel(ctx), opts)
		}
		testkit.Must(informer.ForListWatch(f, lw, &corev1.ConfigMap{}))
		f.Start(testkit.Silent(t.Context()))
		pass(time.Second)
		f.Shutdown()
		pass(time.Hour)
		assert.Zero(t, calls.Load())
	})
}

func TestAPagedTransformMayFailOrChangeTheType(t *testing.T) {
	type slim struct{ metav1.ObjectMeta }
	synctest.Test(t, func(t *testing.T) {
		var mended atomic.Bool
		broken := errors.New("broken")
		f, inf := newAPIServer(3, false).inform(t, informer.Options{PageSize: 2, Transform: func(obj any) (any, error) {
			if !mended.Load() {
				return nil, broken
			}
			return &slim{obj.(*corev1.ConfigMap).ObjectMeta}, nil
		}})
		f.Start(testkit.Silent(t.Context()))
		require.ErrorIs(t, waitForSync(t, f), broken)

		mended.Store(true)
		pass(time.Minute)
		require.NoError(t, f.Check())
		require.Len(t, inf.GetStore().List(), 3)
		assert.IsType(t, &slim{}, inf.GetStore().List()[0])
	})
}

// informer/untransformed.go relies on this, which upstream does not document: A transform
// may read the store, and return the cached object.
func TestARelistKeepsWhatDidNotChange(t *testing.T) {
	for _, pageSize := range []int64{0, 2} {
		eachWayToList(t, func(t *testing.T, streams bool) {
			server := newAPIServer(3, streams)
			f, inf := server.inform(t, informer.Options{PageSize: pageSize, Transform: mark("once")})
			events := listen(inf)
			start(t, f)
			pass(time.Minute)
			events.take()

			// As after a CRD has gained a default, the version stays.
			server.items[1].Data = map[string]string{"default": "new"}
			server.add()
			server.expire()
			pass(time.Minute)

			// A resync, to the eventLog, is an update with the same pointer twice.
			assert.ElementsMatch(t, []string{"resync app-000000", "update app-000001", "resync app-000002", "add app-000003"}, events.take())
			changed, _, _ := inf.GetStore().GetByKey("shop/app-000001")
			assert.Equal(t, "new", changed.(*corev1.ConfigMap).Data["default"])
		})
	}
}

// One worker that prints a cached Quantity has no race on client-go's informer.
func TestARelistDoesNotRaceWithAWorkerThatPrintsAQuantity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pod := podWithSizeLimit("a")
		pod.Spec.Volumes[0].EmptyDir.SizeLimit.Set(1 << 20) // drops its text
		client, w, f := fake.NewClientset(pod), watch.NewFake(), newFactory(t, informer.Options{})
		client.PrependWatchReactor("pods", watchOnce(w))
		inf := testkit.Must(informer.For(f, client.CoreV1().Pods))
		start(t, f)
		cached := inf.GetStore().List()[0].(*corev1.Pod)

		go func() { _ = cached.Spec.Volumes[0].EmptyDir.SizeLimit.String() }()
		w.Error(&errExpired.ErrStatus)
		pass(time.Minute)

		assert.Len(t, client.Actions(), 4, "two lists and two watches")
		assert.Same(t, cached, inf.GetStore().List()[0])
	})
}

func TestATableIsNotTakenForAnEmptyList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, f := &unstructured.UnstructuredList{}, newFactory(t, informer.Options{})
		table.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("Table"))
		testkit.Must(informer.ForListWatch(f, unstreamed{&cache.ListWatch{
			ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) { return table, nil },
		}}, widget("", "")))
		f.Start(testkit.Silent(t.Context()))
		require.ErrorContains(t, waitForSync(t, f), "sent a Table")
	})
}

package crsync_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const lag = 20 * time.Second

func podMetadata(name string) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: named(name)}
}

func unstructuredPod() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Pod"}}
}

func mergePatch(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }

func TestALaggingWatchCausesNoDuplicateChild(t *testing.T) {
	podList := metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}
	for name, form := range map[string]struct {
		watched   client.Object
		list      client.ObjectList
		configure func(*ctrlcache.Options)
	}{
		"typed":        {watched: &corev1.Pod{}, list: &corev1.PodList{}},
		"metadata":     {watched: podMetadata(""), list: &metav1.PartialObjectMetadataList{TypeMeta: podList}},
		"unstructured": {watched: unstructuredPod(), list: &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "PodList"}}},
		"in several namespaces": {&corev1.Pod{}, &corev1.PodList{}, func(o *ctrlcache.Options) {
			o.DefaultNamespaces = map[string]ctrlcache.Config{"shop": {}, "other": {}, ctrlcache.AllNamespaces: {}}
		}},
		"from the user's NewInformer": {&corev1.Pod{}, &corev1.PodList{}, func(o *ctrlcache.Options) { o.NewInformer = cache.NewSharedIndexInformer }},
	} {
		t.Run(name, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				if form.configure != nil {
					form.configure(&o.managerOptions.Cache)
				}
				o.watches = func(b *builder.Builder) *builder.Builder {
					return b.For(&appsv1.Deployment{}).Watches(form.watched, toApp)
				}
				o.server.Lag("pods", 55*time.Millisecond)
				o.put(unsettled("web"))
				o.start(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
					pods := form.list.DeepCopyObject().(client.ObjectList)
					err := o.manager.GetCache().List(ctx, pods, client.InNamespace("shop"))
					for i := meta.LenList(pods); i < 5 && err == nil; i++ {
						pod := podOf("web", "")
						pod.GenerateName = "web-"
						time.Sleep(10 * time.Millisecond)
						err = o.client.Create(ctx, pod)
					}
					return reconcile.Result{}, err
				})
				pass(time.Minute)

				var pods corev1.PodList
				require.NoError(t, o.direct().List(t.Context(), &pods))
				assert.Equal(t, o.adapted, len(pods.Items) == 5, "%d Pods", len(pods.Items))
				assert.Less(t, o.runsOf("web")[1], time.Second)
			})
		})
	}
}

// A Pod "old" exists, and the cache has only the Pods of "web" in "shop" that are
// not named "excluded". One reconcile writes, and asks to run again at once.
//
// crsync/scope.go relies on this, which upstream does not document: The cache passes the
// reflector's context on to each request.
func TestAKeyWaitsOnlyForAWriteThatACacheWillShow(t *testing.T) {
	type write = func(context.Context, client.Client) error
	create := func(pod *corev1.Pod, opts ...client.CreateOption) write {
		return func(ctx context.Context, c client.Client) error { return c.Create(ctx, pod.DeepCopy(), opts...) }
	}
	patch := func(name, text string, opts ...client.PatchOption) write {
		return func(ctx context.Context, c client.Client) error {
			return c.Patch(ctx, podOf("", name), mergePatch(text), opts...)
		}
	}
	remove := func(name string, opts ...client.DeleteOption) write {
		return func(ctx context.Context, c client.Client) error {
			return client.IgnoreNotFound(c.Delete(ctx, podOf("", name), opts...))
		}
	}
	removeAll := func(app string, opts ...client.DeleteAllOfOption) write {
		return func(ctx context.Context, c client.Client) error {
			return c.DeleteAllOf(ctx, &corev1.Pod{}, append(opts, client.InNamespace("shop"), client.MatchingLabels{"app": app})...)
		}
	}
	const annotate, relabel = `{"metadata":{"annotations":{"a":"b"}}}`, `{"metadata":{"labels":{"app":"other"}}}`
	elsewhere := podOf("web", "new")
	elsewhere.Namespace = "other"

	tests := []struct {
		name   string
		writes []write
		wait   time.Duration
	}{
		{"a creation", []write{create(podOf("web", "new"))}, lag},
		{"a patch", []write{patch("old", annotate)}, lag},
		{"a patch of metadata alone", []write{func(ctx context.Context, c client.Client) error {
			return c.Patch(ctx, podMetadata("old"), mergePatch(annotate))
		}}, lag},
		{"a status", []write{func(ctx context.Context, c client.Client) error {
			return c.Status().Patch(ctx, podOf("", "old"), mergePatch(`{"status":{"phase":"Failed"}}`))
		}}, lag},
		{"a deletion by name", []write{remove("old")}, lag},
		{"a deletion that a finalizer holds up", []write{remove("guarded")}, lag},
		{"a deletion and the end of its finalizer", []write{remove("guarded"), patch("guarded", `{"metadata":{"finalizers":null}}`)}, lag},
		{"DeleteAllOf", []write{removeAll("web")}, lag},
		{"a creation and its deletion", []write{create(podOf("web", "new")), remove("new")}, lag},
		{"a deletion and a new object of that name", []write{remove("old"), create(podOf("web", "old"))}, lag},
		{"an object that enters the selector", []write{patch("foreign", `{"metadata":{"labels":{"app":"web"}}}`)}, lag},
		{"an object that leaves the selector", []write{patch("old", relabel)}, lag},
		{"one that leaves and is written again", []write{patch("old", relabel), patch("old", annotate), remove("old")}, lag},
		{"one that is created and leaves", []write{create(podOf("web", "new")), patch("new", relabel)}, lag},

		{"a write that changes nothing", []write{patch("old", `{}`)}, 0},
		{"a refused write", []write{func(ctx context.Context, c client.Client) error {
			return client.IgnoreAlreadyExists(c.Create(ctx, podOf("web", "old")))
		}}, 0},
		{"a creation outside the label selector", []write{create(podOf("other", "new"))}, 0},
		{"a creation outside the field selector", []write{create(podOf("web", "excluded"))}, 0},
		{"a creation in another namespace", []write{create(elsewhere)}, 0},
		{"a patch outside the selector", []write{patch("foreign", annotate)}, 0},
		{"a deletion outside the selector", []write{remove("foreign")}, 0},
		{"DeleteAllOf outside the selector", []write{removeAll("other")}, 0},
		{"a deletion of nothing", []write{remove("absent"), removeAll("absent")}, 0},
		{"dry runs", []write{
			create(podOf("web", "new"), client.DryRunAll), patch("old", annotate, client.DryRunAll),
			remove("old", client.DryRunAll), removeAll("web", client.DryRunAll),
		}, 0},
		{"a write without the reconcile's context", []write{func(_ context.Context, c client.Client) error {
			return c.Create(context.Background(), podOf("web", "new"))
		}}, 0},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				guarded := podOf("web", "guarded")
				guarded.Finalizers = []string{"example.com/cleanup"}
				o.put(unsettled("web"), podOf("web", "old"), guarded, podOf("other", "foreign"))
				o.managerOptions.Cache.ByObject = map[client.Object]ctrlcache.ByObject{&corev1.Pod{}: {
					Namespaces: map[string]ctrlcache.Config{"shop": {}},
					Label:      labels.SelectorFromSet(labels.Set{"app": "web"}),
					Field:      fields.OneTermNotEqualSelector("metadata.name", "excluded"),
				}}
				o.server.Lag("pods", lag)

				wait := o.waitAfter(func(ctx context.Context) {
					for _, write := range tt.writes {
						assert.NoError(t, write(ctx, o.client))
					}
				})

				assert.InDelta(t, either(o, 0, tt.wait.Seconds()), wait.Seconds(), 0.1)
			})
		})
	}
}

// waitAfter starts the operator. It runs write in the first reconcile of "web",
// which asks to run again at once, and returns how long that took to happen.
func (o *operator) waitAfter(write func(context.Context)) time.Duration {
	var ended atomic.Int64
	o.start(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		if len(o.runsOf("web")) > 1 {
			return reconcile.Result{}, nil
		}
		write(ctx)
		ended.Store(int64(time.Since(o.started)))
		return reconcile.Result{RequeueAfter: time.Millisecond}, nil
	})
	pass(3 * time.Minute)
	runs := o.runsOf("web")
	require.Greater(o.t, len(runs), 1)
	return runs[1] - time.Duration(ended.Load())
}

func TestWritesWithinAWatchGapHoldTheKeyUntilTheRelist(t *testing.T) {
	for _, order := range []string{"create then delete", "delete then create"} {
		t.Run(order, func(t *testing.T) {
			sideBySide(t, func(t *testing.T, o *operator) {
				o.put(unsettled("web"), podOf("web", "old"))
				o.server.Lag("pods", time.Hour)
				wait := o.waitAfter(func(ctx context.Context) {
					if order == "create then delete" {
						assert.NoError(t, o.client.Create(ctx, podOf("web", "new")))
						assert.NoError(t, o.client.Delete(ctx, podOf("web", "new")))
					} else {
						assert.NoError(t, o.client.Delete(ctx, podOf("web", "old")))
						assert.NoError(t, o.client.Create(ctx, podOf("web", "old")))
					}
					time.AfterFunc(lag, func() { o.server.Expire("pods") })
				})

				assert.InDelta(t, either(o, 0, lag.Seconds()+2.5), wait.Seconds(), 2.5)
			})
		})
	}
}

func TestAMetadataPatchOutsideAFieldSelectorHoldsNothing(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.put(unsettled("web"))
		o.managerOptions.Cache.ByObject = map[client.Object]ctrlcache.ByObject{&corev1.Pod{}: {Field: fields.OneTermEqualSelector("spec.nodeName", "near")}}
		o.server.Lag("pods", lag)
		wait := o.waitAfter(func(ctx context.Context) {
			o.put(podOf("", "far"))
			assert.NoError(t, o.client.Patch(ctx, podMetadata("far"), mergePatch(`{"metadata":{"annotations":{"a":"b"}}}`)))
		})

		assert.Less(t, wait, time.Second)
	})
}

func TestADryRunClientHoldsNothing(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.put(unsettled("web"), podOf("web", "old"))
		o.managerOptions.Client.DryRun = ptr.To(true)
		o.server.Lag("pods", lag)
		wait := o.waitAfter(func(ctx context.Context) {
			assert.NoError(t, o.client.Status().Patch(ctx, podOf("", "old"), mergePatch(`{"status":{"phase":"Failed"}}`)))
			assert.NoError(t, o.client.Delete(ctx, podOf("", "old")))
		})

		assert.Less(t, wait, time.Second)
	})
}

func TestTheRetryAfterAPanicWaitsForItsWrites(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.put(unsettled("web"))
		o.server.Lag("pods", lag)
		o.waitAfter(func(ctx context.Context) {
			defer panic("bug")
			assert.NoError(t, o.client.Create(ctx, podOf("web", "new")))
		})

		assert.InDelta(t, either(o, 0, lag.Seconds()), o.runsOf("web")[1].Seconds(), 0.5)
	})
}

func TestALostReplyHoldsTheKeyForFiveSeconds(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.put(unsettled("web"))
		o.server.LoseReply("create", "pods")
		wait := o.waitAfter(func(ctx context.Context) {
			assert.True(t, apierrors.IsTimeout(o.client.Create(ctx, podOf("", "new"))))
		})

		assert.InDelta(t, either(o, 0, 5), wait.Seconds(), 0.1)
	})
}

func TestAWriteStartsNoInformerAndOneThatStartsLaterShowsIt(t *testing.T) {
	sideBySide(t, func(t *testing.T, o *operator) {
		o.watches = func(b *builder.Builder) *builder.Builder { return b.For(&appsv1.Deployment{}) }
		o.put(unsettled("web"))
		wait := o.waitAfter(func(ctx context.Context) { assert.NoError(t, o.client.Create(ctx, podOf("web", "new"))) })
		assert.Less(t, wait, time.Second)
		require.Empty(t, o.server.lists("pods"))

		require.NoError(t, o.client.List(t.Context(), &corev1.PodList{}))
		require.NoError(t, o.client.List(t.Context(), &corev1.ConfigMapList{}))
		assert.Equal(t, []string{either(o, "limit=500&resourceVersion=0", "limit=500")}, o.server.lists("pods"), "version 0 may be stale")
		assert.Equal(t, []string{"limit=500&resourceVersion=0"}, o.server.lists("configmaps"))
	})
}

func TestAnInformerThatMayNotListHoldsNothing(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.watches = func(b *builder.Builder) *builder.Builder { return b.For(&appsv1.Deployment{}) }
		o.put(unsettled("web"))
		o.server.forbid("pods")
		wait := o.waitAfter(func(ctx context.Context) {
			must(o.manager.GetCache().GetInformer(ctx, &corev1.Pod{}, ctrlcache.BlockUntilSynced(false)))
			time.Sleep(time.Second)
			assert.NoError(t, o.client.Create(ctx, podOf("web", "new")))
		})

		assert.Less(t, wait, time.Second)
	})
}

func TestARemovedInformerHoldsNothingAndItsSuccessorIsTracked(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.watches = func(b *builder.Builder) *builder.Builder { return b.For(&appsv1.Deployment{}) }
		o.put(unsettled("web"))
		o.server.Lag("pods", lag)
		o.start(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			run := len(o.runsOf("web"))
			if run > 2 {
				return reconcile.Result{}, nil
			}
			assert.NoError(t, o.client.List(ctx, &corev1.PodList{}))
			assert.NoError(t, o.client.Create(ctx, podOf("web", fmt.Sprint("pod-", run))))
			if run == 1 {
				assert.NoError(t, o.manager.GetCache().RemoveInformer(ctx, &corev1.Pod{}))
			}
			return reconcile.Result{RequeueAfter: time.Millisecond}, nil
		})
		pass(time.Minute)

		runs := o.runsOf("web")
		require.Len(t, runs, 3)
		assert.Less(t, runs[1], 2*time.Second)
		assert.InDelta(t, lag.Seconds(), (runs[2] - runs[1]).Seconds(), 0.5)
		assert.NoError(t, o.caches.Check())
	})
}

func TestAGoroutineThatKeepsTheContextHoldsNothing(t *testing.T) {
	withOperator(t, true, func(t *testing.T, o *operator) {
		o.put(unsettled("web"))
		o.server.Lag("pods", lag)
		wait := o.waitAfter(func(ctx context.Context) {
			time.AfterFunc(time.Microsecond, func() { assert.NoError(t, o.client.Create(ctx, podOf("web", "new"))) })
		})

		assert.Less(t, wait, time.Second)
	})
}

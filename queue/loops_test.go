package queue_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

// watched is a controller for the Deployment shop/web, which owns a ReplicaSet, a Secret
// and a Lease of that name. Every watch lags, and every write is tracked.
type watched struct {
	*fake.Clientset
	ctx    context.Context
	queue  *queue.Queue[string]
	log    testkit.Log
	writes map[string]*queue.Writes[string]
	stores map[string]cache.Store
}

func startWatched(t *testing.T, client *fake.Clientset, lag time.Duration, sync func(*watched)) *watched {
	w := &watched{Clientset: client, ctx: t.Context(), log: testkit.NewLog(0), writes: map[string]*queue.Writes[string]{}, stores: map[string]cache.Store{}}
	// No resync falls on the 61st empty write, half a minute in, whose cause is logged.
	server, factory := fakeserver.Serve(t, w.Clientset), informers.NewSharedInformerFactory(w.Clientset, 40*time.Second)
	t.Cleanup(factory.Shutdown)
	w.queue = newQueue(t, queue.Config{Logger: w.log.Logger})
	e := newEnqueuer(t, w.queue, queue.Options{})

	name := metav1.ObjectMeta{Name: "web"}
	testkit.Must(w.AppsV1().Deployments("shop").Create(w.ctx, &appsv1.Deployment{ObjectMeta: name}, metav1.CreateOptions{}))
	testkit.Must(w.AppsV1().ReplicaSets("shop").Create(w.ctx, &appsv1.ReplicaSet{ObjectMeta: name}, metav1.CreateOptions{}))
	testkit.Must(w.CoreV1().Secrets("shop").Create(w.ctx, &corev1.Secret{ObjectMeta: name, Type: "a"}, metav1.CreateOptions{FieldManager: "user"}))
	testkit.Must(w.CoordinationV1().Leases("shop").Create(w.ctx, &coordinationv1.Lease{ObjectMeta: name}, metav1.CreateOptions{}))
	for resource, inf := range map[string]cache.SharedIndexInformer{
		"deployments": factory.Apps().V1().Deployments().Informer(), "replicasets": factory.Apps().V1().ReplicaSets().Informer(),
		"secrets": factory.Core().V1().Secrets().Informer(), "leases": factory.Coordination().V1().Leases().Informer(),
	} {
		server.Lag(resource, lag)
		w.writes[resource], w.stores[resource] = testkit.Must(w.queue.Track(inf)), inf.GetStore()
		if resource == "deployments" {
			testkit.Must(inf.AddEventHandler(e))
		} else {
			testkit.Must(inf.AddEventHandler(e.Related(itself, queue.RelatedOptions{})))
		}
	}
	factory.Start(w.ctx.Done())
	factory.WaitForCacheSync(w.ctx.Done())
	go func() {
		for key, stop := w.queue.Get(); !stop; key, stop = w.queue.Get() {
			sync(w)
			w.queue.Done(key)
		}
	}()
	return w
}

// patch applies a merge patch as manager. One that begins with the status goes there.
func (w *watched) patch(manager, resource, format string, args ...any) metav1.Object {
	patch, opts := fmt.Appendf(nil, format, args...), metav1.PatchOptions{FieldManager: manager}
	var subresource []string
	if strings.HasPrefix(format, `{"status"`) {
		subresource = []string{"status"}
	}
	switch resource {
	case "deployments":
		return testkit.Must(w.AppsV1().Deployments("shop").Patch(w.ctx, "web", types.MergePatchType, patch, opts, subresource...))
	case "replicasets":
		return testkit.Must(w.AppsV1().ReplicaSets("shop").Patch(w.ctx, "web", types.MergePatchType, patch, opts, subresource...))
	case "secrets":
		return testkit.Must(w.CoreV1().Secrets("shop").Patch(w.ctx, "web", types.MergePatchType, patch, opts))
	}
	return testkit.Must(w.CoordinationV1().Leases("shop").Patch(w.ctx, "web", types.MergePatchType, patch, opts))
}

func (w *watched) write(resource, format string, args ...any) {
	w.writes[resource].Wrote(web, w.patch("ours", resource, format, args...), nil)
}

func (w *watched) cached(resource string) metav1.Object {
	obj, _, _ := w.stores[resource].GetByKey(web)
	return obj.(metav1.Object)
}

// sleep ends early when the test does, so that no worker is left behind.
func (w *watched) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-w.ctx.Done():
	}
}

func stampsItsStatus(took time.Duration) func(*watched) {
	return func(w *watched) {
		w.write("deployments", `{"status":{"conditions":[{"type":"Checked","lastUpdateTime":%q}]}}`, time.Now().Format(time.RFC3339))
		w.sleep(took)
	}
}

func recreatesItsSecret(w *watched) {
	secrets := w.CoreV1().Secrets("shop")
	w.writes["secrets"].Deleted(web, w.cached("secrets"), secrets.Delete(w.ctx, "web", metav1.DeleteOptions{}))
	w.writes["secrets"].Wrote(web, testkit.Must(secrets.Create(w.ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "web"}}, metav1.CreateOptions{})), nil)
}

func TestEachLoopIsLoggedOnceWithItsField(t *testing.T) {
	tests := []struct {
		name   string
		sync   func(*watched)
		others func(*watched) // others is called twice a second.
		length time.Duration
		want   string
	}{
		{name: "a status that stamps itself", sync: stampsItsStatus(1200 * time.Millisecond), length: 15 * time.Minute,
			want: `key="shop/web" object="Deployment shop/web" fields="status.conditions[].lastUpdateTime"`},
		{name: "one so slow that only the pace shows it", sync: stampsItsStatus(3 * time.Second), length: 15 * time.Minute,
			want: `key="shop/web" object="Deployment shop/web" fields="status.conditions[].lastUpdateTime"`},
		{name: "a child that gets something new each time", sync: func(w *watched) {
			w.write("secrets", `{"data":{"token":"aHVudGVy%04d"}}`, time.Now().UnixMilli()/100%10_000)
		}, length: 2 * time.Minute, want: `key="shop/web" object="Secret shop/web" fields="data.token"`},
		{name: "such a child whose own controller answers", sync: func(w *watched) {
			w.write("replicasets", `{"spec":{"template":{"metadata":{"annotations":{"at":"%v"}}}}}`, time.Now())
			w.patch("kubernetes", "replicasets", `{"status":{"observedGeneration":%d}}`, time.Now().UnixMilli())
			w.sleep(time.Second)
		}, length: 2 * time.Minute, want: `key="shop/web" object="ReplicaSet shop/web" fields="spec.template.metadata.annotations.at"`},
		{name: "a fight over an annotation", sync: func(w *watched) {
			if w.cached("secrets").GetAnnotations()["example.com/tier"] != "hunter2" {
				w.write("secrets", `{"metadata":{"annotations":{"example.com/tier":"hunter2"}}}`)
			}
		}, others: func(w *watched) {
			w.patch("rival", "secrets", `{"metadata":{"annotations":{"example.com/tier":"hunter3"}}}`)
		},
			length: 30 * time.Second, want: `object="Secret shop/web" fields="metadata.annotations.example.com/tier" alsoWrittenBy="rival"`},
		{name: "a child that is deleted and made again each time", sync: recreatesItsSecret, length: 2 * time.Minute,
			want: `just created key="shop/web" object="Secret shop/web"`},
		{name: "writes that change nothing", sync: func(w *watched) {
			w.write("replicasets", `{"spec":{"replicas":3}}`)
			w.queue.AddAfter(web, 500*time.Millisecond)
		}, length: 2 * time.Minute, want: `change nothing key="shop/web" object="ReplicaSet shop/web" wokenBy="its own request"`},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := fake.NewSimpleClientset()
				if tt.others != nil {
					client = fake.NewClientset() // Only this one keeps managedFields, and it is slow.
				}
				w := startWatched(t, client, 200*time.Millisecond, tt.sync)
				for range tt.length / (500 * time.Millisecond) {
					if tt.others != nil {
						tt.others(w)
					}
					pass(500 * time.Millisecond)
				}

				require.Len(t, w.log.Entries(), 1, w.queue.Explain(web))
				assert.Contains(t, w.log.String(), tt.want+"\n", w.queue.Explain(web))
				assert.Equal(t, 1, w.queue.Stats().Looping)
				assert.Contains(t, page(w.queue, ""), "Looping\n  shop/web\n")
				assert.NotRegexp(t, "hunter|aHVudGVy", w.log.String()+page(w.queue, "")+page(w.queue, web))
			})
		})
	}
}

func TestABusyButHealthyControllerLogsNoLoop(t *testing.T) {
	for _, lag := range []time.Duration{0, 100 * time.Millisecond, 700 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			var renewed time.Time
			// It applies its child in every sync, mirrors that child's progress in its status
			// and in a Secret, and renews a Lease.
			w := startWatched(t, fake.NewSimpleClientset(), lag, func(w *watched) {
				ready := w.cached("replicasets").(*appsv1.ReplicaSet).Status.ReadyReplicas
				w.write("replicasets", `{"spec":{"replicas":%d}}`, ptr.Deref(w.cached("deployments").(*appsv1.Deployment).Spec.Replicas, 1))
				w.write("deployments", `{"status":{"readyReplicas":%d}}`, ready)
				w.write("secrets", `{"metadata":{"annotations":{"ready":"%d"}}}`, ready)
				if time.Since(renewed) >= 2*time.Second {
					renewed = time.Now()
					w.write("leases", `{"spec":{"renewTime":%q}}`, renewed.Format(metav1.RFC3339Micro))
					w.queue.AddAfter(web, 2*time.Second)
				}
			})
			w.patch("user", "deployments", `{"spec":{"replicas":200}}`)
			for ready := range 200 {
				w.patch("kubernetes", "replicasets", `{"status":{"readyReplicas":%d}}`, ready+1)
				pass(400 * time.Millisecond)
			}
			pass(90 * time.Second)

			assert.Equal(t, int32(200), w.cached("deployments").(*appsv1.Deployment).Status.ReadyReplicas)
			assert.Empty(t, w.log.String(), "lag %v", lag)
			assert.Zero(t, w.queue.Stats().Looping)
		})
	}
}

func TestAnAddWhoseCauseWentToTheSyncBeforeIsNoLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, unchanged := testkit.NewLog(0), podAt("old", 1)
		q := newQueue(t, queue.Config{Logger: log.Logger})
		writes := testkit.Must(q.Track(startSource(t, unchanged).informer))
		for i := range 300 {
			// Two handlers note their causes, and a worker takes the key between their Adds.
			q.NoteCause(web, queue.CauseOf(nil, podAt("first", i)))
			q.NoteCause(web, queue.CauseOf(nil, podAt("second", i)))
			for range 2 {
				q.Add(web)
				q.Get()
				writes.Wrote(web, unchanged, nil)
				q.Done(web)
			}
			time.Sleep(400 * time.Millisecond)
		}
		assert.Empty(t, log.String())
	})
}

func TestAKeyThatPollsAndStampsTheTimeLogsNoLoop(t *testing.T) {
	for _, period := range []time.Duration{1500 * time.Millisecond, 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			w := startWatched(t, fake.NewSimpleClientset(), 20*time.Millisecond, func(w *watched) {
				stampsItsStatus(10 * time.Millisecond)(w)
				w.queue.AddAfter(web, period)
			})
			pass(200 * period)
			assert.Empty(t, w.log.String(), period)
		})
	}
}

func TestAKeyThatRunsShortJobsOneAfterAnotherLogsNoLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := testkit.NewLog(0)
		s, q := startSource(t), newQueue(t, queue.Config{Logger: log.Logger})
		writes := testkit.Must(q.Track(s.informer))
		for version := 2; version < 200; version += 3 {
			name := testkit.Name(version)
			created, done := podAt(name, version), podAt(name, version+1)
			done.Status.Phase = corev1.PodSucceeded

			q.Add(web)
			q.Get()
			writes.Wrote(web, created, nil)
			q.Done(web)
			s.send(done)
			q.NoteCause(web, queue.CauseOf(nil, created))
			q.NoteCause(web, queue.CauseOf(created, done))

			q.Add(web)
			q.Get()
			writes.Deleted(web, done, nil)
			q.Done(web)
			s.sendAs(watch.Deleted, podAt(name, version+2))
			q.NoteCause(web, queue.CauseOf(podAt(name, version+2), nil))
		}
		assert.Contains(t, q.Explain(web), "woken by the deletion of Pod shop/"+testkit.Name(197)+" (its own write)")
		assert.Empty(t, log.String())
	})
}

func TestALoopThatManyKeysShareIsLoggedThoughEachIsSlow(t *testing.T) {
	for name, tt := range map[string]struct {
		also    func(*queue.Queue[string], string)
		looping int
	}{
		"woken by its own writes": {func(*queue.Queue[string], string) {}, 30},
		"each key also polls":     {func(q *queue.Queue[string], key string) { q.AddAfter(key, time.Second) }, 0},
		"news comes now and then": {func(q *queue.Queue[string], key string) {
			if time.Now().Minute()%3 == 0 {
				q.NoteCause(key, queue.CauseOf(nil, podAt("another", 1)))
			}
		}, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			log, version := testkit.NewLog(0), 1
			s, q := startSource(t), newQueue(t, queue.Config{Logger: log.Logger})
			writes := testkit.Must(q.Track(s.informer))
			testkit.Must(s.informer.AddEventHandler(newEnqueuer(t, q, queue.Options{}).Related(itself, queue.RelatedOptions{})))
			stamped := func(name string) *corev1.Pod {
				version++
				pod := podAt(name, version)
				pod.Labels = map[string]string{"at": pod.ResourceVersion}
				return pod
			}
			for i := range 30 {
				s.send(stamped(testkit.Name(i)))
			}
			for range 8 * time.Minute / (500 * time.Millisecond) {
				key, _ := q.Get()
				time.Sleep(500 * time.Millisecond)
				pod := stamped(strings.TrimPrefix(key, "shop/"))
				writes.Wrote(key, pod, nil)
				tt.also(q, key)
				q.Done(key)
				s.send(pod)
			}
			assert.Equal(t, tt.looping, q.Stats().Looping, name)
			assert.Equal(t, tt.looping > 0, strings.Contains(log.String(), `fields="metadata.labels.at"`), name)
		})
	}
}

// An apply can raise the version and change nothing else, and a cache of metadata shows no
// more than that of a Secret's new data.
func TestALoopOverNothingButTheVersionIsLoggedUnlessAHiddenStatusMayExplainIt(t *testing.T) {
	for name, tt := range map[string]struct {
		generation int64
		phase      corev1.PodPhase
		logged     bool
	}{
		"a kind with no generation":   {0, "", true},
		"the status is in the cache":  {1, corev1.PodRunning, true},
		"the cache has left that out": {1, "", false},
	} {
		synctest.Test(t, func(t *testing.T) {
			at := func(version int) *corev1.Pod {
				pod := podAt("web", version)
				pod.Generation, pod.Status.Phase = tt.generation, tt.phase
				return pod
			}
			log := testkit.NewLog(0)
			s, q := startSource(t, at(1)), newQueue(t, queue.Config{Logger: log.Logger})
			writes := testkit.Must(q.Track(s.informer))
			testkit.Must(s.informer.AddEventHandler(newEnqueuer(t, q, queue.Options{}).Related(itself, queue.RelatedOptions{})))
			for version := 2; version < 40; version++ {
				q.Get()
				writes.Wrote(web, at(version), nil)
				q.Done(web)
				s.send(at(version))
			}
			assert.Equal(t, tt.logged, strings.Contains(log.String(), `fields="metadata.resourceVersion"`), name)
		})
	}
}

func TestPacedRepairsThatAreHoursApartAreNoLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, version := testkit.NewLog(0), 1
		labelled := func(value string) *corev1.Pod {
			version++
			pod := podAt("web", version)
			pod.Labels = map[string]string{"tier": value}
			return pod
		}
		s, q := startSource(t, podAt("web", 1)), newQueue(t, queue.Config{Logger: log.Logger})
		writes := testkit.Must(q.Track(s.informer))
		testkit.Must(s.informer.AddEventHandler(newEnqueuer(t, q, queue.Options{}).Related(itself, queue.RelatedOptions{Pace: queue.Pace{Interval: time.Second}})))
		for range 10 {
			s.send(labelled("a user's"))
			serveOne(q)
			s.send(labelled("the user's next"))
			q.Get()
			repaired := labelled("ours")
			writes.Wrote(web, repaired, nil)
			q.Done(web)
			s.send(repaired)
			serveOne(q)
			pass(time.Hour)
		}
		assert.Contains(t, q.Explain(web), "the end of a pace's wait")
		assert.Empty(t, log.String())
	})
}

func TestLoopsAreLoggedHourlyAndTenAMinuteAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, unchanged := testkit.NewLog(0), podAt("old", 1)
		q := newQueue(t, queue.Config{Logger: log.Logger})
		writes := testkit.Must(q.Track(startSource(t, unchanged).informer))
		loopFor := func(d time.Duration) {
			for range d / (500 * time.Millisecond) {
				for i := range 15 {
					q.Add(testkit.Name(i))
					key, _ := q.Get()
					writes.Wrote(key, unchanged, nil)
					q.Done(key)
				}
				time.Sleep(500 * time.Millisecond)
			}
		}
		loopFor(80 * time.Second)
		assert.Len(t, log.Entries(), 10)
		assert.Equal(t, 15, q.Stats().Looping)
		loopFor(3 * time.Minute)
		assert.Len(t, log.Entries(), 15)

		pass(time.Hour)
		assert.Zero(t, q.Stats().Looping)
		loopFor(3 * time.Minute)
		assert.Len(t, log.Entries(), 30)
	})
}

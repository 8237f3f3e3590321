package queue_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

const web = "shop/web"

// page returns the overview if key is empty.
func page(q interface{ Handler() http.Handler }, key string) string {
	response := httptest.NewRecorder()
	q.Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/?key="+url.QueryEscape(key), nil))
	return response.Body.String()
}

func TestExplainNamesWhatAKeyWaitsFor(t *testing.T) {
	tests := []struct {
		name  string
		set   func(*testing.T, *queue.Queue[string])
		want  string
		stats queue.Stats
	}{
		{"idle", func(*testing.T, *queue.Queue[string]) {}, "idle\n  no earlier sync is on record", queue.Stats{}},
		{"spread", func(t *testing.T, q *queue.Queue[string]) {
			newEnqueuer(t, q, queue.Options{Window: time.Hour, Settled: queue.Settled, Seed: 1}).OnAdd(testkit.Settled("web"), true)
		}, `delayed for 3s, and for \S+ more, by a spread over the window`, queue.Stats{Delayed: 1}},
		{"paced", func(t *testing.T, q *queue.Queue[string]) {
			e := newEnqueuer(t, q, queue.Options{StatusPace: queue.Pace{Interval: time.Minute}})
			changeStatus(e, 1)
			serveOne(q)
			changeStatus(e, 1)
		}, `delayed for 3s, and for 57s more, by a pace.*\n  next +woken by an update of Deployment shop/web: status.replicas`, queue.Stats{Delayed: 1}},
		{"backing off", func(t *testing.T, q *queue.Queue[string]) {
			q.Add(web)
			failNext(t, q, web, time.Minute)
		}, "delayed for 3s, and for 57s more, by the backoff of a retry", queue.Stats{Delayed: 1}},
		{"waiting for the retry budget", func(t *testing.T, q *queue.Queue[string]) {
			q.Add(web)
			for range 3 {
				failNext(t, q, web, 0)
			}
		}, "delayed for 3s; its retry is due, and waits for the retry budget", queue.Stats{Delayed: 1}},
		{"by its own request", func(_ *testing.T, q *queue.Queue[string]) { q.AddAfter(web, time.Minute) },
			"delayed for 3s, and for 57s more, by its own request", queue.Stats{Delayed: 1}},
		{"held by a write", func(t *testing.T, q *queue.Queue[string]) {
			testkit.Must(q.Track(startSource(t).informer)).Wrote(web, podAt("web-x7k", 812), nil)
			q.Add(web)
		}, `held for 3s, until the Pod cache shows shop/web-x7k at version 812 \(it has reached 1\)`, queue.Stats{Held: 1}},
		{"held by a lost reply", func(t *testing.T, q *queue.Queue[string]) {
			testkit.Must(q.Track(startSource(t).informer)).Wrote(web, nil, io.EOF)
			q.Add(web)
		}, "held for 3s, and for 2s more, after a write whose outcome is not known", queue.Stats{Held: 1}},
		{"behind others", func(_ *testing.T, q *queue.Queue[string]) {
			q.AddAfter("a", 0)
			q.AddAfter("b", 0)
			q.AddAfter(web, 0)
			q.Add("c")
		}, "ready for 3s, behind 2 others in the background lane, while 1 are urgent", queue.Stats{Ready: 4}},
		{"paused", func(_ *testing.T, q *queue.Queue[string]) { q.Pause(); q.Add(web) },
			"ready for 3s, behind 0 others in the urgent lane; the queue is paused", queue.Stats{Ready: 1}},
		{"syncing", func(_ *testing.T, q *queue.Queue[string]) { q.Add(web); q.Get() },
			"syncing for 3s\n  now +woken by a call of Add", queue.Stats{Syncing: 1}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := newQueue(t, queue.Config{RetryRate: oneTurn})
				tt.set(t, q)
				pass(3 * time.Second)

				assert.Regexp(t, "^shop/web: "+tt.want, q.Explain(web))
				assert.Equal(t, q.Explain(web), page(q, web))
				assert.Equal(t, tt.stats, q.Stats())
			})
		})
	}
}

func TestExplainTellsWhatWokeEachSyncAndWhatItWrote(t *testing.T) {
	for _, eventComesFirst := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s, q := startSource(t), newQueue(t, queue.Config{})
			e, writes := newEnqueuer(t, q, queue.Options{}), testkit.Must(q.Track(s.informer))
			testkit.Must(s.informer.AddEventHandler(e.Related(queue.Owner(testkit.DeploymentKind), queue.RelatedOptions{})))
			child := podAt("web-x7k", 812)
			child.OwnerReferences = testkit.ChildOf(testkit.Settled("web")).OwnerReferences

			for range 3 {
				e.OnUpdate(testkit.Settled("web"), testkit.Settled("web"))
				q.Get()
				q.NoteResult(web, "Noop", "", false)
				q.Done(web)
			}
			pass(4 * time.Minute)
			e.OnUpdate(testkit.Settled("web"), edited(func(d *appsv1.Deployment) { d.Generation++; d.Spec.Replicas = new(int32) }))
			q.Get()
			pass(14 * time.Millisecond)
			if eventComesFirst {
				s.send(child)
			}
			writes.Wrote(web, child, nil)
			q.NoteResult(web, "Success", "created a Pod", false)
			q.Done(web)
			s.send(child)
			pass(12 * time.Second)

			assert.Equal(t, `shop/web: ready for 12s, behind 0 others in the urgent lane
  next       woken by the creation of Pod shop/web-x7k (its own write)
  12s ago    Success after 14ms: created a Pod
             woken by an update of Deployment shop/web: spec.replicas
             wrote Pod shop/web-x7k (created)
  4m12s ago  Noop after 0s
             woken by a resync
             the last of 3 such syncs in a row
`, q.Explain(web))
		})
	}
}

func TestAWriteThatChangedNothingIsToldAsThatOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pod := podAt("child", 1)
		s, q := startSource(t, pod), newQueue(t, queue.Config{})
		q.NoteCause(web, queue.CauseOf(nil, pod))
		q.Add(web)
		q.Get()
		for range 2 {
			testkit.Must(q.Track(s.informer)).Wrote(web, pod, nil)
		}
		assert.Contains(t, q.Explain(web), "wrote Pod shop/child (no change)\n")
	})
}

func TestTheOverviewShowsWhatRunsWaitsFailsAndIsBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config{})
		for range 3 {
			changeStatus(newEnqueuer(t, q, queue.Options{}), 1)
			serveOne(q)
		}
		q.Add("broken")
		q.Get()
		q.NoteResult("broken", "Fatal", "no such port", true)
		q.Done("broken")
		q.Add("slow")
		q.Get()
		q.AddAfter("polls", time.Hour)
		for _, key := range []string{"first", "second"} {
			q.Add(key)
			pass(time.Second)
		}

		assert.Equal(t, `2 ready, 0 held, 1 delayed, 1 syncing; 0 looping, 0 cache timeouts

Syncing
  slow: syncing for 2s

Longest waits
  first: ready for 2s, behind 0 others in the urgent lane
  second: ready for 1s, behind 1 others in the urgent lane

Failing
  broken: Fatal after 0s: no such port

Keys of the last 4 syncs, in the past 2s
    3  shop/web
    1  broken

Causes of the last 4 syncs, in the past 2s
    3  an update of Deployment: status.replicas
    1  a call of Add, with no known cause

Add ?key=namespace/name for one key.
`, page(q, ""))
	})
}

func TestThePageIsPlainTextWhateverItIsAskedOrTold(t *testing.T) {
	q := queue.New[types.NamespacedName](nil, queue.Config{})
	defer q.ShutDown()
	key := types.NamespacedName{Name: "<html>"}
	q.Add(key)
	q.Get()
	q.NoteResult(key, "Fatal", "<script>\nforged: idle x"+strings.Repeat("é", 200), true)
	q.Done(key)

	response := httptest.NewRecorder()
	q.Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/?key=%3Chtml%3E", nil))

	assert.Equal(t, "text/plain; charset=utf-8", response.Header().Get("Content-Type"))
	assert.Equal(t, "nosniff", response.Header().Get("X-Content-Type-Options"))
	assert.Contains(t, response.Body.String(), ": <script> forged: idle x"+strings.Repeat("é", 88)+"\n")
}

func TestTheRecordKeepsNoValueAndNoObject(t *testing.T) {
	log := testkit.NewLog(5)
	q := newQueue(t, queue.Config{Logger: log.Logger})
	secrets := newEnqueuer(t, q, queue.Options{}).Related(itself, queue.RelatedOptions{})
	var kept []weak.Pointer[corev1.Secret]
	secret := func(value string) *corev1.Secret {
		s := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", Annotations: map[string]string{"applied": value}, Finalizers: []string{value}},
			Data:       map[string][]byte{"password": []byte(value)},
		}
		kept = append(kept, weak.Make(s))
		return s
	}
	secrets.OnUpdate(secret("hunter2"), secret("hunter3"))
	serveOne(q)
	secrets.OnUpdate(toUnstructured(t, secret("hunter3")), toUnstructured(t, secret("hunter4")))

	shown := page(q, "") + page(q, web) + log.String()
	assert.Contains(t, shown, "an update of Secret shop/web: data.password, metadata.annotations.applied, metadata.finalizers[]")
	assert.NotContains(t, shown, "hunter")
	assert.NotContains(t, shown, "aHVudGVy", "nor in base64")
	runtime.GC()
	for _, s := range kept {
		assert.Nil(t, s.Value())
	}
}

func TestWhatAKeyPointsToIsNeverRead(t *testing.T) {
	type event struct {
		Action string
		Object any
	}
	secret := &corev1.Secret{StringData: map[string]string{"password": "hunter2"}}
	for _, key := range []any{secret, event{"update", secret}} {
		q := queue.New[any](nil, queue.Config{})
		q.Add(key)
		q.Get()
		q.NoteResult(key, "Success", "", false)
		q.Done(key)
		q.ShutDown()

		assert.NotContains(t, page(q, "")+q.Explain(key), "hunter2")
		name, _, _ := strings.Cut(q.Explain(key), ": ")
		assert.Contains(t, page(q, name), "Success after")
	}
}

func TestASpreadEditIsNotCalledAResync(t *testing.T) {
	q := newQueue(t, queue.Config{})
	newEnqueuer(t, q, queue.Options{SpreadUpdates: true}).OnUpdate(testkit.Settled("web"), edited(func(d *appsv1.Deployment) { d.Generation++; d.Spec.Paused = true }))
	assert.Contains(t, q.Explain(web), "woken by an update of Deployment shop/web: spec.paused\n")
}

func TestAnEditIsNotBlamedOnWhoWritesThatNameInTheStatus(t *testing.T) {
	q, second := newQueue(t, queue.Config{}), metav1.Unix(1, 0)
	entry := func(manager, fields string) metav1.ManagedFieldsEntry {
		e := metav1.ManagedFieldsEntry{Manager: manager, Time: &second, FieldsV1: &metav1.FieldsV1{}}
		require.NoError(t, e.FieldsV1.UnmarshalJSON([]byte(fields)))
		return e
	}
	q.NoteCause(web, queue.CauseOf(testkit.Settled("web"), edited(func(d *appsv1.Deployment) {
		d.Spec.Replicas = new(int32)
		d.ManagedFields = []metav1.ManagedFieldsEntry{entry("kubectl", `{"f:spec":{"f:replicas":{}}}`), entry("kubernetes", `{"f:status":{"f:replicas":{}}}`)}
	})))
	assert.Contains(t, q.Explain(web), "spec.replicas (by kubectl)")
}

func TestTheOverviewListsAKeyThatBacksOffUnderTheUsersLimiter(t *testing.T) {
	q := queue.New(fixedLimiter(), queue.Config{})
	defer q.ShutDown()
	q.AddRateLimited(web)
	assert.Contains(t, page(q, ""), "Failing\n  shop/web: ")
}

func TestTheRecordStaysUnderAMebibyte(t *testing.T) {
	long := strings.Repeat("x", 250)
	for name, tt := range map[string]struct {
		keys, syncs, events int
		suffix              string
	}{
		"many plain keys":           {keys: 30_000, syncs: 1},
		"keys with events":          {keys: 5000, syncs: 1, events: 1},
		"the longest of everything": {keys: 100, syncs: 8, events: 8, suffix: long},
	} {
		synctest.Test(t, func(t *testing.T) {
			q := newQueue(t, queue.Config{})
			writes, before := testkit.Must(q.Track(startSource(t).informer)), testkit.Heap()
			for i := range tt.keys * tt.syncs {
				key := testkit.Name(i/tt.syncs) + tt.suffix
				q.Add(key)
				q.Get()
				for n := range tt.events {
					old, updated := podAt(fmt.Sprint(i, n, tt.suffix), ""), podAt(fmt.Sprint(i, n, tt.suffix), "")
					updated.Labels = map[string]string{}
					for field := range tt.events {
						updated.Labels[fmt.Sprint(field, tt.suffix)] = ""
					}
					q.NoteCause(key, queue.CauseOf(old, updated))
					writes.Wrote(key, updated, nil)
				}
				q.NoteResult(key, "Success", tt.suffix, false)
				q.Done(key)
			}
			used := testkit.Heap() - before
			assert.Less(t, used, int64(recordLimit), name)
			assert.Greater(t, used, int64(300<<10), "%s: the record is full", name)
			runtime.KeepAlive(q)
		})
	}
}

func TestABusyKeyDoesNotEraseTheOthersHistory(t *testing.T) {
	q := newQueue(t, queue.Config{})
	changeStatus(newEnqueuer(t, q, queue.Options{}), 1)
	serveOne(q)
	for i := range 20_000 {
		q.NoteCause("busy", queue.CauseOf(nil, podAt(testkit.Name(i), i)))
		q.Add("busy")
		serveOne(q)
	}
	assert.Contains(t, q.Explain(web), "status.replicas")
}

func TestThePageStaysShortAndFindsAnyKeyAmongMany(t *testing.T) {
	q := newQueue(t, queue.Config{})
	for i := range 30_000 {
		q.Add(testkit.Name(i))
	}
	served := make(chan []string)
	assert.Contains(t, page(q, testkit.Name(29_999)), "behind at least 10000 others")
	assert.Contains(t, page(q, ""), "and 29990 more")

	go func() { served <- serveAll(q) }()
	assert.Less(t, strings.Count(page(q, ""), "\n"), 70, "while a worker empties the queue")
	assert.Len(t, <-served, 30_000)
}

// hookedKey calls its hook whenever it is printed, as each key is in a search for one.
type hookedKey struct {
	n    int
	hook *func()
}

func (k hookedKey) String() string {
	(*k.hook)()
	return fmt.Sprint(k.n)
}

// This runs in real time, since a wait for the queue's lock would stop a virtual clock.
func TestWorkersGetTheQueueWhileThePageIsBuilt(t *testing.T) {
	const keys = 20_000
	q, hook := queue.New[hookedKey](nil, queue.Config{}), func() {}
	defer q.ShutDown()
	for n := range keys {
		q.Add(hookedKey{n, &hook})
	}
	var printed atomic.Int64
	var served atomic.Bool
	var worker sync.WaitGroup
	hook = func() {
		if n := printed.Add(1); n == 1 {
			worker.Go(func() {
				q.Get()
				served.Store(printed.Load() < keys)
			})
		} else if n%10 == 0 && !served.Load() {
			time.Sleep(time.Millisecond) // The search must outlast a worker that is slow to be scheduled.
		}
	}

	page(q, "missing")
	worker.Wait()
	assert.True(t, served.Load())
}

func TestAVerboseLogSaysWhatWokeEachSyncAndWhichKeysWait(t *testing.T) {
	for verbosity, want := range map[int]int{4: 0, 5: 2} {
		synctest.Test(t, func(t *testing.T) {
			log := testkit.NewLog(verbosity)
			q := newQueue(t, queue.Config{Logger: log.Logger})
			changeStatus(newEnqueuer(t, q, queue.Options{}), 1)
			serveOne(q)
			q.AddAfter("polls", time.Minute)
			pass(15 * time.Second)

			require.Len(t, log.Entries(), want)
			if want > 0 {
				assert.Contains(t, log.String(), `key="shop/web" wokenBy="an update of Deployment shop/web: status.replicas"`)
				assert.Contains(t, log.String(), "polls: delayed for 10s, and for 50s more, by its own request")
			}
		})
	}
}

func TestOneLineSaysHowManyObjectsWereSpreadAtStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := testkit.NewLog(0)
		e := newEnqueuer(t, discard{}, queue.Options{Window: window, Settled: queue.Settled, Logger: log.Logger})
		for i := range 30 {
			e.OnAdd(testkit.Settled(testkit.Name(i)), true)
			e.OnAdd(unobserved(testkit.Name(i)), true)
			pass(100 * time.Millisecond)
		}
		pass(time.Hour)
		require.Len(t, log.Entries(), 1)
		assert.Contains(t, log.String(), `objects=30 window="5m0s"`)
	})
}

func TestStatsCountsTheKeysThatWaitedOutACacheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := track(t, startSource(t), queue.Config{})
		c.wrote(podAt("a", 5))
		c.wrote(podAt("b", 6))
		c.Briefly().Wrote("other", podAt("c", 7), nil)
		pass(time.Hour)
		assert.Equal(t, queue.Stats{Ready: 1, CacheTimeouts: 1}, c.queue.Stats())
	})
}

// BenchmarkPage builds the overview of a million keys, and reports the longest that a
// worker had to wait for the queue meanwhile.
func BenchmarkPage(b *testing.B) {
	q := newQueue(b, queue.Config{})
	for i := range 1_000_000 {
		q.Add(testkit.Name(i))
	}
	var stall time.Duration
	for b.Loop() {
		built := make(chan string, 1)
		go func() { built <- page(q, "") }()
		for len(built) == 0 {
			began := time.Now()
			q.Add(serveOne(q))
			stall = max(stall, time.Since(began))
		}
	}
	b.ReportMetric(stall.Seconds()*1000, "ms-longest-stall")
}

package queue_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

// caughtUp is how long after a bookmark or a relist a key may still be held:
// one poll to read the version, and one to see that no event has followed it.
const caughtUp = 2 * time.Second

var podsResource = corev1.Resource("pods")

// tracked is a queue in which the key "owner" is wanted, and a tracked cache.
type tracked struct {
	*source
	*queue.Writes[string]
	queue *queue.Queue[string]
}

func track(t *testing.T, s *source, cfg queue.Config) tracked {
	q := newQueue(t, cfg)
	q.Add("owner")
	return tracked{s, testkit.Must(q.Track(s.informer)), q}
}

func (c tracked) held() bool {
	synctest.Wait()
	return c.queue.Len() == 0
}

func (c tracked) wrote(pod *corev1.Pod)   { c.Wrote("owner", pod, nil) }
func (c tracked) deleted(pod *corev1.Pod) { c.Deleted("owner", pod, nil) }

func terminating(pod *corev1.Pod, finalizers ...string) *corev1.Pod {
	pod.DeletionTimestamp, pod.Finalizers = &metav1.Time{Time: time.Unix(1, 0)}, finalizers
	return pod
}

// queue/internal/seen/progress.go relies on this, which upstream does not document:
// LastSyncResourceVersion is set once the event is queued, a relist fills the store in any
// order, and a deletion that is no tombstone comes in order.
func TestAKeyIsHeldUntilItsWriteIsSeen(t *testing.T) {
	huge := "1" + strings.Repeat("0", 40)
	tests := []struct {
		name        string
		write, show func(tracked)
		within      time.Duration
	}{
		{"an update", func(c tracked) { c.wrote(podAt("old", 10)); c.send(podAt("old", 9)) }, func(c tracked) { c.send(podAt("old", 10)) }, 0},
		{"a later version", func(c tracked) { c.wrote(podAt("new", 9)) }, func(c tracked) { c.send(podAt("new", 10)) }, 0},
		{"a version of any length", func(c tracked) { c.wrote(podAt("old", huge+"1")); c.send(podAt("old", huge+"0")) }, func(c tracked) { c.send(podAt("old", huge+"1")) }, 0},
		{"the last of several", func(c tracked) { c.wrote(podAt("a", 5)); c.wrote(podAt("b", 6)); c.send(podAt("a", 5)) }, func(c tracked) { c.send(podAt("b", 6)) }, 0},
		{"a deletion", func(c tracked) { c.deleted(podAt("old", 1)); c.send(podAt("old", 2)) }, func(c tracked) { c.sendAs(watch.Deleted, podAt("old", 3)) }, 0},
		{"a graceful deletion", func(c tracked) { c.deleted(podAt("old", 1)) }, func(c tracked) { c.send(terminating(podAt("old", 2))) }, 0},
		{"a deletion that found nothing", func(c tracked) { c.Deleted("owner", podAt("old", 1), apierrors.NewNotFound(podsResource, "old")) },
			func(c tracked) { c.sendAs(watch.Deleted, podAt("old", 2)) }, 0},
		{"the last finalizer, whose removal has no version", func(c tracked) {
			c.send(terminating(podAt("old", 2), "cleanup"))
			c.wrote(terminating(podAt("old", 2)))
		}, func(c tracked) { c.sendAs(watch.Deleted, podAt("old", 3)) }, 0},
		{"a child that one sync creates and deletes", func(c tracked) {
			c.wrote(podAt("new", 5))
			c.deleted(podAt("new", 5))
			pass(10 * time.Second)
			c.send(podAt("new", 5))
		}, func(c tracked) { c.sendAs(watch.Deleted, podAt("new", 6)) }, 0},
		{"a child that comes and goes within a gap", func(c tracked) { c.wrote(podAt("new", 5)); c.relist(4, podAt("old", 1)) },
			func(c tracked) { c.relist(6, podAt("old", 1)) }, caughtUp},
		{"a creation and its deletion within a gap", func(c tracked) { c.wrote(podAt("new", 5)); c.deleted(podAt("new", 5)) },
			func(c tracked) { c.relist(6) }, caughtUp},
		{"a deletion within a gap", func(c tracked) { c.deleted(podAt("old", 1)) }, func(c tracked) { c.relist(6) }, 0},
		{"a deletion and a namesake within a gap", func(c tracked) { c.deleted(podAt("old", 1)) }, func(c tracked) {
			namesake := podAt("old", 6)
			namesake.UID = "other"
			c.relist(6, namesake)
		}, 0},
		{"a bookmark", func(c tracked) { c.wrote(podAt("new", 5)); c.sendAs(watch.Bookmark, podAt("", 4)) },
			func(c tracked) { c.sendAs(watch.Bookmark, podAt("", 5)) }, caughtUp},
		{"a stream of other events that never pauses", func(c tracked) { c.wrote(podAt("new", 5)) }, func(c tracked) {
			for version := 6; version < 26; version++ {
				pass(100 * time.Millisecond)
				c.send(podAt("old", version))
			}
		}, 0},
		{"a Conflict keeps an earlier hold", func(c tracked) {
			c.wrote(podAt("old", 2))
			c.Wrote("owner", (*corev1.Pod)(nil), apierrors.NewConflict(podsResource, "old", io.EOF))
		}, func(c tracked) { c.send(podAt("old", 2)) }, 0},
		{"an informer that stops", func(c tracked) { c.wrote(podAt("new", 5)) }, func(c tracked) { c.stop() }, time.Second},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := track(t, startSource(t, podAt("old", 1)), queue.Config{})
				tt.write(c)
				pass(30*time.Second + time.Millisecond)
				require.True(t, c.held())

				tt.show(c)
				pass(tt.within)
				assert.False(t, c.held())
			})
		})
	}
}

func TestTheseWritesCauseNoWait(t *testing.T) {
	for name, write := range map[string]func(tracked){
		"the event came first":         func(c tracked) { c.send(podAt("new", 5)); c.wrote(podAt("new", 5)) },
		"the deletion's event did":     func(c tracked) { c.sendAs(watch.Deleted, podAt("old", 2)); c.deleted(podAt("old", 1)) },
		"the update changed nothing":   func(c tracked) { c.wrote(podAt("old", 1)) },
		"a plain fake gave no version": func(c tracked) { c.wrote(podAt("new", "")); c.deleted(podAt("old", "")) },
		"the version is no number":     func(c tracked) { c.wrote(podAt("new", "abc")) },
		"there is no object":           func(c tracked) { c.wrote(nil); c.Deleted("owner", nil, nil) },
		"someone removed it at once": func(c tracked) {
			c.send(podAt("new", 5))
			c.sendAs(watch.Deleted, podAt("new", 6))
			c.wrote(podAt("new", 5))
		},
		"the informer has stopped": func(c tracked) {
			c.stop()
			synctest.Wait()
			c.wrote(podAt("new", 5))
			c.Wrote("owner", nil, io.EOF)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := track(t, startSource(t, podAt("old", 1)), queue.Config{})
			write(c)
			assert.Equal(t, 1, c.queue.Len(), name)
		})
	}
}

// Before client-go v0.36 a relist reaches the store one object at a time.
func TestANewerObjectInARelistProvesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSource(t)
		c := track(t, s, queue.Config{})
		c.wrote(podAt("written", 5))
		var listed []*corev1.Pod
		for i := range 2000 {
			listed = append(listed, podAt(testkit.Name(i), 100+i))
		}
		s.expire(5000, append(listed, podAt("written", 5))...)

		c.queue.Get()

		_, exists, _ := s.informer.GetStore().GetByKey("shop/written")
		assert.True(t, exists)
	})
}

// reflectorAhead is an informer that has received version 9, whatever its store holds.
type reflectorAhead struct{ cache.SharedInformer }

func (reflectorAhead) LastSyncResourceVersion() string { return "9" }

func TestAVersionThatOnlyTheReflectorHasProvesNothing(t *testing.T) {
	for name, write := range map[string]func(tracked){
		"while older events still reach the store": func(c tracked) {
			c.wrote(podAt("new", 8))
			for version := 2; version < 8; version++ {
				pass(700 * time.Millisecond)
				c.send(podAt("old", version))
			}
		},
		"until a whole second has been quiet": func(c tracked) {
			c.wrote(podAt("old", 2))
			synctest.Wait()
			c.send(podAt("old", 2))
			pass(time.Second) // The last poll for that write is now, and so is the first for the next.
			c.wrote(podAt("new", 8))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, q := startSource(t, podAt("old", 1)), newQueue(t, queue.Config{})
			c := tracked{s, testkit.Must(q.Track(reflectorAhead{s.informer})), q}
			q.Add("owner")
			write(c)
			assert.True(t, c.held(), name)
		})
	}
}

func TestOnlyAnOpenOutcomeHoldsForFiveSeconds(t *testing.T) {
	for err, open := range map[error]bool{
		apierrors.NewTimeoutError("slow", 0):                          true,
		fmt.Errorf("wrapped: %w", apierrors.NewInternalError(io.EOF)): true,
		context.DeadlineExceeded:                                      true,
		io.ErrUnexpectedEOF:                                           true,
		apierrors.NewTooManyRequests("busy", 1):                       false,
		apierrors.NewAlreadyExists(podsResource, "a"):                 false,
		&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}:           false,
	} {
		synctest.Test(t, func(t *testing.T) {
			c := track(t, startSource(t), queue.Config{})
			for _, report := range []func(string, metav1.Object, error){c.Wrote, c.Deleted} {
				report("owner", &corev1.Pod{}, err)
				pass(5*time.Second - 1)
				assert.Equal(t, open, c.held(), err)
				pass(1)
				assert.False(t, c.held(), err)
			}
		})
	}
}

func TestAShortCacheTimeoutAlsoEndsTheHoldOfAnOpenOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := track(t, startSource(t), queue.Config{CacheTimeout: time.Second}), time.Now()
		c.Wrote("owner", nil, io.ErrUnexpectedEOF)
		serveOne(c.queue)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestAHeldKeyKeepsItsLaneAndBackoffAndTakesNoWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := track(t, startSource(t), queue.Config{})
		c.queue.Get()
		c.wrote(podAt("a", 5))
		c.Wrote("idle", podAt("b", 6), nil)
		c.queue.AddRateLimited("owner")
		c.queue.Done("owner")
		c.queue.Add("other")
		pass(time.Minute)
		assert.Equal(t, []string{"other"}, serveAll(c.queue))

		c.queue.AddAfter("routine", 0)
		c.send(podAt("a", 5))
		c.send(podAt("b", 6))

		assert.Equal(t, []string{"owner", "routine"}, serveAll(c.queue), "a write alone enqueues nothing")
		assert.Equal(t, 1, c.queue.NumRequeues("owner"))
	})
}

func TestEveryTrackedCacheMustCatchUpEvenOneThatStartsLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, late := track(t, startSource(t), queue.Config{}), newSource(podAt("b", 6))
		c.wrote(podAt("a", 5))
		testkit.Must(c.queue.Track(late.informer)).Wrote("owner", podAt("b", 6), nil)
		c.send(podAt("a", 5))
		pass(time.Minute)
		require.True(t, c.held())

		late.start(t)
		assert.False(t, c.held())
	})
}

func TestAWriteThatIsNeverSeenTimesOutWithOneLine(t *testing.T) {
	log := testkit.NewLog(0)
	klog.SetLoggerWithOptions(log.Logger, klog.ContextualLogger(true))
	defer klog.SetLogger(klog.Logger{})
	for timeout, want := range map[time.Duration]time.Duration{0: 2 * time.Minute, 1500 * time.Millisecond: 1500 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			c, start := track(t, startSource(t, podAt("old", 1)), queue.Config{CacheTimeout: timeout}), time.Now()
			c.wrote(podAt("old", 7))
			c.wrote(podAt("new", 8))
			serveOne(c.queue)
			assert.Equal(t, want, time.Since(start))
		})
	}
	require.Len(t, log.Errors(), 2)
	assert.Contains(t, log.String(), `key="owner" object="shop/old" deleted=false writtenVersion="7" cachedVersion="1"`)
}

func TestAFakeClockDrivesTheCacheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clock := clocktesting.NewFakeClock(time.Now())
		c := track(t, startSource(t), queue.Config{Clock: clock})
		c.wrote(podAt("a", 5))
		pass(time.Hour)
		require.True(t, c.held())
		clock.Step(2 * time.Minute)
		assert.False(t, c.held())
	})
}

func TestAShutdownNeitherWaitsForAHeldKeyNorHandsItOut(t *testing.T) {
	for _, err := range []error{nil, io.EOF} {
		synctest.Test(t, func(t *testing.T) {
			c, start := track(t, startSource(t), queue.Config{}), time.Now()
			c.queue.Get()
			c.Wrote("owner", podAt("a", 5), err)
			c.queue.Add("owner")
			time.AfterFunc(time.Second, func() { c.queue.Done("owner") })

			c.queue.ShutDownWithDrain()

			_, stopped := c.queue.Get()
			assert.True(t, stopped)
			assert.Equal(t, time.Second, time.Since(start))
		})
	}
}

func TestAnInformerLetsGoOfAQueueThatHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, q := startSource(t), queue.New[string](nil, queue.Config{})
		testkit.Must(q.Track(s.informer))
		q.ShutDown()
		ended := weak.Make(q)

		s.send(podAt("a", 5))

		runtime.GC()
		assert.Nil(t, ended.Value())
	})
}

func TestASeenWriteHoldsNoMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := track(t, startSource(t), queue.Config{})
		before := testkit.Heap()
		for i := range 30_000 {
			c.Wrote(testkit.Name(i), podAt(testkit.Name(i), i+2), nil)
		}
		require.Greater(t, testkit.Heap()-before, int64(3<<20))

		c.sendAs(watch.Bookmark, podAt("", 50_000))
		pass(caughtUp)

		assert.Less(t, testkit.Heap()-before, int64(200<<10))
		runtime.KeepAlive(c)
	})
}

func TestTrackNamesABadInformer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, s := newQueue(t, queue.Config{}), startSource(t)
		_, err := q.Track(cache.SharedIndexInformer(nil))
		require.EqualError(t, err, "queue: Track: the informer is nil")

		s.stop()
		synctest.Wait()
		_, err = q.Track(s.informer)
		require.ErrorContains(t, err, "stopped")
	})
}

package queue_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

var errLookup = errors.New("the lookup failed")

func versionOfWeb(n int) *appsv1.Deployment {
	return edited(func(d *appsv1.Deployment) { d.ResourceVersion = fmt.Sprint(n) })
}

func TestAFailedMappingIsRetriedWithItsFirstAndLastVersions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q calls
		log, mended := testkit.NewLog(0), time.Now().Add(10*time.Minute)
		handler := newEnqueuer(t, &q, queue.Options{Logger: log.Logger}).Related(func(obj metav1.Object) ([]cache.ObjectName, error) {
			if time.Now().Before(mended) {
				return []cache.ObjectName{{Name: "found"}}, errLookup
			}
			return []cache.ObjectName{{Name: "found"}, {Name: "user-of-" + obj.GetResourceVersion()}}, nil
		}, queue.RelatedOptions{})

		for n := 1; n < 4; n++ {
			handler.OnUpdate(versionOfWeb(n), versionOfWeb(n+1))
			assert.Equal(t, "now found", q.take(), "a name beside the error is not lost")
			pass(time.Minute)
		}
		pass(8 * time.Minute)
		assert.Equal(t, "now user-of-1, now user-of-4", q.take())
		pass(time.Hour)
		assert.Empty(t, q.take())
		assert.Len(t, log.Errors(), 1)
		assert.Contains(t, log.String(), errLookup.Error())
	})
}

func TestMappingRetriesEnd(t *testing.T) {
	for name, lasts := range map[string]time.Duration{"after an hour": time.Hour, "at the shutdown": time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			var attempts atomic.Int32
			q := newQueue(t, queue.Config{})
			newEnqueuer(t, q, queue.Options{Logger: testkit.NewLog(0).Logger}).Related(func(metav1.Object) ([]cache.ObjectName, error) {
				attempts.Add(1)
				return nil, errLookup
			}, queue.RelatedOptions{}).OnAdd(versionOfWeb(1), false)

			pass(lasts)
			if lasts < time.Hour {
				q.ShutDown()
			}
			assert.InDelta(t, 10+lasts/(54*time.Second), attempts.Swap(0), 4, name)
			pass(2 * time.Hour)
			assert.Zero(t, attempts.Load(), name)
		})
	}
}

func TestAMappingIsNeverRetriedWhileTheHandlerRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inside := 0 // The race detector checks this too.
		handler := newEnqueuer(t, discard{}, queue.Options{Logger: testkit.NewLog(0).Logger}).Related(func(metav1.Object) ([]cache.ObjectName, error) {
			inside++
			time.Sleep(time.Second)
			inside--
			assert.Zero(t, inside)
			return nil, errLookup
		}, queue.RelatedOptions{})

		for i := range 50 {
			start := time.Now()
			handler.OnAdd(testkit.Settled(testkit.Name(i)), false)
			assert.LessOrEqual(t, time.Since(start), 2*time.Second, "an event waits for one retry at most")
			time.Sleep(300 * time.Millisecond)
		}
		pass(2 * time.Hour)
	})
}

package scenario

import (
	"context"
	"errors"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

const mixedFleetResync = 30 * time.Second

var (
	errInvalid = errors.New("invalid")
	errWaiting = errors.New("waiting")
)

// MixedFleet starts a controller with one worker around work, which says
// whether it changed the named object, or why it could not.
type MixedFleet func(t *testing.T, client kubernetes.Interface, recorder update.Recorder, work func(name string) (changed bool, err error))

// EventWrites runs 1,000 objects for ten minutes with a 30 s resync: 700 need
// nothing, 100 need one change, 100 are invalid, and 100 wait 45 s and then need
// one change. It returns, by reason, the writes that the broadcaster
// sends to the API server, after its own merging and filtering.
func EventWrites(t *testing.T, broadcast Broadcaster, start MixedFleet) (writes map[string]int) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		counter := &writeCounter{byReason: map[string]int{}}
		arrives, changed := time.Now().Add(45*time.Second), map[string]bool{}
		start(t, Fleet(1000, false), broadcast(t, counter.count), func(name string) (bool, error) {
			// The broadcaster drops Events when a thousand wait, as they could if syncs took no time.
			time.Sleep(time.Microsecond)
			switch {
			case name < testkit.Name(700) || changed[name]:
				return false, nil
			case name >= testkit.Name(800) && name < testkit.Name(900):
				return false, errInvalid
			case name >= testkit.Name(900) && time.Now().Before(arrives):
				return false, errWaiting
			}
			changed[name] = true
			return true, nil
		})
		time.Sleep(10 * time.Minute)

		writes = counter.read()
	})
	return writes
}

// MixedFleetOnCtrlsync leaves the Events to a Policy.
func MixedFleetOnCtrlsync(t *testing.T, client kubernetes.Interface, recorder update.Recorder, work func(string) (bool, error)) {
	MixedFleetOnQueue(func() Queue { return queue.New[cache.ObjectName](nil, queue.Config{}) })(t, client, recorder, work)
}

// MixedFleetOnQueue is MixedFleetOnCtrlsync with a queue of any make.
func MixedFleetOnQueue(newQueue func() Queue) MixedFleet {
	return func(t *testing.T, client kubernetes.Interface, recorder update.Recorder, work func(string) (bool, error)) {
		Controller{
			Client: client, Queue: newQueue(),
			Resync: informer.Resync{Default: mixedFleetResync}, Policy: update.Options{Recorder: recorder},
			Sync: func(_ context.Context, key cache.ObjectName) update.Status {
				obj := testkit.Settled(key.Name)
				switch changed, err := work(key.Name); {
				case errors.Is(err, errInvalid):
					return update.Fatal(err).For(obj)
				case err != nil:
					return update.Incomplete(err).For(obj)
				case changed:
					return update.Success("changed").For(obj)
				}
				return update.Noop("").For(obj)
			},
		}.Start(t)
	}
}

// MixedFleetOnClientGo is what a careful author writes on client-go alone. It
// records only changes and failures, does not retry an invalid object, and looks
// at a waiting one every five seconds.
func MixedFleetOnClientGo(t *testing.T, client kubernetes.Interface, recorder update.Recorder, work func(string) (bool, error)) {
	factory, q := informers.NewSharedInformerFactory(client, mixedFleetResync), workqueue.NewTypedDelayingQueue[string]()
	t.Cleanup(factory.Shutdown)
	enqueue := func(obj any) { q.Add(testkit.Must(cache.ObjectToName(obj)).Name) }
	testkit.Must(factory.Apps().V1().Deployments().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: enqueue, UpdateFunc: func(_, obj any) { enqueue(obj) },
	}))
	factory.Start(t.Context().Done())

	var worker sync.WaitGroup
	t.Cleanup(worker.Wait)
	t.Cleanup(q.ShutDown)
	worker.Go(func() {
		for name, stop := q.Get(); !stop && t.Context().Err() == nil; name, stop = q.Get() {
			switch changed, err := work(name); {
			case errors.Is(err, errInvalid):
				recorder.Eventf(testkit.Settled(name), nil, corev1.EventTypeWarning, "Invalid", "Sync", "%v", err)
			case err != nil:
				recorder.Eventf(testkit.Settled(name), nil, corev1.EventTypeWarning, "Waiting", "Sync", "%v", err)
				q.AddAfter(name, 5*time.Second)
			case changed:
				recorder.Eventf(testkit.Settled(name), nil, corev1.EventTypeNormal, "Changed", "Sync", "changed")
			}
			q.Done(name)
		}
	})
}

type writeCounter struct {
	mu       sync.Mutex
	byReason map[string]int
}

func (c *writeCounter) count(reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byReason[reason]++
}

func (c *writeCounter) read() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.byReason)
}

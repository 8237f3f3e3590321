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
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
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
type MixedFleet func(t *testing.T, client kubernetes.Interface, recorder record.EventRecorder, work func(name string) (changed bool, err error))

// EventWrites runs 1,000 objects for ten minutes with a 30 s resync: 700 need
// nothing, 100 need one change, 100 are invalid, and 100 wait 45 s and then need
// one change. It returns, by reason, the writes that client-go's broadcaster
// sends to the API server, after its own merging and its spam filter.
func EventWrites(t *testing.T, start MixedFleet) (writes map[string]int) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		sink, broadcaster := &countingSink{writes: map[string]int{}}, record.NewBroadcaster(record.WithContext(testkit.Silent(t.Context())))
		defer broadcaster.Shutdown()
		broadcaster.StartRecordingToSink(sink)

		arrives, changed := time.Now().Add(45*time.Second), map[string]bool{}
		start(t, Fleet(1000, false), broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{}), func(name string) (bool, error) {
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

		sink.mu.Lock()
		defer sink.mu.Unlock()
		writes = maps.Clone(sink.writes)
	})
	return writes
}

// MixedFleetOnCtrlsync leaves the Events to a Policy.
func MixedFleetOnCtrlsync(t *testing.T, client kubernetes.Interface, recorder record.EventRecorder, work func(string) (bool, error)) {
	MixedFleetOnQueue(func() Queue { return queue.New[cache.ObjectName](nil, queue.Config{}) })(t, client, recorder, work)
}

// MixedFleetOnQueue is MixedFleetOnCtrlsync with a queue of any make.
func MixedFleetOnQueue(newQueue func() Queue) MixedFleet {
	return func(t *testing.T, client kubernetes.Interface, recorder record.EventRecorder, work func(string) (bool, error)) {
		Controller{
			Client: client, Queue: newQueue(),
			Resync: informer.Resync{Default: mixedFleetResync}, Policy: update.Options{Recorder: update.LegacyRecorder(recorder)},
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
func MixedFleetOnClientGo(t *testing.T, client kubernetes.Interface, recorder record.EventRecorder, work func(string) (bool, error)) {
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
				recorder.Event(testkit.Settled(name), corev1.EventTypeWarning, "Invalid", err.Error())
			case err != nil:
				recorder.Event(testkit.Settled(name), corev1.EventTypeWarning, "Waiting", err.Error())
				q.AddAfter(name, 5*time.Second)
			case changed:
				recorder.Event(testkit.Settled(name), corev1.EventTypeNormal, "Changed", "changed")
			}
			q.Done(name)
		}
	})
}

// countingSink is a record.EventSink that counts what it is sent.
type countingSink struct {
	mu     sync.Mutex
	writes map[string]int
}

func (s *countingSink) Create(event *corev1.Event) (*corev1.Event, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes[event.Reason]++
	return event, nil
}

func (s *countingSink) Update(event *corev1.Event) (*corev1.Event, error) { return s.Create(event) }

func (s *countingSink) Patch(event *corev1.Event, _ []byte) (*corev1.Event, error) {
	return s.Create(event)
}

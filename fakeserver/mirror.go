package fakeserver

import (
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
)

// mirror keeps one resource of a Tracker in step with the server. It copies
// what the server stores into the Tracker, and collects the direct writes, which
// are those that the test makes to the Tracker itself.
//
// A Tracker tells of writes only through its watches, which panic at 100 unread
// events, and a loop of writes can outrun any reader. So the mirror opens two
// watches. The Tracker sends each event to first and then to second, taking the
// mutex of each. follow always holds one of those mutexes, and frees second's
// only when it has read from first, so no write ends before its event is read.
type mirror struct {
	tracker       clienttesting.ObjectTracker
	gvr           schema.GroupVersionResource
	first, second *watch.RaceFreeFakeWatcher
	stopFollowing func()

	// mu is taken while the Tracker is locked, so its holder must not call the
	// Tracker or wait for the server's lock.
	mu      sync.Mutex
	own     ownWrite
	direct  []watch.Event
	waiting map[objectName]int // how many events in direct are about each object
}

// ownWrite identifies the event of the mirror's write in progress. A deletion
// has no version.
type ownWrite struct {
	name    objectName
	version string
}

// newMirror leaves its watches stopped, so that they ignore events until start.
func newMirror(tracker clienttesting.ObjectTracker, gvr schema.GroupVersionResource) (*mirror, error) {
	var watches [2]*watch.RaceFreeFakeWatcher
	for i := range watches {
		w, err := tracker.Watch(gvr, metav1.NamespaceAll)
		if err != nil {
			return nil, err
		}
		w.Stop()
		var ok bool
		if watches[i], ok = w.(*watch.RaceFreeFakeWatcher); !ok {
			return nil, fmt.Errorf("its Tracker is a %T, and not one of client-go's", tracker)
		}
	}
	return &mirror{tracker: tracker, gvr: gvr, first: watches[0], second: watches[1], waiting: map[objectName]int{}}, nil
}

// start begins to collect direct writes. It runs collected in a new goroutine
// whenever one arrives and none was waiting.
func (m *mirror) start(collected func()) {
	// Both watches must begin between two writes, so while the Tracker is locked.
	_ = m.tracker.Update(m.gvr, conditional{proceed: func() bool {
		m.first.Reset()
		m.second.Reset()
		first, second := m.first.ResultChan(), m.second.ResultChan()
		m.second.Lock()
		go m.follow(first, second, collected)
		return false
	}}, "")
	m.stopFollowing = m.first.Stop
}

func (m *mirror) follow(first, second <-chan watch.Event, collected func()) {
	for event := range first {
		if m.collect(event) {
			go collected()
		}
		m.first.Lock()
		m.second.Unlock()
		<-second
		m.second.Lock()
		m.first.Unlock()
	}
	m.second.Stopped = true
	m.second.Unlock()
}

// collect reports whether event is now the only direct write that waits.
func (m *mirror) collect(event watch.Event) bool {
	object := event.Object.(metav1.Object)
	write := ownWrite{name: cache.MetaObjectToName(object)}
	if event.Type != watch.Deleted {
		write.version = object.GetResourceVersion()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if write == m.own && (event.Type == watch.Deleted) == (m.own.version == "") {
		m.own = ownWrite{}
		return false
	}
	m.direct = append(m.direct, event)
	m.waiting[write.name]++
	return len(m.direct) == 1
}

// next removes and returns the oldest direct write.
func (m *mirror) next() (watch.Event, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.direct) == 0 {
		return watch.Event{}, false
	}
	event := m.direct[0]
	m.direct = m.direct[1:]
	m.waiting[cache.MetaObjectToName(event.Object.(metav1.Object))]--
	return event, true
}

// overwritten reports whether a direct write of the object waits.
func (m *mirror) overwritten(name objectName) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.waiting[name] > 0
}

func (m *mirror) expect(write ownWrite) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.own = write
}

// put copies an object to the Tracker, unless that would undo a direct write.
// That is the only way for it to fail, and the server then stores that write
// next, so there is no error to report.
func (m *mirror) put(stored *object) {
	name := stored.name()
	m.expect(ownWrite{name, stored.GetResourceVersion()})
	defer m.expect(ownWrite{})
	write := conditional{stored.typed, func() bool { return !m.overwritten(name) }}
	if err := m.tracker.Update(m.gvr, write, name.Namespace); apierrors.IsNotFound(err) {
		_ = m.tracker.Create(m.gvr, write, name.Namespace)
	}
}

// remove is put for a deletion.
func (m *mirror) remove(name objectName) {
	m.expect(ownWrite{name: name})
	defer m.expect(ownWrite{})
	if !m.overwritten(name) {
		_ = m.tracker.Delete(m.gvr, name.Namespace, name.Name)
	}
}

// conditional makes a Tracker's write atomic with a test. The Tracker copies
// its argument while it is locked, and refuses a copy that has no metadata.
type conditional struct {
	runtime.Object
	proceed func() bool
}

func (c conditional) DeepCopyObject() runtime.Object {
	if !c.proceed() {
		return &metav1.Status{}
	}
	return c.Object.DeepCopyObject()
}

package fakeserver

import (
	"fmt"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"
)

// Clientset is a generated fake clientset, or the dynamic fake.
type Clientset interface {
	PrependReactor(verb, resource string, reaction clienttesting.ReactionFunc)
	PrependWatchReactor(resource string, reaction clienttesting.WatchReactionFunc)
	Tracker() clienttesting.ObjectTracker
}

// Server answers the requests of some fake clientsets. They share its faults,
// but each keeps its own objects. Its methods are safe for concurrent use,
// except that Settle belongs to the test's own goroutine.
type Server struct {
	t testing.TB

	// mu guards what follows, and every resource and watcher. Nothing sleeps
	// while holding it, since a wait for a mutex stops virtual time.
	mu          sync.Mutex
	ended       bool
	version     uint64 // the latest resourceVersion, which all resources share as in etcd
	resources   []*resource
	lags        map[string]time.Duration
	lostReplies []clienttesting.SimpleReactor // used only to match a verb and resource
	disturbance *disturbance                  // nil unless Disturb is in effect
	activity    *activity                     // nil unless Settle is running
}

// Serve takes over the clientsets until the test ends. Call it before any
// informer starts, and inside the synctest bubble if there is one. Reactors
// that are prepended afterwards come before the server; earlier ones are hidden
// by it.
func Serve(t testing.TB, clientsets ...Clientset) *Server {
	t.Helper()
	if len(clientsets) == 0 {
		t.Fatal("fakeserver: Serve was given no clientset")
	}
	s := &Server{t: t, version: 1, lags: map[string]time.Duration{}}
	t.Cleanup(s.end)
	for _, clientset := range clientsets {
		b, err := newBackend(s, clientset.Tracker())
		if err != nil {
			t.Fatalf("fakeserver: serve %T: %v", clientset, err)
		}
		clientset.PrependReactor("*", "*", b.react)
		clientset.PrependWatchReactor("*", b.reactToWatch)
	}
	return s
}

// end stops every goroutine and timer, as a synctest bubble requires. Requests
// are still answered, because a controller may take a moment to stop.
func (s *Server) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	s.endFaults()
	for _, r := range s.resources {
		r.stop()
	}
}

// backend serves one clientset.
type backend struct {
	server    *Server
	tracker   tracker
	resources map[schema.GroupVersionResource]*resource
}

func newBackend(s *Server, objects clienttesting.ObjectTracker) (*backend, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := &backend{server: s, tracker: inspect(objects), resources: map[schema.GroupVersionResource]*resource{}}
	for gvr, kind := range b.tracker.kinds() {
		r, err := b.add(gvr)
		if err != nil {
			return nil, err
		}
		r.kind = kind
		if seeded, _ := b.tracker.list(gvr, kind); len(seeded) > 0 {
			if err := r.catchUp(); err != nil {
				return nil, err
			}
		}
	}
	return b, nil
}

func (b *backend) add(gvr schema.GroupVersionResource) (*resource, error) {
	m, err := newMirror(b.tracker.plain, gvr)
	if err != nil {
		return nil, err
	}
	r := &resource{backend: b, gvr: gvr, mirror: m}
	b.resources[gvr] = r
	return r, nil
}

// resourceOf returns the resource that action is about, with all that the test
// has written to the Tracker so far.
func (b *backend) resourceOf(action clienttesting.Action) (r *resource, err error) {
	if r = b.resources[action.GetResource()]; r == nil {
		if r, err = b.add(action.GetResource()); err != nil {
			return nil, err
		}
	}
	if list, ok := action.(clienttesting.ListActionImpl); ok {
		r.kind = list.Kind
	}
	return r, r.catchUp()
}

func (b *backend) react(action clienttesting.Action) (bool, runtime.Object, error) {
	if _, generic := action.(clienttesting.GenericActionImpl); generic {
		return false, nil, nil // such as a Pod's log, which the fake makes up
	}
	s := b.server
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := b.resourceOf(action)
	if err != nil {
		return true, nil, err
	}
	if action.GetSubresource() == "scale" {
		return true, nil, apierrors.NewBadRequest(fmt.Sprintf("fakeserver: %s/scale is not served; prepend a reactor for it", r.gvr.Resource))
	}
	reply, err := s.answer(r, action)
	return true, reply, err
}

func (s *Server) answer(r *resource, action clienttesting.Action) (runtime.Object, error) {
	switch action := action.(type) {
	case clienttesting.GetActionImpl:
		stored, err := r.get(nameIn(action, action.Name))
		return stored.reply(), err
	case clienttesting.ListActionImpl:
		return r.list(action)
	}
	if err := s.disturbance.refusal(r.gvr.Resource); err != nil {
		return nil, err
	}
	reply, err := r.write(action)
	if err != nil {
		return nil, err
	}
	if s.takeLostReply(action) {
		return nil, apierrors.NewTimeoutError("fakeserver: the reply was lost", 0)
	}
	return reply, nil
}

func (b *backend) reactToWatch(action clienttesting.Action) (bool, watch.Interface, error) {
	request, ok := action.(clienttesting.WatchActionImpl)
	if !ok {
		return false, nil, nil
	}
	b.server.mu.Lock()
	defer b.server.mu.Unlock()
	r, err := b.resourceOf(action)
	if err != nil {
		return true, nil, err
	}
	w, err := r.watch(request)
	return true, w, err
}

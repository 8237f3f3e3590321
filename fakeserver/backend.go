package fakeserver

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"
)

// backend serves one clientset.
type backend struct {
	server    *Server
	tracker   tracker
	resources map[schema.GroupVersionResource]*resource
}

// newBackend prepares every resource of the scheme, while nothing else writes to
// the Tracker, and starts those that have seeded objects. The others start with
// their first request, so that they cost no goroutine.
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
	switch action.(type) {
	case clienttesting.ActionImpl, clienttesting.GenericActionImpl:
		// These are discovery and a Pod's log, which the fake answers by itself.
		return false, nil, nil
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

package fakeserver

import (
	"context"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/apirequest"
)

// backend serves one clientset.
type backend struct {
	server    *Server
	tracker   tracker
	resources map[schema.GroupVersionResource]*fakeResource
}

// newBackend prepares every resource of the scheme, while nothing else writes to
// the Tracker, and starts those that have seeded objects. The others start with
// their first request, so that they cost no goroutine.
func newBackend(s *Server, objects clienttesting.ObjectTracker) (*backend, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := &backend{server: s, tracker: inspect(objects), resources: map[schema.GroupVersionResource]*fakeResource{}}
	for gvr, kind := range b.tracker.kinds() {
		f, err := b.add(gvr)
		if err != nil {
			return nil, err
		}
		f.listKind = kind
		if seeded, _ := b.tracker.list(gvr, kind); len(seeded) > 0 {
			if err := f.catchUp(); err != nil {
				return nil, err
			}
		}
	}
	return b, nil
}

func (b *backend) add(gvr schema.GroupVersionResource) (*fakeResource, error) {
	m, err := newMirror(b.tracker.plain, gvr)
	if err != nil {
		return nil, err
	}
	f := &fakeResource{backend: b, gvr: gvr, mirror: m}
	b.resources[gvr] = f
	return f, nil
}

// resourceOf returns a resource with all that the test has written to the Tracker
// so far. listKind is empty unless a list has named it.
func (b *backend) resourceOf(gvr schema.GroupVersionResource, listKind schema.GroupVersionKind) (_ *resource, err error) {
	f := b.resources[gvr]
	if f == nil {
		if f, err = b.add(gvr); err != nil {
			return nil, err
		}
	}
	if !listKind.Empty() {
		f.listKind = listKind
	}
	err = f.catchUp()
	return f.resource, err
}

// requestOf returns the request that action stands for, and its resource.
func (b *backend) requestOf(action clienttesting.Action) (*resource, *request, error) {
	list, _ := action.(clienttesting.ListActionImpl)
	r, err := b.resourceOf(action.GetResource(), list.Kind)
	if err != nil {
		return nil, nil, err
	}
	req := &request{sender: byController}
	req.Request, err = apirequest.FromAction(action, r.fake.kindOf(b.tracker.typeOf(r.fake.listKind)).Custom)
	if body, ok := action.(clienttesting.CreateAction); ok && err == nil { // An update has the same method.
		req.kind = r.fake.kindOf(reflect.TypeOf(body.GetObject()).Elem())
	}
	if req.Subresource == "scale" {
		err = apierrors.NewBadRequest(fmt.Sprintf("fakeserver: %s/scale is not served for a fake clientset; prepend a reactor for it, or use New", r.name.Resource))
	}
	if err != nil {
		r.report(req, err)
	}
	return r, req, err
}

func (b *backend) react(action clienttesting.Action) (bool, runtime.Object, error) {
	switch action.(type) {
	case clienttesting.ActionImpl, clienttesting.GenericActionImpl:
		// These are discovery and a Pod's log, which the fake answers by itself.
		return false, nil, nil
	}
	b.server.mu.Lock()
	defer b.server.mu.Unlock()
	r, req, err := b.requestOf(action)
	if err != nil {
		return true, nil, err
	}
	var result *object
	switch req.Verb {
	case apirequest.List:
		list, err := b.list(r, req)
		return true, list, err
	case apirequest.Get:
		result, err = r.read(req)
	case apirequest.Delete:
		_, err = r.write(req)
	default:
		result, err = r.write(req)
	}
	if create, ok := action.(clienttesting.CreateActionImpl); ok && req.Subresource != "" && err == nil {
		return true, create.Object, nil
	}
	return true, result.reply(), err
}

func (b *backend) list(r *resource, req *request) (runtime.Object, error) {
	list, err := b.tracker.newList(r.fake.listKind)
	if err != nil {
		return nil, err
	}
	page, err := r.list(req)
	if err != nil {
		return nil, err
	}
	var items []runtime.Object
	for _, stored := range page.items {
		items = append(items, stored.reply())
	}
	if err := meta.SetList(list, items); err != nil {
		return nil, fmt.Errorf("fakeserver: list %s: %w", r.name.Resource, err)
	}
	list.(metav1.ListInterface).SetResourceVersion(page.ResourceVersion)
	return list, nil
}

func (b *backend) reactToWatch(action clienttesting.Action) (bool, watch.Interface, error) {
	if _, ok := action.(clienttesting.WatchActionImpl); !ok {
		return false, nil, nil
	}
	b.server.mu.Lock()
	defer b.server.mu.Unlock()
	r, req, err := b.requestOf(action)
	if err != nil {
		return true, nil, err
	}
	w, err := r.watch(context.Background(), req)
	return true, w, err
}

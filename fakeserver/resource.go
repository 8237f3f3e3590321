package fakeserver

import (
	"cmp"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// resource holds the objects of one resource. The server's lock guards it.
type resource struct {
	server *Server
	name   schema.GroupResource
	fake   *fakeResource // nil unless the resource is a fake clientset's

	// objects has each object in the version in which it was last written.
	objects map[objectName]*object
	history []change
	// expiredAt is the oldest version at which a controller may still start a
	// watch or go on with a list.
	expiredAt uint64
	watchers  []*watcher
}

// change is one stored write. A creation has no old, and a deletion no updated.
type change struct {
	version      uint64
	at           time.Time
	old, updated *object
}

func (c change) name() objectName { return cmp.Or(c.updated, c.old).name() }

func (s *Server) addResource(name schema.GroupResource, fake *fakeResource) *resource {
	r := &resource{server: s, name: name, fake: fake, objects: map[objectName]*object{}}
	s.resources = append(s.resources, r)
	return r
}

// sibling returns another resource of the same cluster or clientset.
func (r *resource) sibling(gvr schema.GroupVersionResource) (*resource, error) {
	if r.fake != nil {
		return r.fake.resourceOf(gvr, schema.GroupVersionKind{})
	}
	return r.server.cluster.resource(gvr.GroupResource()), nil
}

// find returns the object that a request names, in the request's version, or nil.
func (r *resource) find(req *request) (*object, error) {
	if err := r.fake.load(req.Name); err != nil {
		return nil, err
	}
	return r.objects[req.Name].as(req.kind)
}

// get is find with an error for a missing object.
func (r *resource) get(req *request) (*object, error) {
	found, err := r.find(req)
	if found == nil && err == nil {
		err = apierrors.NewNotFound(req.Resource.GroupResource(), req.Name.Name)
	}
	return found, err
}

func (r *resource) store(req *request, updated *object) {
	updated.edit(func(m metav1.Object) { m.SetResourceVersion(formatVersion(r.server.version + 1)) })
	if r.fake != nil {
		r.fake.mirror.put(updated)
	}
	r.record(req, updated.name(), updated)
}

func (r *resource) remove(req *request, name objectName) {
	if r.fake != nil {
		r.fake.mirror.remove(name)
	}
	r.record(req, name, nil)
}

// record makes a change the next version, and tells the watchers.
func (r *resource) record(req *request, name objectName, updated *object) {
	r.server.version++
	c := change{r.server.version, time.Now(), r.objects[name], updated}
	if updated == nil {
		if req.marksAndRemoves {
			c.at = c.at.Add(timeToRemove)
		}
		delete(r.objects, name)
	} else {
		r.objects[name] = updated
	}
	r.history = append(r.history, c)
	for _, w := range r.watchers {
		w.offer(c)
	}
	req.noteStored(c)
	r.server.cluster.follow(r, c)
}

func (r *resource) stop() {
	if r.fake != nil {
		r.fake.mirror.stopFollowing()
	}
	for _, w := range r.watchers {
		w.cancel()
	}
}

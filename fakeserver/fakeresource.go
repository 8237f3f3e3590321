package fakeserver

import (
	"cmp"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/apirequest"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/kinds"
)

// fakeResource ties a resource to the Tracker of a fake clientset, which the test
// may have seeded and may write to. The server's lock guards it. The methods that
// a resource calls do nothing on a nil fakeResource.
type fakeResource struct {
	*backend
	gvr      schema.GroupVersionResource
	listKind schema.GroupVersionKind // empty if the scheme lacks it, until a list names it
	mirror   *mirror
	guessed  *kinds.Kind // the last result of kindOf

	resource *resource // nil until it is first used
	loaded   bool      // whether resource has all that the Tracker had before that
}

func (f *fakeResource) kindOf(goType reflect.Type) *kinds.Kind {
	if f.guessed == nil || f.guessed.GoType != goType {
		f.guessed = kinds.Guess(f.gvr, goType)
	}
	return f.guessed
}

// guessKind sets the kind of a patch. Either of old and config may be nil.
func (f *fakeResource) guessKind(req *request, old *object, config *unstructured.Unstructured) {
	switch {
	case f == nil:
	case old != nil:
		req.kind = old.kind
	case config != nil:
		req.kind = f.kindOf(f.tracker.typeOf(config.GroupVersionKind()))
	default:
		req.kind = f.kindOf(f.tracker.typeOf(f.listKind))
	}
}

func (f *fakeResource) knowsOwners() bool { return f != nil && f.tracker.fieldManaged.IsValid() }

// catchUp stores whatever the Tracker has that the server has not.
func (f *fakeResource) catchUp() error {
	if f.resource == nil {
		f.resource = f.server.addResource(f.gvr.GroupResource(), f)
		if !f.server.ended {
			f.mirror.start(func() { f.server.locked(f.absorbOrFail) })
		}
	}
	if !f.loaded && !f.listKind.Empty() {
		seeded, err := f.tracker.list(f.gvr, f.listKind)
		if err != nil {
			return err
		}
		for _, obj := range seeded {
			if err := f.adopt(obj); err != nil {
				return err
			}
		}
		f.loaded = true
	}
	f.absorbOrFail()
	return nil
}

// load stores one seeded object of a resource that cannot be listed yet.
func (f *fakeResource) load(name objectName) error {
	if f != nil && !f.loaded && f.resource.objects[name] == nil {
		if seeded, err := f.tracker.plain.Get(f.gvr, name.Namespace, name.Name); err == nil {
			return f.adopt(seeded)
		}
	}
	return nil
}

// adopt stores an object that was found in the Tracker, unless the server has it
// or will get it as a direct write.
func (f *fakeResource) adopt(obj runtime.Object) error {
	name := cache.MetaObjectToName(obj.(metav1.Object))
	if f.resource.objects[name] != nil || f.mirror.overwritten(name) {
		return nil
	}
	return f.storeDirect(obj)
}

// absorbOrFail stores the direct writes that wait. Their callers have already
// returned, so an error can only go to the test.
func (f *fakeResource) absorbOrFail() {
	if f == nil {
		return
	}
	for event, ok := f.mirror.next(); ok && !f.server.ended; event, ok = f.mirror.next() {
		name := cache.MetaObjectToName(event.Object.(metav1.Object))
		if event.Type != watch.Deleted {
			if err := f.storeDirect(event.Object); err != nil {
				f.server.t.Errorf("fakeserver: store %s %s from the Tracker: %v", f.gvr.Resource, name, err)
			}
		} else if f.resource.objects[name] != nil {
			req := f.directRequest(apirequest.Delete, name)
			f.resource.record(req, name, nil)
			f.resource.report(req, nil)
		}
	}
}

func (f *fakeResource) directRequest(verb string, name objectName) *request {
	return &request{Request: apirequest.Request{Verb: verb, Resource: f.gvr, Name: name}, sender: byTest}
}

// storeDirect stores an object as the test gave it, status included. It adds
// only what is missing, so a fixture may choose its UID, age and generation.
func (f *fakeResource) storeDirect(obj runtime.Object) error {
	d, err := draftOf(f.kindOf(reflect.TypeOf(obj).Elem()), obj)
	if err != nil {
		return err
	}
	if status := fieldOf(reflect.ValueOf(obj), "Status"); status.IsValid() && status.IsZero() {
		delete(d.Object, "status") // It was never written.
	}
	updated, err := d.finish()
	if err != nil {
		return err
	}
	r, req := f.resource, f.directRequest(apirequest.Update, updated.name())
	old := r.objects[updated.name()]
	if old == nil {
		req.Verb = apirequest.Create
	}
	fillIdentity(old, updated)
	if old != nil && finalized(old, updated) {
		r.remove(req, old.name())
	} else {
		r.store(req, updated)
	}
	r.report(req, nil)
	return nil
}

// fillIdentity gives an object that no request has shaped the UID, creation time
// and generation that it lacks. old may be nil.
func fillIdentity(old, updated *object) {
	uid, created, generation := uuid.NewUUID(), metav1.Now().Rfc3339Copy(), int64(0)
	switch {
	case old != nil && cmp.Or(updated.GetUID(), old.GetUID()) == old.GetUID():
		uid, created, generation = old.GetUID(), old.GetCreationTimestamp(), old.GetGeneration()
		if raisesGeneration(old, updated) {
			generation++
		}
	case updated.kind.Generation.StartsAtOne:
		generation = 1
	}
	updated.edit(func(m metav1.Object) {
		m.SetUID(cmp.Or(m.GetUID(), uid))
		m.SetGeneration(max(m.GetGeneration(), generation))
		if m.GetCreationTimestamp().Time.IsZero() {
			m.SetCreationTimestamp(metav1.NewTime(created.Local()))
		}
	})
}

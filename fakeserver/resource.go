package fakeserver

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
)

// resource holds the objects of one resource of one clientset. The server's
// lock guards it.
type resource struct {
	*backend
	gvr    schema.GroupVersionResource
	kind   schema.GroupVersionKind // empty if the scheme lacks it, until a list names it
	mirror *mirror

	objects map[objectName]*object // nil until the resource is first used
	loaded  bool                   // whether objects has all that the Tracker had before that

	history   []change // every change after expiredAt, for watches that start in the past
	expiredAt uint64
	watchers  []*watcher
}

// change is one stored write. A creation has no old, and a deletion no updated.
type change struct {
	version      uint64
	at           time.Time
	old, updated *object
}

// catchUp stores whatever the Tracker has that the server has not.
func (r *resource) catchUp() error {
	if r.objects == nil {
		r.objects = map[objectName]*object{}
		r.server.resources = append(r.server.resources, r)
		if !r.server.ended {
			r.mirror.start(func() { r.server.locked(r.absorbOrFail) })
		}
	}
	if !r.loaded && !r.kind.Empty() {
		seeded, err := r.tracker.list(r.gvr, r.kind)
		if err != nil {
			return err
		}
		for _, obj := range seeded {
			if err := r.adopt(obj); err != nil {
				return err
			}
		}
		r.loaded = true
	}
	r.absorbOrFail()
	return nil
}

// adopt stores an object that was found in the Tracker, unless the server has it
// or will get it as a direct write.
func (r *resource) adopt(obj runtime.Object) error {
	name := cache.MetaObjectToName(obj.(metav1.Object))
	if r.objects[name] != nil || r.mirror.overwritten(name) {
		return nil
	}
	return r.storeDirect(obj)
}

// absorbOrFail stores the direct writes that wait. Their callers have already
// returned, so an error can only go to the test.
func (r *resource) absorbOrFail() {
	for event, ok := r.mirror.next(); ok && !r.server.ended; event, ok = r.mirror.next() {
		name := cache.MetaObjectToName(event.Object.(metav1.Object))
		if event.Type != watch.Deleted {
			if err := r.storeDirect(event.Object); err != nil {
				r.server.t.Errorf("fakeserver: store %s %s from the Tracker: %v", r.gvr.Resource, name, err)
			}
		} else if old := r.objects[name]; old != nil {
			r.record(old, nil)
		}
	}
}

// storeDirect stores an object as the test gave it, status included. It adds
// only what is missing, so a fixture may choose its UID, age and generation.
func (r *resource) storeDirect(obj runtime.Object) error {
	d, err := draftOf(obj)
	if err != nil {
		return err
	}
	kind := r.rulesFor(d)
	updated, err := d.finish()
	if err != nil {
		return err
	}
	old := r.objects[updated.name()]
	uid, created, generation := uuid.NewUUID(), metav1.Now().Rfc3339Copy(), int64(0)
	switch {
	case old != nil && cmp.Or(updated.GetUID(), old.GetUID()) == old.GetUID():
		uid, created, generation = old.GetUID(), old.GetCreationTimestamp(), old.GetGeneration()
		if kind.raisesGeneration(old, updated) {
			generation++
		}
	case kind.hasGeneration():
		generation = 1
	}
	updated.edit(func(m metav1.Object) {
		m.SetUID(cmp.Or(m.GetUID(), uid))
		m.SetGeneration(max(m.GetGeneration(), generation))
		if m.GetCreationTimestamp().Time.IsZero() {
			m.SetCreationTimestamp(metav1.NewTime(created.Local()))
		}
	})
	if old != nil && finalized(old, updated) {
		r.remove(old)
	} else {
		r.store(old, updated)
	}
	return nil
}

func (r *resource) rulesFor(d *draft) rules { return rulesFor(r.gvr.GroupResource(), d.goType) }

func (r *resource) store(old, updated *object) {
	updated.edit(func(m metav1.Object) { m.SetResourceVersion(formatVersion(r.server.version + 1)) })
	r.mirror.put(updated)
	r.record(old, updated)
}

func (r *resource) remove(old *object) {
	r.mirror.remove(old.name())
	r.record(old, nil)
}

// record makes a change the next version, and tells the watchers.
func (r *resource) record(old, updated *object) {
	name := cmp.Or(updated, old).name()
	if updated == nil {
		delete(r.objects, name)
	} else {
		r.objects[name] = updated
	}
	r.server.version++
	c := change{r.server.version, time.Now(), old, updated}
	r.history = append(r.history, c)
	for _, w := range r.watchers {
		w.offer(c)
	}
	r.server.activity.count(r.gvr.Resource, name)
}

func (r *resource) get(name objectName) (*object, error) {
	if !r.loaded && r.objects[name] == nil {
		if seeded, err := r.tracker.plain.Get(r.gvr, name.Namespace, name.Name); err == nil {
			if err := r.adopt(seeded); err != nil {
				return nil, err
			}
		}
	}
	if stored := r.objects[name]; stored != nil {
		return stored, nil
	}
	return nil, apierrors.NewNotFound(r.gvr.GroupResource(), name.Name)
}

// selected returns the objects that match, in the order of their names.
func (r *resource) selected(s selector) []*object {
	var names []objectName
	for name, stored := range r.objects {
		if s.matches(stored) {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b objectName) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	objects := make([]*object, len(names))
	for i, name := range names {
		objects[i] = r.objects[name]
	}
	return objects
}

// list ignores a limit, as the API server may.
func (r *resource) list(action clienttesting.ListActionImpl) (runtime.Object, error) {
	list, err := r.tracker.newList(action.Kind)
	if err != nil {
		return nil, err
	}
	var items []runtime.Object
	for _, stored := range r.selected(selector{action.Namespace, action.ListRestrictions.Labels, action.ListRestrictions.Fields}) {
		items = append(items, stored.reply())
	}
	if err := meta.SetList(list, items); err != nil {
		return nil, fmt.Errorf("fakeserver: list %s: %w", r.gvr.Resource, err)
	}
	list.(metav1.ListInterface).SetResourceVersion(formatVersion(r.server.version))
	return list, nil
}

func (r *resource) stop() {
	r.mirror.stopFollowing()
	for _, w := range r.watchers {
		w.cancel()
	}
}

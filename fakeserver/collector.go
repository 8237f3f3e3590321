package fakeserver

import (
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// collectionDelay is how long each step of a deletion waits. With no delay, a
// controller whose cache still has the owner would put its dependents back as
// fast as the collector deletes them.
const collectionDelay = time.Second

// collector finishes deletions, in place of Kubernetes' garbage collector, its
// controllers for Namespaces and CRDs, and the kubelet. Each change plans a visit
// to the objects that it may concern, and a visit does what its object needs then.
type collector struct {
	*cluster
	// known has every object that has ever been stored.
	known      map[types.UID]location
	dependents map[types.UID]map[location]bool
	planned    map[location]bool
}

func newCollector(c *cluster) *collector {
	return &collector{cluster: c, known: map[types.UID]location{}, dependents: map[types.UID]map[location]bool{}, planned: map[location]bool{}}
}

func ownersOf(o *object) []metav1.OwnerReference {
	if o == nil {
		return nil
	}
	return o.typed.(metav1.Object).GetOwnerReferences()
}

func (c *collector) follow(key location, stored change) {
	for _, owner := range ownersOf(stored.old) {
		delete(c.dependents[owner.UID], key)
		c.planIfDeleting(c.known[owner.UID])
	}
	for _, owner := range ownersOf(stored.updated) {
		if c.dependents[owner.UID] == nil {
			c.dependents[owner.UID] = map[location]bool{}
		}
		if c.dependents[owner.UID][key] = true; !c.isSolid(owner, key) {
			c.plan(key)
		}
	}
	if stored.updated != nil {
		c.known[stored.updated.GetUID()] = key
		c.planIfDeleting(key)
		return
	}
	for dependent := range c.dependents[stored.old.GetUID()] {
		c.plan(dependent)
	}
	c.planIfDeleting(namespaceOf(key.name))
	c.planIfDeleting(definitionOf(key.resource))
}

func (c *collector) planIfDeleting(key location) {
	if key.in(c.cluster).isDeleting() {
		c.plan(key)
	}
}

func (c *collector) plan(key location) {
	if !c.planned[key] {
		c.planned[key] = true
		c.after(collectionDelay, func() error {
			delete(c.planned, key)
			return c.visit(key)
		})
	}
}

// visit takes one step. If that changes the object, it plans the next.
func (c *collector) visit(key location) error {
	o := key.in(c.cluster)
	switch {
	case o == nil:
		return nil
	case o.isDeleting() && o.hasFinalizer(definitionFinalizer): // The API server does this itself.
		return c.emptyDefinition(key)
	case c.options.NoGarbageCollection:
		return nil
	case !o.isDeleting():
		return c.checkOwners(key)
	case o.inGracePeriod():
		return c.delete(key, metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0)})
	case o.hasFinalizer(metav1.FinalizerOrphanDependents):
		return c.orphanDependents(key)
	case o.hasFinalizer(metav1.FinalizerDeleteDependents):
		return c.deleteDependents(key)
	case o.kind.Is("namespaces"):
		return c.emptyNamespace(key)
	}
	return nil
}

// ownerOf returns the object that a reference leads to, or nil. An owner in
// another namespace does not count, as in Kubernetes.
func (c *collector) ownerOf(reference metav1.OwnerReference, dependent location) *object {
	key := c.known[reference.UID]
	if owner := key.in(c.cluster); owner != nil && owner.GetUID() == reference.UID && slices.Contains([]string{"", dependent.name.Namespace}, key.name.Namespace) {
		return owner
	}
	return nil
}

// isSolid reports whether a reference keeps its dependent. One to an owner that
// never existed does, so that a fixture may name any owner. So does one from a
// cluster-wide object into a namespace, which Kubernetes cannot follow.
func (c *collector) isSolid(reference metav1.OwnerReference, dependent location) bool {
	key, known := c.known[reference.UID]
	if !known || dependent.name.Namespace == "" && key.name.Namespace != "" {
		return true
	}
	owner := c.ownerOf(reference, dependent)
	return owner != nil && !owner.waitsForDependents()
}

// waitsForDependents is false for a nil object.
func (o *object) waitsForDependents() bool {
	return o.isDeleting() && o.hasFinalizer(metav1.FinalizerDeleteDependents)
}

// checkOwners deletes an object that has no solid owner left, and otherwise drops
// its references to the others.
func (c *collector) checkOwners(key location) error {
	o := key.in(c.cluster)
	all := ownersOf(o)
	solid := slices.DeleteFunc(slices.Clone(all), func(owner metav1.OwnerReference) bool { return !c.isSolid(owner, key) })
	switch {
	case len(solid) == len(all) || o.isDeleting():
		return nil
	case len(solid) > 0:
		return c.edit(key, func(d *draft) { d.SetOwnerReferences(solid) })
	}
	policy := metav1.DeletePropagationBackground
	dependents := c.dependentsOf(o)
	if awaited := slices.ContainsFunc(all, func(owner metav1.OwnerReference) bool { return c.ownerOf(owner, key) != nil }); awaited && len(dependents) > 0 {
		policy = metav1.DeletePropagationForeground
		if slices.ContainsFunc(dependents, func(dependent location) bool { return dependent.in(c.cluster).waitsForDependents() }) {
			// The owners may form a circle, in which each would wait for the next.
			if err := c.edit(key, unblockOwners); err != nil {
				return err
			}
		}
	} else if o.hasFinalizer(metav1.FinalizerOrphanDependents) || o.hasFinalizer(metav1.FinalizerDeleteDependents) {
		policy = propagation(o, metav1.DeleteOptions{})
	}
	return c.delete(key, metav1.DeleteOptions{PropagationPolicy: &policy})
}

func unblockOwners(d *draft) {
	owners := d.GetOwnerReferences()
	for i := range owners {
		owners[i].BlockOwnerDeletion = ptr.To(false)
	}
	d.SetOwnerReferences(owners)
}

func (c *collector) dependentsOf(o *object) []location {
	return slices.SortedFunc(maps.Keys(c.dependents[o.GetUID()]), compareLocations)
}

func (c *collector) orphanDependents(key location) (err error) {
	owner := key.in(c.cluster)
	for _, dependent := range c.dependentsOf(owner) {
		err = errors.Join(err, c.edit(dependent, func(d *draft) {
			d.SetOwnerReferences(slices.DeleteFunc(d.GetOwnerReferences(), func(other metav1.OwnerReference) bool { return other.UID == owner.GetUID() }))
		}))
	}
	return errors.Join(err, c.dropFinalizer(key, metav1.FinalizerOrphanDependents))
}

func (c *collector) deleteDependents(key location) (err error) {
	owner, blocked := key.in(c.cluster), false
	for _, dependent := range c.dependentsOf(owner) {
		err = errors.Join(err, c.checkOwners(dependent))
		blocked = blocked || slices.ContainsFunc(ownersOf(dependent.in(c.cluster)), func(reference metav1.OwnerReference) bool {
			return reference.UID == owner.GetUID() && ptr.Deref(reference.BlockOwnerDeletion, false)
		})
	}
	if blocked || err != nil {
		return err
	}
	return c.dropFinalizer(key, metav1.FinalizerDeleteDependents)
}

func (c *collector) emptyNamespace(key location) error {
	if empty, err := c.deleteAll(func(other location) bool { return other.name.Namespace == key.name.Name }); !empty || err != nil {
		return err
	}
	o := key.in(c.cluster)
	namespace := o.reply().(*corev1.Namespace)
	namespace.Spec.Finalizers = without(namespace.Spec.Finalizers, corev1.FinalizerKubernetes)
	return c.resource(key.resource).updateAsCluster(o, "finalize", namespace)
}

func (c *collector) emptyDefinition(key location) error {
	defined := schema.ParseGroupResource(key.name.Name)
	if empty, err := c.deleteAll(func(other location) bool { return other.resource == defined }); !empty || err != nil {
		return err
	}
	return c.dropFinalizer(key, definitionFinalizer)
}

// deleteAll deletes the objects that match, and reports whether all are gone.
func (c *collector) deleteAll(matches func(location) bool) (empty bool, err error) {
	empty = true
	for _, r := range c.server.resources {
		for _, name := range sortedNames(r.objects) {
			key := location{r.name, name}
			if !matches(key) {
				continue
			}
			if !r.objects[name].isDeleting() {
				err = errors.Join(err, c.delete(key, metav1.DeleteOptions{PropagationPolicy: ptr.To(metav1.DeletePropagationBackground)}))
			}
			empty = empty && r.objects[name] == nil
		}
	}
	return empty, err
}

func (c *collector) dropFinalizer(key location, name string) error {
	return c.edit(key, func(d *draft) { d.SetFinalizers(without(d.GetFinalizers(), name)) })
}

func (c *collector) edit(key location, change func(*draft)) error {
	old := key.in(c.cluster)
	d := old.draft()
	change(d)
	return c.resource(key.resource).updateAsCluster(old, "", &d.Unstructured)
}

func (c *collector) delete(key location, options metav1.DeleteOptions) error {
	err := c.resource(key.resource).deleteAsCluster(key.in(c.cluster), options)
	if apierrors.IsForbidden(err) { // Some Namespaces cannot be deleted.
		return nil
	}
	return err
}

package typemeta

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
)

// ControllerRef returns the reference that makes owner the controller of
// another object, as [metav1.NewControllerRef] does. It never writes to owner.
// The reference sets blockOwnerDeletion; see [Filler.SetController] for the
// permission that this can need.
func (f *Filler) ControllerRef(owner runtime.Object) (metav1.OwnerReference, error) {
	ref, _, err := f.controllerRef(owner)
	return ref, err
}

func (f *Filler) controllerRef(owner runtime.Object) (ref metav1.OwnerReference, namespace string, err error) {
	gvk, err := f.GVK(owner)
	if err != nil {
		return ref, "", err
	}
	metadata, err := meta.Accessor(owner)
	if err != nil {
		return ref, "", fmt.Errorf("typemeta: refer to %T as an owner: %w", owner, err)
	}
	return *metav1.NewControllerRef(metadata, gvk), metadata.GetNamespace(), nil
}

// SetController makes owner the controller of child. It replaces a reference of
// the same group, kind and name, and keeps all others. It never writes to owner,
// and on error not to child either. Set the child's namespace first.
//
// It refuses an owner in another namespace, whose child the garbage collector
// would delete; a namespaced owner of a child with no namespace, which would
// never be collected; and a second controller, which the API server would refuse.
//
// The reference sets blockOwnerDeletion. A cluster with the admission plugin
// OwnerReferencesPermissionEnforcement, such as OpenShift, refuses such a child
// unless the controller may update the owner's finalizers subresource, as in
// "deployments/finalizers".
func (f *Filler) SetController(owner runtime.Object, child metav1.Object) error {
	ref, namespace, err := f.controllerRef(owner)
	if err != nil {
		return err
	}
	if nilcheck.IsNil(child) {
		return fmt.Errorf("typemeta: set controller of %T: the child is nil", child)
	}
	if err := checkController(ref, namespace, child); err != nil {
		name := cmp.Or(child.GetName(), child.GetGenerateName())
		return fmt.Errorf("typemeta: make %s %q the controller of %q: %w",
			ref.Kind, cache.NewObjectName(namespace, ref.Name), cache.NewObjectName(child.GetNamespace(), name), err)
	}

	// A shallow copy of a cached object shares this slice with the cache.
	refs := slices.Clone(child.GetOwnerReferences())
	isOwner := func(other metav1.OwnerReference) bool { return sameOwner(other, ref) }
	position := slices.IndexFunc(refs, isOwner)
	if position < 0 {
		position = len(refs)
	}
	child.SetOwnerReferences(slices.Insert(slices.DeleteFunc(refs, isOwner), position, ref))
	return nil
}

func checkController(ref metav1.OwnerReference, namespace string, child metav1.Object) error {
	switch {
	case namespace == "" || namespace == child.GetNamespace():
	case child.GetNamespace() == "":
		return errors.New("the child has no namespace, and only a cluster-scoped object can own such a one")
	default:
		return errors.New("the owner is in another namespace, so the garbage collector would delete the child")
	}
	if current := metav1.GetControllerOfNoCopy(child); current != nil && !sameOwner(*current, ref) {
		return fmt.Errorf("the child is already controlled by %s %q of %s", current.Kind, current.Name, current.APIVersion)
	}
	return nil
}

// sameOwner ignores the version and the UID, so that a reference follows its
// owner through an upgrade of the API, or a restore from a backup.
func sameOwner(a, b metav1.OwnerReference) bool {
	groupKind := func(ref metav1.OwnerReference) schema.GroupKind {
		return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
	}
	return a.Name == b.Name && groupKind(a) == groupKind(b)
}

package queue

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
	"github.com/ctrlsync/ctrlsync/queue/internal/change"
)

// Settled reports whether the status of obj says that no work is left, so that
// after a restart it can wait for its time in the window. It errs towards syncing.
// All of these must hold:
//
//   - The object is not being deleted.
//   - Its generation is above zero, and equals status.observedGeneration or,
//     without that, the lowest observedGeneration in its conditions.
//   - Each of Ready, Available, Synced, Accepted and Programmed is True or absent.
//   - None of Reconciling, Stalled and Degraded is True.
//   - Progressing is not True. Healthy workloads keep it so, and it is therefore
//     ignored beside Ready or Available, or if its reason ends in "Available".
//   - Each condition of any other type is True, unless one of the first five is.
//
// It does not look at the kind; see [DefaultSettled].
func Settled(obj metav1.Object) bool { return change.Settled(obj) }

// DefaultSettled is [Settled], except that it is false for Kubernetes' own kinds. Their
// observed generation is that of Kubernetes' own controller, so a Deployment that was
// edited while yours was down would look settled.
func DefaultSettled(obj metav1.Object) bool { return Settled(obj) && !change.IsBuiltIn(obj) }

// ChangedOutsideStatus reports whether anything but the status differs between
// two versions of an object. A new generation or the start of a deletion
// counts; the resourceVersion and managedFields never do.
//
// As [Options.Changed] it saves the sync that follows each status write. That is
// safe only if those writes are reported to [Queue.Track], and no sync acts on
// a change to the status. Otherwise a sync can read a status that is out of
// date, leave it as it is, and never be run again.
func ChangedOutsideStatus(old, new metav1.Object) bool {
	return nilcheck.IsNil(old) || nilcheck.IsNil(new) || change.ReplacedOrDeleted(old, new) ||
		old.GetGeneration() != new.GetGeneration() || change.Between(old, new).OutsideStatus
}

func metadataOf(obj any) (metav1.Object, bool) {
	if nilcheck.IsNil(obj) {
		return nil, false
	}
	metadata, err := meta.Accessor(obj)
	return metadata, err == nil
}

// lastKnownState returns the object of a deletion, which a tombstone may lack.
func lastKnownState(obj any) (metav1.Object, bool) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	return metadataOf(obj)
}

package queue

import (
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// ChangedOutsideStatus reports whether anything but the status differs between
// two versions of an object. A new generation or the start of a deletion
// counts; the resourceVersion and managedFields never do.
//
// As [Options.Changed] it saves the sync that follows each status write. That is
// safe only if those writes are reported to [Queue.Track], and no sync acts on
// a change to the status. Otherwise a sync can read a status that is out of
// date, leave it as it is, and never be run again.
func ChangedOutsideStatus(old, new metav1.Object) bool {
	return isNil(old) || isNil(new) || replacedOrDeleted(old, new) ||
		old.GetGeneration() != new.GetGeneration() || contentChangedOutsideStatus(old, new)
}

// isReplay reports whether an update comes from a resync or a relist.
//
// Fake clientsets leave the resourceVersion as the test set it, if it set one,
// so there an equal version proves nothing. Unlike a server they set no
// creation time, which gives them away.
func isReplay(old, updated metav1.Object) bool {
	if reflect.TypeOf(updated).Kind() == reflect.Pointer && old == updated {
		return true
	}
	version, created := updated.GetResourceVersion(), updated.GetCreationTimestamp()
	return version != "" && version == old.GetResourceVersion() && (!created.IsZero() || reflect.DeepEqual(old, updated))
}

// replacedOrDeleted reports whether the object was deleted and made again during
// a gap in the watch, or its deletion has just begun.
func replacedOrDeleted(old, updated metav1.Object) bool {
	return old.GetUID() != updated.GetUID() || old.GetDeletionTimestamp() == nil && updated.GetDeletionTimestamp() != nil
}

// lostStatus reports whether the observed generation went back, as it does after
// a restore from backup.
func lostStatus(old, updated metav1.Object) bool {
	return observedGenerationOf(updated).value < observedGenerationOf(old).value
}

// contentChangedOutsideStatus does not look at the generation, because some
// changes leave it alone: binding a Pod is one.
func contentChangedOutsideStatus(old, updated metav1.Object) bool {
	return metadataChanged(old, updated) || bodyChanged(old, updated)
}

func metadataChanged(old, updated metav1.Object) bool {
	sameOwner := func(a, b metav1.OwnerReference) bool { return reflect.DeepEqual(a, b) }
	return !maps.Equal(old.GetLabels(), updated.GetLabels()) ||
		!maps.Equal(old.GetAnnotations(), updated.GetAnnotations()) ||
		!slices.Equal(old.GetFinalizers(), updated.GetFinalizers()) ||
		!slices.EqualFunc(old.GetOwnerReferences(), updated.GetOwnerReferences(), sameOwner) ||
		!ptr.Equal(old.GetDeletionGracePeriodSeconds(), updated.GetDeletionGracePeriodSeconds())
}

func bodyChanged(old, updated metav1.Object) bool {
	switch updated.(type) {
	case *metav1.PartialObjectMetadata, *metav1.ObjectMeta:
		// The body is not here to compare, so only a generation can speak for it.
		return updated.GetGeneration() == 0
	}
	before, after := contentOf(old), contentOf(updated)
	if before.Type() != after.Type() {
		return true
	}
	for name, pair := range pairedFields(before, after) {
		switch name {
		case "apiVersion", "kind", "metadata", "status":
		default:
			if compare(pair.before, pair.after, false) != same {
				return true
			}
		}
	}
	return false
}

func compareStatus(old, updated metav1.Object) difference {
	return compare(statusOf(old), statusOf(updated), false)
}

// statusMayMatter judges an update in which nothing outside the status changed.
func statusMayMatter(old, updated metav1.Object) bool {
	switch compareStatus(old, updated) {
	case same:
		// What changed may be what this cache leaves out, as a metadata-only
		// informer or a transform does. The sync may still read it from the server.
		return old.GetResourceVersion() != updated.GetResourceVersion()
	case cosmetic:
		return false
	case material:
	}
	return true
}

// Package change says what an update did to an object, and what an object's status
// says about the work that is left. It reads typed and unstructured objects alike,
// and writes to neither.
package change

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlsync/ctrlsync/internal/compare"
)

// Kind is a class of update. The first that fits applies.
type Kind uint8

const (
	// Replayed is a resync or a relist.
	Replayed Kind = iota
	// Replaced is a new UID, or the beginning of a deletion.
	Replaced
	// StatusLost is an observed generation that went back, as it does after a
	// restore from backup.
	StatusLost
	// Edited is a new generation that no write of the status explains.
	Edited
	// StatusAndGeneration is a write of the status that raised the generation, as
	// each does on a custom resource with no status subresource.
	StatusAndGeneration
	// Rejected and Accepted are the verdicts of the user's filter.
	Rejected
	Accepted
	// OutsideStatus is a change to the metadata or the spec within one generation.
	OutsideStatus
	// TimesAndMessages is a change to the status in which only times that were
	// already set, or the messages of conditions, differ.
	TimesAndMessages
	// Status is any other change to the status. It is also a new resourceVersion with
	// nothing to show for it: what changed may be what this cache leaves out, as a
	// metadata-only informer or a transform does, and a sync may read it from the server.
	Status
	// Nothing is an update with no new resourceVersion and no new content, from a fake.
	Nothing
)

// Change is one update, classified.
type Change struct {
	Kind Kind
	// FreshStart says that a user has acted, so the object's earlier troubles say
	// nothing about its next sync.
	FreshStart bool
	// Diff is empty where the Kind is Replayed or Rejected, which need no comparison.
	Diff Diff
}

// Classify asks filter, if there is one, about an update that keeps the generation.
func Classify(old, updated metav1.Object, filter func(old, updated metav1.Object) bool) Change {
	if IsReplay(old, updated) {
		return Change{Kind: Replayed}
	}
	replaced, lostStatus := ReplacedOrDeleted(old, updated), LostStatus(old, updated)
	newGeneration := old.GetGeneration() != updated.GetGeneration()
	filtered := filter != nil && !replaced && !lostStatus && !newGeneration
	if filtered && !filter(old, updated) {
		return Change{Kind: Rejected}
	}

	diff := Between(old, updated)
	edited := newGeneration && (diff.OutsideStatus || diff.Status == Same)
	c := Change{FreshStart: replaced || edited, Diff: diff}
	switch {
	case replaced:
		c.Kind = Replaced
	case lostStatus:
		c.Kind = StatusLost
	case edited:
		c.Kind = Edited
	case newGeneration:
		c.Kind = StatusAndGeneration
	case filtered:
		c.Kind = Accepted
	case diff.OutsideStatus:
		c.Kind = OutsideStatus
	case diff.Status == Cosmetic:
		c.Kind = TimesAndMessages
	case diff.Status == Material, old.GetResourceVersion() != updated.GetResourceVersion():
		c.Kind = Status
	default:
		c.Kind = Nothing
	}
	return c
}

// IsReplay reports whether an update comes from a resync or a relist.
//
// Fake clientsets leave the resourceVersion as the test set it, if it set one,
// so there an equal version proves nothing. Unlike a server they set no
// creation time, which gives them away.
func IsReplay(old, updated metav1.Object) bool {
	if reflect.TypeOf(updated).Kind() == reflect.Pointer && old == updated {
		return true
	}
	if ReplacedOrDeleted(old, updated) {
		return false // A restore from backup lets the server use a version twice.
	}
	version, created := updated.GetResourceVersion(), updated.GetCreationTimestamp()
	return version != "" && version == old.GetResourceVersion() && (!created.IsZero() || compare.Equal(old, updated))
}

// HasNewContent reports whether the two sides of a replay differ.
func HasNewContent(old, updated metav1.Object) bool {
	return !compare.Equal(old, updated) && (old.GetGeneration() != updated.GetGeneration() || len(Between(old, updated).Paths) > 0)
}

// ReplacedOrDeleted reports whether the object was deleted and made again during
// a gap in the watch, or its deletion has just begun.
func ReplacedOrDeleted(old, updated metav1.Object) bool {
	return old.GetUID() != updated.GetUID() || old.GetDeletionTimestamp() == nil && updated.GetDeletionTimestamp() != nil
}

// LostStatus reports whether the observed generation went back.
func LostStatus(old, updated metav1.Object) bool {
	return observedGenerationOf(updated).value < observedGenerationOf(old).value
}

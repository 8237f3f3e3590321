// Package seen decides whether an informer's cache shows a write.
package seen

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// outcome is what a write did to its object, and so what the cache must show.
type outcome uint8

const (
	stored outcome = iota
	deleted
	// When an update removes the last finalizer, the server deletes the object
	// and answers with the version that it had before. That version alone would
	// pass for seen while the cache still shows the finalizer.
	finalizersRemoved
)

// Write is a write that a cache may not show yet. It does not lock.
type Write struct {
	Name    string // Name is the object's key in the store.
	Version Version

	uid     types.UID
	outcome outcome
	reached bool // reached says that the cache has been at Version or later.
	left    bool // left says that the object has left the cache since then.
}

// Stored returns the write that the server answered with obj.
func Stored(obj metav1.Object) Write {
	if obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0 {
		return newWrite(obj, finalizersRemoved)
	}
	return newWrite(obj, stored)
}

// Deleted returns the deletion of obj.
func Deleted(obj metav1.Object) Write { return newWrite(obj, deleted) }

func newWrite(obj metav1.Object, did outcome) Write {
	return Write{Name: cache.MetaObjectToName(obj).String(), Version: ParseVersion(obj.GetResourceVersion()), uid: obj.GetUID(), outcome: did}
}

// Deletes reports whether the write removes its object.
func (w *Write) Deletes() bool { return w.outcome != stored }

// NoteEvent is given an event about the write's name, and whether that is a deletion.
// The store may have moved on since, and may have lost the object or got it back.
func (w *Write) NoteEvent(obj metav1.Object, deletion bool) {
	if VersionOf(obj).AtLeast(w.Version) {
		w.reached = true
		w.left = w.left || deletion && obj.GetUID() == w.uid
	}
}

// Reached reports whether the cache has been at the write's version. A deletion can
// have been reached and not yet be shown.
func (w *Write) Reached() bool { return w.reached }

// Shown reports whether the cache shows the write. cached is what the store has
// under the write's name, or nil. passed is a version that the cache had passed
// before cached was read.
func (w *Write) Shown(cached metav1.Object, passed Version) bool {
	if version := VersionOf(cached); version != NoVersion && cached.GetUID() == w.uid {
		// The object itself is better evidence than the version of the whole cache.
		passed = version
	}
	w.reached = w.reached || passed.AtLeast(w.Version) || VersionOf(cached).AtLeast(w.Version)
	if !w.reached || w.left || cached == nil || cached.GetUID() != w.uid {
		return w.reached
	}
	switch w.outcome {
	case deleted:
		return cached.GetDeletionTimestamp() != nil
	case finalizersRemoved:
		return len(cached.GetFinalizers()) == 0
	case stored:
	}
	return true
}

// VersionOf returns NoVersion for nil.
func VersionOf(obj metav1.Object) Version {
	if obj == nil {
		return NoVersion
	}
	return ParseVersion(obj.GetResourceVersion())
}

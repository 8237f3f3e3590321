package queue

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// metadata reads the object of an event, and logs a value that is none.
func (e *Enqueuer[K]) metadata(obj any) (metav1.Object, bool) {
	metadata, ok := metadataOf(obj)
	if !ok {
		e.opts.Logger.Error(nil, "Cannot enqueue for a value that has no object metadata", "type", fmt.Sprintf("%T", obj))
	}
	return metadata, ok
}

// deletedName trusts a tombstone's key, because its object may be missing.
func (e *Enqueuer[K]) deletedName(obj any) (cache.ObjectName, bool) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		name, err := cache.ParseObjectName(tombstone.Key)
		if err != nil {
			e.opts.Logger.Error(err, "Cannot enqueue for a tombstone")
		}
		return name, err == nil
	}
	deleted, ok := e.metadata(obj)
	if !ok {
		return cache.ObjectName{}, false
	}
	return cache.MetaObjectToName(deleted), true
}

func metadataOf(obj any) (metav1.Object, bool) {
	if isNil(obj) {
		return nil, false
	}
	metadata, err := meta.Accessor(obj)
	return metadata, err == nil
}

// isNil also sees a nil pointer inside an interface.
func isNil[T any](value T) bool {
	v := reflect.ValueOf(value)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

// lastKnownState returns the object of a deletion, which a tombstone may lack.
func lastKnownState(obj any) (metav1.Object, bool) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	return metadataOf(obj)
}

package queue

import (
	"fmt"
	"hash/maphash"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
	"github.com/ctrlsync/ctrlsync/queue/internal/change"
	"github.com/ctrlsync/ctrlsync/queue/internal/record"
)

// Cause is an event as [Queue.Explain] tells it: a kind, a name and the paths of the
// fields that changed. It holds no value from the object, and no reference to it. The
// zero Cause is unknown.
//
// An [Enqueuer] notes its causes itself. Only a handler of your own needs this type.
type Cause struct {
	reason record.Wake
	event  record.Event // event is set if the reason is ByEvent.
}

// CauseOf describes an event. old is nil for a creation, and new for a deletion. It
// compares the two objects, so call it once for an event, and only if that enqueues.
func CauseOf(old, new metav1.Object) Cause {
	switch {
	case nilcheck.IsNil(old) && nilcheck.IsNil(new):
		return Cause{}
	case nilcheck.IsNil(old):
		return Cause{record.ByEvent, record.NewEvent(record.Created, new, nil)}
	case nilcheck.IsNil(new):
		return Cause{record.ByEvent, record.NewEvent(record.Deleted, old, nil)}
	case change.IsReplay(old, new):
		return Cause{reason: record.ByResync}
	}
	return causeOfUpdate(old, new, change.Between(old, new))
}

func causeOfUpdate(old, updated metav1.Object, diff change.Diff) Cause {
	paths := diff.Paths
	switch {
	case old.GetUID() != updated.GetUID():
		return CauseOf(nil, updated)
	case change.ReplacedOrDeleted(old, updated):
		paths = append([]string{record.DeletionBegun}, paths...)
	case len(paths) > 0:
	case old.GetGeneration() != updated.GetGeneration():
		paths = []string{"metadata.generation"}
	default:
		paths = []string{record.InvisibleChange}
	}
	return Cause{record.ByEvent, record.NewEvent(record.Updated, updated, paths)}
}

// OfPrimary marks an event of the kind that the keys name. A change to the status counts
// towards a loop only there, since a child's status is written by another controller.
func (c Cause) OfPrimary() Cause {
	c.event.Primary = true
	return c
}

// NoteCause says why key is about to be added, for [Queue.Explain]. Call it just before
// the Add. It adds nothing itself.
func (q *Queue[K]) NoteCause(key K, cause Cause) {
	if cause.reason == 0 {
		return
	}
	text := keyText(key)
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.shutDown {
		q.record.NoteCause(text, cause.reason, cause.event)
	}
}

// NoteResult tells the queue how the running sync of key ended, before its Done.
// update.Policy calls it for you. kind and message are for [Queue.Explain], which shows
// the first 200 bytes of the message. While a key is failing, an [Enqueuer] keeps its
// status writes from undoing its backoff; see [Options.StatusPace].
func (q *Queue[K]) NoteResult(key K, kind, message string, failing bool) {
	q.change(key, func(e *entry[K]) {
		if e.sync != nil {
			e.sync.NoteResult(kind, message)
		}
		q.dropTimer(e, failureTimer)
		if failing {
			q.setTimer(e, failureTimer, q.clock.In(failureMemory), wakeUp{})
		}
	})
}

// noteWrite records a write of the running sync of key.
func (q *Queue[K]) noteWrite(key K, obj record.Object, deleted bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if e := q.entries.Get(key); e != nil && e.sync != nil {
		q.record.NoteWrite(e.sync, obj, deleted)
	}
}

func (q *Queue[K]) logLoop(loop *record.Loop) {
	if loop.Recreated {
		q.logger.Info("A key is in a loop: its syncs keep deleting the object that they have just created", "key", loop.Key, "object", loop.Object)
		return
	}
	if len(loop.Fields) == 0 {
		q.logger.Info("A key keeps sending writes that change nothing", "key", loop.Key, "object", loop.Object, "wokenBy", loop.WokenBy)
		return
	}
	values := []any{"key", loop.Key, "object", loop.Object, "fields", strings.Join(loop.Fields, ", ")}
	if loop.Rival != "" {
		values = append(values, "alsoWrittenBy", loop.Rival)
	}
	q.logger.Info("A key is in a loop: its syncs keep writing the fields that wake it", values...)
}

var keySeed = maphash.MakeSeed()

// keyText never reads what a key points to. That can be a whole Secret, or change at this
// moment, or have a String method that takes a lock while the queue's is held.
func keyText[K comparable](key K) string {
	if printsAPointer(reflect.ValueOf(key)) {
		return fmt.Sprintf("%T#%x", key, maphash.Comparable(keySeed, key))
	}
	return record.Key(fmt.Sprint(key))
}

// printsAPointer reports whether fmt could follow a pointer in v. It cannot call the
// methods of a private field, and a value with a String method speaks for itself.
func printsAPointer(v reflect.Value) bool {
	switch {
	case !v.IsValid() || !v.CanInterface():
	case v.Kind() == reflect.Pointer:
		return true
	case v.Kind() == reflect.Interface:
		return printsAPointer(v.Elem())
	case v.Kind() == reflect.Struct && !v.Type().Implements(reflect.TypeFor[fmt.Stringer]()):
		for i := range v.NumField() {
			if printsAPointer(v.Field(i)) {
				return true
			}
		}
	}
	return false
}

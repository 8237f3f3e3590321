package record

import (
	"bytes"
	"hash/maphash"
	"slices"
	"strings"
	"time"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/queue/internal/change"
)

// These limits are in bytes, except for that on fields.
const (
	maxName    = 400 // The longest namespace and name fit, with a kind before them.
	maxPath    = 120
	maxMessage = 200
	maxFields  = 6
)

// Wake is a set of the reasons for a sync. It is small enough to keep for every waiting
// key, which the Events that give the details are not.
type Wake uint8

// These are the reasons.
const (
	ByEvent Wake = 1 << iota
	ByInitialList
	ByResync
	BySpread // BySpread is one of the two above, where the queue was not told which.
	ByPace
	ByRetry
	ByOwnRequest
	ByAdd
)

// Action is what happened to an object.
type Action string

// These are the actions, in the words of the page.
const (
	Created Action = "the creation"
	Updated Action = "an update"
	Deleted Action = "the deletion"
)

// Object names one version of an object, and holds nothing of it.
type Object struct {
	kind, name string
	id         uint64 // id is the same for every version and form of one object.
	version    string
}

var idSeed = maphash.MakeSeed()

// ObjectOf is given the kind to show if obj does not tell its own.
func ObjectOf(obj metav1.Object, kind string) Object {
	name := cache.MetaObjectToName(obj).String()
	if own := change.KindOf(obj); own != "" {
		kind = own
	}
	return Object{
		kind: Text(kind, maxPath), name: Text(name, maxName), version: Text(obj.GetResourceVersion(), maxPath),
		id: maphash.Comparable(idSeed, [2]string{name, string(obj.GetUID())}),
	}
}

func (o Object) String() string { return strings.TrimSpace(o.kind + " " + o.name) }

// Event is an event that woke a key.
type Event struct {
	Object
	// Primary says that the object is of the kind that the keys name.
	Primary bool

	action     Action
	fields     []string
	moreFields bool
	manager    string // manager wrote the first of the fields, if managedFields tell.
	own        bool   // own says that the event shows one of the key's own writes.

	mayBeStatus bool // mayBeStatus says that an InvisibleChange may be one to the status.
}

// NewEvent is given the paths of the fields that an update has changed.
func NewEvent(action Action, obj metav1.Object, paths []string) Event {
	e := Event{Object: ObjectOf(obj, ""), action: action, moreFields: len(paths) > maxFields}
	for _, path := range paths[:min(len(paths), maxFields)] {
		e.fields = append(e.fields, Text(path, maxPath))
	}
	if len(paths) > 0 {
		e.manager = Text(managerOf(obj, paths[0]), maxPath)
		e.mayBeStatus = paths[0] == InvisibleChange && change.MayHideStatus(obj)
	}
	return e
}

// managerOf returns the latest manager to have written fields with the first and the last
// name in path. That is a guess, but to parse each entry would cost more than the rest together.
func managerOf(obj metav1.Object, path string) (manager string) {
	names := strings.Split(strings.ReplaceAll(path, "[]", ""), ".")
	first, last := []byte(`"f:`+names[0]+`":`), []byte(names[len(names)-1]+`":`)
	var latest time.Time
	for _, entry := range obj.GetManagedFields() {
		if entry.FieldsV1 == nil || entry.Time != nil && entry.Time.Time.Before(latest) {
			continue
		}
		if fields, err := entry.FieldsV1.MarshalJSON(); err == nil && bytes.Contains(fields, first) && bytes.Contains(fields, last) {
			if manager = entry.Manager; entry.Time != nil {
				latest = entry.Time.Time
			}
		}
	}
	return manager
}

// repeats reports whether two events differ only in their version and their writer.
func (e Event) repeats(other Event) bool {
	return e.id == other.id && e.action == other.action && slices.Equal(e.fields, other.fields)
}

// Text returns a copy of s that is one line of at most limit bytes, so that it keeps
// no larger string alive and cannot pass for another line of the page.
func Text(s string, limit int) string {
	oneLine := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(s[:min(len(s), limit)], ""))
	return strings.Clone(oneLine)
}

// Key returns the text by which the record knows a key. controller-runtime prints the
// name of an object that has no namespace with a slash before it, which nobody types.
func Key(text string) string { return Text(strings.TrimPrefix(text, "/"), maxName) }

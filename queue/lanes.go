package queue

import (
	"container/list"

	"github.com/ctrlsync/ctrlsync/internal/shrinkmap"
)

// urgentShare is how many urgent keys pass a waiting background key.
const urgentShare = 9

// lane says how soon a key is served. The higher lane wins where two meet.
type lane uint8

const (
	background lane = iota
	urgent
)

// lanes holds the ready keys, and decides which is next.
type lanes[K comparable] struct {
	groupOf func(K) string // groupOf is nil if all keys are one group.
	byLane  [2]rotation
	passed  int // passed counts the urgent keys served while a background key has waited.
}

// rotation is one lane. Its groups are served in rotation, and only those with a
// ready key exist, so neither time nor memory depends on how many others there are.
type rotation struct {
	groups list.List // groups holds each *group, the next to be served first.
	byName shrinkmap.Map[string, *group]
	keys   int
}

// group is the ready keys of one group in one lane, first in, first out.
type group struct {
	name       string
	entries    list.List
	inRotation *list.Element
}

func (l *lanes[K]) len() int { return l.byLane[background].keys + l.byLane[urgent].keys }

func (l *lanes[K]) push(e *entry[K]) {
	var name string
	if l.groupOf != nil {
		name = l.groupOf(e.key)
	}
	r := &l.byLane[e.nextLane]
	g := r.byName.Get(name)
	if g == nil {
		g = &group{name: name}
		g.inRotation = r.groups.PushBack(g)
		r.byName.Set(name, g)
	}
	e.group, e.inGroup = g, g.entries.PushBack(e)
	r.keys++
}

func (l *lanes[K]) remove(e *entry[K]) {
	r, g := &l.byLane[e.nextLane], e.group
	g.entries.Remove(e.inGroup)
	e.group, e.inGroup = nil, nil
	r.keys--
	if g.entries.Len() == 0 {
		r.groups.Remove(g.inRotation)
		r.byName.Delete(g.name)
	}
}

// pop must not be called when there is no ready key.
func (l *lanes[K]) pop() *entry[K] {
	from := urgent
	switch {
	case l.byLane[background].keys == 0:
		l.passed = 0
	case l.byLane[urgent].keys == 0 || l.passed == urgentShare:
		from, l.passed = background, 0
	default:
		l.passed++
	}

	groups := &l.byLane[from].groups
	g := first[*group](groups)
	groups.MoveToBack(g.inRotation)
	e := first[*entry[K]](&g.entries)
	l.remove(e)
	return e
}

// first returns the front of a list that is not empty.
func first[T any](l *list.List) T { return l.Front().Value.(T) }

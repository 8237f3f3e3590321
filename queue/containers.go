package queue

import (
	"iter"
	"maps"
	"slices"
)

// The containers here give their memory back as they empty, so that a burst of
// keys leaves nothing behind. None of them locks.

// oversized reports whether a container is worth copying to a smaller one.
func oversized(used, capacity int) bool { return capacity > 256 && used < capacity/16 }

// shrinkingMap is a map that is copied once it is mostly empty, which a plain
// one never is. The zero value is empty.
type shrinkingMap[K comparable, V any] struct {
	values map[K]V
	peak   int
}

// get returns the zero value if key is missing.
func (m *shrinkingMap[K, V]) get(key K) V { return m.values[key] }

func (m *shrinkingMap[K, V]) set(key K, value V) {
	if m.values == nil {
		m.values = map[K]V{}
	}
	m.values[key] = value
	m.peak = max(m.peak, len(m.values))
}

func (m *shrinkingMap[K, V]) delete(key K) {
	delete(m.values, key)
	if oversized(len(m.values), m.peak) {
		m.values, m.peak = maps.Collect(maps.All(m.values)), len(m.values)
	}
}

// list is a doubly linked list whose nodes are fields of its values, so that
// joining it allocates nothing. The zero value is empty.
type list[T any] struct{ front, back *listNode[T] }

type listNode[T any] struct {
	value      T
	list       *list[T] // list is nil while the node is in none.
	prev, next *listNode[T]
}

func (l *list[T]) empty() bool                  { return l.front == nil }
func (l *list[T]) first() T                     { return l.front.value }
func (l *list[T]) contains(n *listNode[T]) bool { return n.list == l }

func (l *list[T]) pushBack(n *listNode[T]) {
	n.list, n.prev = l, l.back
	if l.back == nil {
		l.front = n
	} else {
		l.back.next = n
	}
	l.back = n
}

// all yields the values from the front. The caller may remove the one that it has.
func (l *list[T]) all() iter.Seq[T] {
	return func(yield func(T) bool) {
		for n := l.front; n != nil; {
			next := n.next
			if !yield(n.value) {
				return
			}
			n = next
		}
	}
}

// remove does nothing if n is not in l.
func (l *list[T]) remove(n *listNode[T]) {
	if !l.contains(n) {
		return
	}
	if n.prev == nil {
		l.front = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.back = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.list, n.prev, n.next = nil, nil, nil
}

// heapItem is a value that knows its place in an indexedHeap, so that it can be
// removed from the middle.
type heapItem[T any] interface {
	before(T) bool
	setIndex(int)
}

// indexedHeap implements container/heap.
type indexedHeap[T heapItem[T]] []T

func (h indexedHeap[T]) Len() int           { return len(h) }
func (h indexedHeap[T]) Less(i, j int) bool { return h[i].before(h[j]) }

func (h indexedHeap[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].setIndex(i)
	h[j].setIndex(j)
}

func (h *indexedHeap[T]) Push(x any) {
	item := x.(T)
	item.setIndex(len(*h))
	*h = append(*h, item)
}

func (h *indexedHeap[T]) Pop() any {
	n := len(*h) - 1
	last := (*h)[n]
	*h = slices.Delete(*h, n, n+1)
	if oversized(n, cap(*h)) {
		*h = append(indexedHeap[T](nil), *h...)
	}
	return last
}

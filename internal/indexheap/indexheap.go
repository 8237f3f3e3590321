// Package indexheap is a typed container/heap whose items can be moved and removed.
package indexheap

import (
	"container/heap"
	"slices"

	"github.com/ctrlsync/ctrlsync/internal/shrinkmap"
)

// Position is embedded in an item, and says where in its one Heap the item is.
type Position struct{ index int }

// HeapPosition is how the Heap reaches the Position in an item.
func (p *Position) HeapPosition() *Position { return p }

// Item is a pointer to a struct that embeds a [Position].
type Item[T any] interface {
	Before(T) bool
	HeapPosition() *Position
}

// Heap keeps first the item that is Before all others. It gives its memory back
// as it empties, and does not lock. The zero value is empty.
type Heap[T Item[T]] struct{ items items[T] }

// Len returns the number of items.
func (h *Heap[T]) Len() int { return len(h.items) }

// First must not be called on an empty Heap.
func (h *Heap[T]) First() T { return h.items[0] }

// Push adds an item that is in no Heap.
func (h *Heap[T]) Push(item T) { heap.Push(&h.items, item) }

// Fix moves an item of the Heap whose order has changed.
func (h *Heap[T]) Fix(item T) { heap.Fix(&h.items, item.HeapPosition().index) }

// Remove takes out an item of the Heap.
func (h *Heap[T]) Remove(item T) { heap.Remove(&h.items, item.HeapPosition().index) }

// Items returns a copy of the items, in no order.
func (h *Heap[T]) Items() []T { return slices.Clone(h.items) }

// items implements heap.Interface.
type items[T Item[T]] []T

func (s items[T]) Len() int           { return len(s) }
func (s items[T]) Less(i, j int) bool { return s[i].Before(s[j]) }

func (s items[T]) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].HeapPosition().index, s[j].HeapPosition().index = i, j
}

func (s *items[T]) Push(x any) {
	item := x.(T)
	item.HeapPosition().index = len(*s)
	*s = append(*s, item)
}

func (s *items[T]) Pop() any {
	n := len(*s) - 1
	last := (*s)[n]
	*s = slices.Delete(*s, n, n+1)
	if shrinkmap.Oversized(n, cap(*s)) {
		*s = append(items[T](nil), *s...)
	}
	return last
}

// Package shrinkmap has a map that gives its memory back as it empties, which a
// plain one never does, so that a burst of keys leaves nothing behind.
package shrinkmap

import (
	"iter"
	"maps"
)

// Oversized reports whether a container is worth copying to a smaller one.
func Oversized(used, capacity int) bool { return capacity > 256 && used < capacity/16 }

// Map is copied once it is mostly empty. It does not lock. The zero value is empty.
type Map[K comparable, V any] struct {
	values map[K]V
	peak   int
}

// Len returns the number of keys.
func (m *Map[K, V]) Len() int { return len(m.values) }

// Get returns the zero value if key is missing.
func (m *Map[K, V]) Get(key K) V { return m.values[key] }

// Set adds or replaces the value of key.
func (m *Map[K, V]) Set(key K, value V) {
	if m.values == nil {
		m.values = map[K]V{}
	}
	m.values[key] = value
	m.peak = max(m.peak, len(m.values))
}

// Delete does nothing if key is missing.
func (m *Map[K, V]) Delete(key K) {
	delete(m.values, key)
	if Oversized(len(m.values), m.peak) {
		m.values, m.peak = maps.Collect(maps.All(m.values)), len(m.values)
	}
}

// All yields the entries in no order. The caller may delete the one that it has.
// Another that is deleted meanwhile may still be yielded.
func (m *Map[K, V]) All() iter.Seq2[K, V] { return maps.All(m.values) }

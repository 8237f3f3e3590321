package queue

import "maps"

// A table smaller than this is not worth copying to shrink it.
const smallTable = 256

// keyMap is a map that gives its memory back as it empties, which Go's do not.
// The zero value is ready to use.
type keyMap[K comparable, V any] struct {
	entries map[K]V
	peak    int
}

func (m *keyMap[K, V]) get(key K) V { return m.entries[key] }

func (m *keyMap[K, V]) set(key K, value V) {
	if m.entries == nil {
		m.entries = map[K]V{}
	}
	m.entries[key] = value
	m.peak = max(m.peak, len(m.entries))
}

func (m *keyMap[K, V]) delete(key K) {
	delete(m.entries, key)
	if oversized(len(m.entries), m.peak) {
		smaller := make(map[K]V, len(m.entries))
		maps.Copy(smaller, m.entries)
		m.entries, m.peak = smaller, len(smaller)
	}
}

func oversized(used, capacity int) bool { return capacity > smallTable && used < capacity/16 }

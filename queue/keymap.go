package queue

import (
	"hash/maphash"
	"maps"
)

// A table smaller than this is not worth copying to shrink it.
const smallTable = 256

// keyMap holds a value for each key, at an address that does not change.
//
// Unlike a plain map it gives its memory back as it empties, and hashes a key
// once for each call. A plain map hashes all its keys again each time it grows,
// which for 100,000 names is most of the cost of adding them.
type keyMap[K comparable, V any] struct {
	seed   maphash.Seed
	byHash map[uint32]*entry[K, V]
	peak   int
}

type entry[K comparable, V any] struct {
	key      K
	hash     uint32
	sameHash *entry[K, V]
	value    V
}

func newKeyMap[K comparable, V any]() keyMap[K, V] {
	return keyMap[K, V]{seed: maphash.MakeSeed(), byHash: map[uint32]*entry[K, V]{}}
}

func (m *keyMap[K, V]) hashOf(key K) uint32 { return uint32(maphash.Comparable(m.seed, key)) }

func (e *entry[K, V]) find(key K) *entry[K, V] {
	for e != nil && e.key != key {
		e = e.sameHash
	}
	return e
}

// get returns nil if key has no entry.
func (m *keyMap[K, V]) get(key K) *entry[K, V] {
	if len(m.byHash) == 0 {
		return nil
	}
	return m.byHash[m.hashOf(key)].find(key)
}

// obtain adds an entry with the zero value if key has none.
func (m *keyMap[K, V]) obtain(key K) (e *entry[K, V], added bool) {
	hash := m.hashOf(key)
	first := m.byHash[hash]
	if e := first.find(key); e != nil {
		return e, false
	}
	e = &entry[K, V]{key: key, hash: hash, sameHash: first}
	m.byHash[hash] = e
	m.peak = max(m.peak, len(m.byHash))
	return e, true
}

func (m *keyMap[K, V]) remove(e *entry[K, V]) {
	switch before := m.byHash[e.hash]; {
	case before != e:
		for before.sameHash != e {
			before = before.sameHash
		}
		before.sameHash = e.sameHash
	case e.sameHash != nil:
		m.byHash[e.hash] = e.sameHash
	default:
		delete(m.byHash, e.hash)
	}
	if oversized(len(m.byHash), m.peak) {
		smaller := make(map[uint32]*entry[K, V], len(m.byHash))
		maps.Copy(smaller, m.byHash)
		m.byHash, m.peak = smaller, len(smaller)
	}
}

func oversized(used, capacity int) bool { return capacity > smallTable && used < capacity/16 }

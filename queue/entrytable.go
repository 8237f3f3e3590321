package queue

import "hash/maphash"

// entryTable holds a Queue's entries by the hash of their key. A map by key would
// hash every key again each time that it grew, and with many keys that is a large
// part of the cost of adding them.
type entryTable[K comparable] struct {
	seed   maphash.Seed
	byHash shrinkingMap[uint32, *entry[K]] // Entries with one hash are linked by sameHash.
}

func newEntryTable[K comparable]() entryTable[K] { return entryTable[K]{seed: maphash.MakeSeed()} }

func (t *entryTable[K]) hashOf(key K) uint32 { return uint32(maphash.Comparable(t.seed, key)) }

// get returns nil if key has no entry.
func (t *entryTable[K]) get(key K) *entry[K] { return t.byHash.get(t.hashOf(key)).find(key) }

// find looks for key in e and the entries that are linked after it.
func (e *entry[K]) find(key K) *entry[K] {
	for e != nil && e.key != key {
		e = e.sameHash
	}
	return e
}

// getOrAdd adds an idle entry if key has none.
func (t *entryTable[K]) getOrAdd(key K) *entry[K] {
	hash := t.hashOf(key)
	first := t.byHash.get(hash)
	e := first.find(key)
	if e == nil {
		e = &entry[K]{key: key, sameHash: first}
		e.inGroup.value = e
		t.byHash.set(hash, e)
	}
	return e
}

// remove does nothing if e is not in the table.
func (t *entryTable[K]) remove(e *entry[K]) {
	hash := t.hashOf(e.key)
	first := t.byHash.get(hash)
	switch {
	case first == e && e.sameHash == nil:
		t.byHash.delete(hash)
	case first == e:
		t.byHash.set(hash, e.sameHash)
	default:
		for before := first; before != nil; before = before.sameHash {
			if before.sameHash == e {
				before.sameHash = e.sameHash
			}
		}
	}
}

// keepOnly removes each entry for which keep returns false.
func (t *entryTable[K]) keepOnly(keep func(*entry[K]) bool) {
	all := t.byHash.values
	t.byHash = shrinkingMap[uint32, *entry[K]]{}
	for hash, e := range all {
		for e != nil {
			next := e.sameHash
			if keep(e) {
				e.sameHash = t.byHash.get(hash)
				t.byHash.set(hash, e)
			}
			e = next
		}
	}
}

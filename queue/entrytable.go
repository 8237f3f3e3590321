package queue

import (
	"hash/maphash"
	"math/bits"
)

const minTableSlots = 16

// entryTable holds a Queue's entries by key. A map would hash every key again each
// time that it grew, and with many keys that and its cache misses are a large part
// of the cost of a sync.
//
// An entry lies in the slot that the top bits of its hash name, its home, or after
// that with no empty slot between them. At least a quarter of the slots are empty.
type entryTable[K comparable] struct {
	seed  maphash.Seed
	slots []tableSlot[K] // The length is a power of two.
	used  int
}

type tableSlot[K comparable] struct {
	hash  uint64
	entry *entry[K] // entry is nil in an empty slot.
}

func newEntryTable[K comparable]() entryTable[K] {
	return entryTable[K]{seed: maphash.MakeSeed(), slots: make([]tableSlot[K], minTableSlots)}
}

// get returns nil if key has no entry.
func (t *entryTable[K]) get(key K) *entry[K] {
	return t.slots[t.find(key, maphash.Comparable(t.seed, key))].entry
}

// getOrAdd adds an idle entry if key has none.
func (t *entryTable[K]) getOrAdd(key K) *entry[K] {
	hash := maphash.Comparable(t.seed, key)
	slot := &t.slots[t.find(key, hash)]
	if slot.entry != nil {
		return slot.entry
	}
	e := &entry[K]{key: key}
	e.inGroup.value = e
	*slot = tableSlot[K]{hash, e}
	if t.used++; t.used > len(t.slots)/4*3 {
		t.resize()
	}
	return e
}

// remove does nothing if e is not in the table.
func (t *entryTable[K]) remove(e *entry[K]) {
	gap := t.find(e.key, maphash.Comparable(t.seed, e.key))
	if t.slots[gap].entry != e {
		return
	}
	// The gap would hide each later entry whose home is at or before it.
	for i := t.wrap(gap + 1); t.slots[i].entry != nil; i = t.wrap(i + 1) {
		if t.wrap(i-t.home(t.slots[i].hash)) >= t.wrap(i-gap) {
			t.slots[gap], gap = t.slots[i], i
		}
	}
	t.slots[gap] = tableSlot[K]{}
	if t.used--; oversized(t.used, len(t.slots)) {
		t.resize()
	}
}

// keepOnly removes each entry for which keep returns false.
func (t *entryTable[K]) keepOnly(keep func(*entry[K]) bool) {
	for i, slot := range t.slots {
		if slot.entry != nil && !keep(slot.entry) {
			t.slots[i] = tableSlot[K]{}
			t.used--
		}
	}
	t.resize()
}

// find returns the slot of key, or the empty one that it would get.
func (t *entryTable[K]) find(key K, hash uint64) int {
	for i := t.home(hash); ; i = t.wrap(i + 1) {
		if slot := t.slots[i]; slot.entry == nil || slot.hash == hash && slot.entry.key == key {
			return i
		}
	}
}

// resize moves the entries to a table that is between a quarter and half full.
func (t *entryTable[K]) resize() {
	old := t.slots
	t.slots = make([]tableSlot[K], max(minTableSlots, 2<<bits.Len(uint(t.used))))
	for _, slot := range old {
		if slot.entry == nil {
			continue
		}
		// find would need the key, and to read each entry for it is a cache miss.
		i := t.home(slot.hash)
		for t.slots[i].entry != nil {
			i = t.wrap(i + 1)
		}
		t.slots[i] = slot
	}
}

func (t *entryTable[K]) home(hash uint64) int {
	i, _ := bits.Mul64(hash, uint64(len(t.slots)))
	return int(i)
}

func (t *entryTable[K]) wrap(i int) int { return i & (len(t.slots) - 1) }

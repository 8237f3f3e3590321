package compact

import (
	"math/rand/v2"
	"sync"
)

const (
	tableSets = 1 << 11
	tableWays = 16

	// The table can outlive the objects that its values came from, so their
	// size is bounded as well as their number.
	tableBudget  = 16 << 20
	maxValueSize = tableBudget / 64

	// A field whose values were new this many times in a row, as a Pod's conditions
	// are, would push out what is worth sharing. Only a sample of its values is then
	// kept, so that the table notices when they begin to repeat.
	missesOfUniqueField = 255
	uniqueFieldSample   = 16
)

// table is a fixed-size cache of values by content. To lose an entry costs only
// a second copy of its value. The values never change, so they are read without
// the lock.
type table struct {
	mu   sync.Mutex
	sets [tableSets][tableWays]entry
	size int
	hand int // the next set to give up values when size is over budget

	// misses counts each field's new values in a row. Fields that fall on the
	// same counter are taken for one.
	misses [1 << 12]uint8
}

type entry struct {
	value  any
	hash   uint64
	size   int32
	reused bool // since it was last passed over for eviction
}

// find returns a value with this hash, or nil.
func (t *table) find(hash uint64, in fieldID) any {
	t.mu.Lock()
	defer t.mu.Unlock()
	set := &t.sets[hash%tableSets]
	for i := range set {
		if e := &set[i]; e.hash == hash && e.value != nil {
			e.reused, *t.missesOf(in) = true, 0
			return e.value
		}
	}
	return nil
}

// insert keeps each set in order of arrival, and evicts the oldest entry that
// was not reused. Names and UIDs, which never repeat, then push out each other
// and not the values that are worth sharing.
func (t *table) insert(d digest, value any, in fieldID) {
	if d.size > maxValueSize {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.admits(in) {
		return
	}
	set := &t.sets[d.hash%tableSets]
	victim := 0
	for victim < tableWays && set[victim].reused {
		victim++
	}
	if victim >= tableWays-1 {
		// Nearly all were reused once, perhaps long ago: they must earn it again.
		victim = 0
		for i := range set {
			set[i].reused = false
		}
	}
	t.size += d.size - int(set[victim].size)
	copy(set[victim:], set[victim+1:])
	set[tableWays-1] = entry{value: value, hash: d.hash, size: int32(d.size)}

	for t.size > tableBudget {
		t.trim(&t.sets[t.hand])
		t.hand = (t.hand + 1) % tableSets
	}
}

// admits counts a new value of a field, and reports whether to keep it.
func (t *table) admits(in fieldID) bool {
	if in == noField {
		return true
	}
	if misses := t.missesOf(in); *misses < missesOfUniqueField {
		*misses++
		return true
	}
	return rand.N(uniqueFieldSample) == 0
}

func (t *table) missesOf(in fieldID) *uint8 { return &t.misses[in%fieldID(len(t.misses))] }

// trim drops the entries of a set that were not reused since the last time.
func (t *table) trim(set *[tableWays]entry) {
	for i := range set {
		if set[i].reused {
			set[i].reused = false
		} else {
			t.size -= int(set[i].size)
			set[i] = entry{}
		}
	}
}

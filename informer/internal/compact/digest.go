package compact

import (
	"hash/maphash"
	"math"
	"math/bits"
	"reflect"
)

const (
	// A Go map of up to eight entries takes about this much besides its slots.
	mapOverhead = 64

	// mixer is an odd number whose bits have no pattern.
	mixer = 0x9E3779B97F4A7C15
)

// digest sums up a value: equal values of one type have equal hashes.
type digest struct {
	hash uint64
	size int // roughly, the bytes that the value keeps alive

	// private says that a reader can get from the value to the address of a
	// struct with hidden state, and so may write to it. Such a value is not
	// shared, though its other parts are. A struct in a map has no address.
	private bool
}

func (d *digest) mix(n uint64) {
	high, low := bits.Mul64(d.hash^n^mixer, mixer)
	d.hash = high ^ low
}

// include adds what a part says besides its hash.
func (d *digest) include(part digest) {
	d.size += part.size
	d.private = d.private || part.private
}

// reference identifies a pointer, slice or map within one object.
type reference struct {
	address uintptr
	length  int
	of      reflect.Type
}

// hasher makes the digests of one object's parts. It remembers those of its
// references, since a part would otherwise be read again for each level above it.
type hasher struct {
	seed  maphash.Seed
	known map[reference]digest
}

func (h *hasher) digestOf(v reflect.Value) digest {
	if isReference(v.Kind()) && !v.IsNil() {
		return h.digestOfReference(v)
	}
	d := digest{hash: maphash.Comparable(h.seed, v.Type())}
	h.add(&d, v)
	return d
}

func (h *hasher) digestOfReference(v reflect.Value) digest {
	ref := reference{address: v.Pointer(), of: v.Type()}
	if v.Kind() == reflect.Slice {
		ref.length = v.Len()
	}
	d, ok := h.known[ref]
	if !ok {
		d = digest{hash: maphash.Comparable(h.seed, ref.of)}
		h.addContents(&d, v)
		h.known[ref] = d
	}
	return d
}

func (h *hasher) add(d *digest, v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.String:
		if d.mix(uint64(v.Len())); v.Len() > 0 {
			d.mix(maphash.String(h.seed, v.String()))
			d.size += v.Len()
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			h.add(d, v.Field(i))
		}
	case kind == reflect.Array:
		for i := range v.Len() {
			h.add(d, v.Index(i))
		}
	case isReference(kind), kind == reflect.Interface:
		h.addReference(d, v)
	case kind == reflect.Bool:
		if d.mix(0); v.Bool() {
			d.mix(1)
		}
	case v.CanInt():
		d.mix(uint64(v.Int()))
	case v.CanUint():
		d.mix(v.Uint())
	case v.CanFloat():
		d.mix(math.Float64bits(v.Float()))
	}
}

func (h *hasher) addReference(d *digest, v reflect.Value) {
	switch {
	case v.IsNil():
		d.mix(0)
	case !v.CanInterface():
		// Behind an unexported field, such as a time's zone, lies memory that is
		// not ours to walk: it may be cyclic, or change under us.
		if v.Kind() != reflect.Interface {
			d.mix(uint64(v.Pointer()))
		}
	case v.Kind() == reflect.Interface:
		d.mix(1)
		d.size += int(v.Elem().Type().Size())
		h.add(d, v.Elem())
	default:
		part := h.digestOfReference(v)
		d.mix(part.hash)
		d.include(part)
	}
}

// addContents adds what a pointer, slice or map refers to.
func (h *hasher) addContents(d *digest, v reflect.Value) {
	switch elem := v.Type().Elem(); {
	case v.Kind() == reflect.Pointer:
		d.include(digest{size: int(elem.Size()), private: hasHiddenState(elem)})
		h.add(d, v.Elem())
	case v.Kind() == reflect.Map:
		var sum uint64 // the same in any order
		eachEntry(v, func(key, value reflect.Value) {
			var entry digest
			h.add(&entry, key)
			h.add(&entry, value)
			sum += entry.hash
			d.include(entry)
		})
		d.mix(sum)
		d.size += mapOverhead + max(v.Len(), 8)*int(v.Type().Key().Size()+elem.Size())
	case elem.Kind() == reflect.Uint8:
		d.mix(maphash.Bytes(h.seed, v.Bytes()))
		d.size += v.Len()
	default:
		d.include(digest{size: v.Len() * int(elem.Size()), private: hasHiddenState(elem)})
		for i := range v.Len() {
			h.add(d, v.Index(i))
		}
	}
}

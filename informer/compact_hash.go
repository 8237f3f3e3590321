package informer

import (
	"hash/maphash"
	"math"
	"math/bits"
	"reflect"
)

// A Go map of up to eight entries takes about this much besides its slots.
const mapOverhead = 64

// digest sums up a value: equal values of one type have equal hashes.
type digest struct {
	hash uint64
	size int // roughly, the bytes that the value keeps alive
}

func (d *digest) mix(n uint64) {
	high, low := bits.Mul64(d.hash^n^goldenStep, goldenStep)
	d.hash = high ^ low
}

type hasher struct{ seed maphash.Seed }

func (h hasher) digestOf(v reflect.Value) digest {
	d := digest{hash: maphash.Comparable(h.seed, v.Type())}
	h.add(&d, v)
	return d
}

func (h hasher) add(d *digest, v reflect.Value) {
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
	case kind == reflect.Pointer, kind == reflect.Slice, kind == reflect.Map, kind == reflect.Interface:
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

func (h hasher) addReference(d *digest, v reflect.Value) {
	if d.mix(0); v.IsNil() {
		return
	}
	d.mix(1)
	switch kind := v.Kind(); {
	case !v.CanInterface():
		// Behind an unexported field, such as a time's zone, lies memory that is
		// not ours to walk: it may be cyclic, or change under us.
		if kind != reflect.Interface {
			d.mix(uint64(v.Pointer()))
		}
	case kind == reflect.Pointer, kind == reflect.Interface:
		d.size += int(v.Elem().Type().Size())
		h.add(d, v.Elem())
	case kind == reflect.Map:
		var sum uint64 // the same in any order
		eachEntry(v, func(key, value reflect.Value) {
			var entry digest
			h.add(&entry, key)
			h.add(&entry, value)
			sum += entry.hash
			d.size += entry.size
		})
		d.mix(sum)
		d.size += mapOverhead + max(v.Len(), 8)*int(v.Type().Key().Size()+v.Type().Elem().Size())
	case v.Type().Elem().Kind() == reflect.Uint8:
		d.mix(maphash.Bytes(h.seed, v.Bytes()))
		d.size += v.Len()
	default:
		d.size += v.Len() * int(v.Type().Elem().Size())
		for i := range v.Len() {
			h.add(d, v.Index(i))
		}
	}
}

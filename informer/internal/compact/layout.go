package compact

import (
	"reflect"
	"sync"
	"sync/atomic"
	"time"
)

// layout is what the compactor needs to know of a struct type.
type layout struct {
	// shareable lists the exported fields that may refer to memory.
	shareable []field

	// hiddenState says that the struct has unexported fields, itself or in a
	// field that it holds by value. Its methods may then write to it even when
	// they only seem to read, as Quantity.String does.
	hiddenState bool
}

type field struct {
	index int
	id    fieldID
}

// fieldID tells the fields of all struct types apart.
type fieldID uint32

// noField is for what a pointer, slice or map holds directly.
const noField fieldID = 0

var (
	layouts     sync.Map // layouts maps a reflect.Type to its *layout.
	lastFieldID atomic.Uint32
)

func layoutOf(t reflect.Type) *layout {
	if known, ok := layouts.Load(t); ok {
		return known.(*layout)
	}
	l := &layout{}
	for i := range t.NumField() {
		f := t.Field(i)
		if f.IsExported() && refersToMemory(f.Type) {
			l.shareable = append(l.shareable, field{i, fieldID(lastFieldID.Add(1))})
		}
		if !f.IsExported() || hasHiddenState(f.Type) {
			l.hiddenState = t != reflect.TypeFor[time.Time]() // a Time never changes itself
		}
	}
	layouts.Store(t, l)
	return l
}

func hasHiddenState(t reflect.Type) bool {
	if t.Kind() == reflect.Array {
		return hasHiddenState(t.Elem())
	}
	return t.Kind() == reflect.Struct && layoutOf(t).hiddenState
}

func refersToMemory(t reflect.Type) bool {
	k := t.Kind()
	return k == reflect.Struct || k == reflect.String || k == reflect.Interface || isReference(k)
}

func isReference(k reflect.Kind) bool {
	return k == reflect.Pointer || k == reflect.Slice || k == reflect.Map
}

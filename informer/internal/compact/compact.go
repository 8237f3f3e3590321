// Package compact copies objects so that they share their equal parts.
//
// It walks an object from the top. A part whose content is in the table is
// replaced whole. Any other part is copied, its own parts are treated in the
// same way, and the copy goes into the table for the objects that follow.
package compact

import (
	"hash/maphash"
	"reflect"
	"sync"

	"github.com/ctrlsync/ctrlsync/internal/compare"
)

// A copier that has met more references than this is not used again, because
// its grown map would take long to clear for each small object.
const maxReusedReferences = 1024

// Compactor holds the values that its copies share. It is safe for concurrent use.
type Compactor struct {
	table   table
	copiers sync.Pool
}

// New returns a Compactor with an empty table.
func New() *Compactor {
	c, seed := &Compactor{}, maphash.MakeSeed()
	c.copiers.New = func() any { return &copier{hasher{seed, map[reference]digest{}}, &c.table} }
	return c
}

// Copy returns a deeply equal copy of what obj points to. Anything but a pointer
// it returns as it is.
func (c *Compactor) Copy(obj any) any {
	v := reflect.ValueOf(obj)
	if v.Kind() != reflect.Pointer {
		return obj
	}
	copier := c.copiers.Get().(*copier)
	own := copier.rebuild(v).Interface()
	if len(copier.known) <= maxReusedReferences {
		clear(copier.known)
		c.copiers.Put(copier)
	}
	observers.report(own, c)
	return own
}

// copier copies one object at a time.
type copier struct {
	hasher
	table *table // nil for a copy that shares nothing
}

// share replaces the parts of v with their shared equals. v itself must be
// memory that only this call can reach.
func (c *copier) share(v reflect.Value, in fieldID) {
	switch v.Kind() { //nolint:exhaustive // the other kinds refer to no memory
	case reflect.Struct:
		for _, f := range layoutOf(v.Type()).shareable {
			c.share(v.Field(f.index), f.id)
		}
	case reflect.String:
		if v.Len() > 0 {
			v.SetString(c.shared(v, in).String())
		}
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if !v.IsNil() {
			v.Set(c.shared(v, in))
		}
	case reflect.Interface:
		if !v.IsNil() {
			v.Set(c.shared(v.Elem(), in))
		}
	}
}

// shared returns the table's equal of v, or else a copy that it offers to the
// table. A private value is only copied.
func (c *copier) shared(v reflect.Value, in fieldID) reflect.Value {
	if c.table == nil {
		return c.rebuild(v)
	}
	d := c.digestOf(v)
	if d.private {
		return c.rebuild(v)
	}
	if known := c.table.find(d.hash, in); known != nil && holds(known, v) {
		return reflect.ValueOf(known)
	}
	// Interface detaches the value from the struct that it is a field of, which
	// the table would otherwise keep alive.
	own := c.rebuild(v).Interface()
	c.table.insert(d, own, in)
	return reflect.ValueOf(own)
}

func holds(known any, v reflect.Value) bool {
	if text, ok := known.(string); ok && v.Type() == reflect.TypeFor[string]() {
		return text == v.String() // Interface would allocate
	}
	return compare.Equal(known, v.Interface())
}

// rebuild returns a copy of v whose parts are shared. It copies first because
// v may itself be shared already, and in use by readers.
func (c *copier) rebuild(v reflect.Value) reflect.Value {
	switch v.Kind() { //nolint:exhaustive // the other kinds have no parts
	case reflect.Pointer:
		if v.IsNil() {
			break
		}
		own := reflect.New(v.Type().Elem())
		own.Elem().Set(v.Elem())
		c.share(own.Elem(), noField)
		return own.Convert(v.Type())
	case reflect.Slice:
		if v.IsNil() {
			break
		}
		// With no spare capacity, an append cannot write to the shared array.
		own := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		reflect.Copy(own, v)
		if refersToMemory(v.Type().Elem()) {
			for i := range own.Len() {
				c.share(own.Index(i), noField)
			}
		}
		return own
	case reflect.Map:
		if v.IsNil() {
			break
		}
		own := reflect.MakeMapWithSize(v.Type(), v.Len())
		eachEntry(v, func(key, value reflect.Value) {
			if key.Kind() == reflect.String { // any other key may count by its address
				c.share(key, noField)
			}
			c.share(value, noField)
			own.SetMapIndex(key, value)
		})
		return own
	}
	return v
}

// eachEntry calls visit with a settable copy of each key and value of a map.
func eachEntry(m reflect.Value, visit func(key, value reflect.Value)) {
	if m.Len() == 0 {
		return
	}
	key, value := reflect.New(m.Type().Key()).Elem(), reflect.New(m.Type().Elem()).Elem()
	for entries := m.MapRange(); entries.Next(); {
		key.SetIterKey(entries)
		value.SetIterValue(entries)
		visit(key, value)
	}
}

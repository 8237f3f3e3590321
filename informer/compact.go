package informer

import (
	"hash/maphash"
	"reflect"
	"sync"

	"k8s.io/client-go/tools/cache"
)

// Compact returns a transform after which nothing may write to the object: it
// must come last in a [Chain], and code that changes a cached object without a
// DeepCopy will then corrupt other objects too, not only that one.
//
// The transform returns a deeply equal copy of its argument, in which strings,
// slices, maps and pointers are shared with equal ones in earlier objects. The
// Pods of one workload then hold one copy of their containers between them. It
// never writes to its argument or to anything that it has shared.
//
// Each call to Compact makes a table of about 1 MiB, which keeps at most about
// 16 MiB of values alive. One transform can serve any number of informers.
//
// Outside a [Factory], client-go may run a chain twice on one object. The
// transforms before this one must then not write the second time, as
// [StripManagedFields] does not.
func Compact() cache.TransformFunc {
	c := &compactor{hasher: hasher{maphash.MakeSeed()}, fields: map[reflect.Type][]int{}}
	return c.transform
}

type compactor struct {
	hasher

	mu     sync.Mutex
	fields map[reflect.Type][]int
	table  table
}

func (c *compactor) transform(obj any) (any, error) {
	v := reflect.ValueOf(obj)
	if v.Kind() != reflect.Pointer || v.IsNil() {
		return obj, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.rebuild(v).Interface(), nil
}

// share replaces the parts of v with their shared equals. v itself must be
// memory that only this call can reach.
func (c *compactor) share(v reflect.Value) {
	switch v.Kind() { //nolint:exhaustive // the other kinds refer to no memory
	case reflect.Struct:
		for _, i := range c.shareableFields(v.Type()) {
			c.share(v.Field(i))
		}
	case reflect.String:
		if v.Len() > 0 {
			v.SetString(c.shared(v).String())
		}
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if !v.IsNil() {
			v.Set(c.shared(v))
		}
	case reflect.Interface:
		if !v.IsNil() {
			v.Set(c.shared(v.Elem()))
		}
	}
}

func (c *compactor) shareableFields(t reflect.Type) []int {
	fields, known := c.fields[t]
	if !known {
		for i := range t.NumField() {
			if f := t.Field(i); f.IsExported() && refersToMemory(f.Type) {
				fields = append(fields, i)
			}
		}
		c.fields[t] = fields
	}
	return fields
}

func refersToMemory(t reflect.Type) bool {
	k := t.Kind()
	return k == reflect.Struct || k == reflect.String || k == reflect.Pointer ||
		k == reflect.Slice || k == reflect.Map || k == reflect.Interface
}

// shared returns the table's equal of v, putting one there if it has none.
func (c *compactor) shared(v reflect.Value) reflect.Value {
	d := c.digestOf(v)
	if known, ok := c.table.find(d.hash, v); ok {
		return known
	}
	// Interface detaches the value from the struct that it is a field of, which
	// the table would otherwise keep alive.
	own := c.rebuild(v).Interface()
	c.table.insert(d, own)
	return reflect.ValueOf(own)
}

// rebuild returns a copy of v whose parts are shared. It copies first because
// v may itself be shared already, and in use by readers.
func (c *compactor) rebuild(v reflect.Value) reflect.Value {
	switch v.Kind() { //nolint:exhaustive // the other kinds have no parts
	case reflect.Pointer:
		if v.IsNil() {
			break
		}
		own := reflect.New(v.Type().Elem())
		own.Elem().Set(v.Elem())
		c.share(own.Elem())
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
				c.share(own.Index(i))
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
				c.share(key)
			}
			c.share(value)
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

package compact

import (
	"reflect"
	"sync"
)

// A transform is an opaque function, and a Compactor's copy looks like any other
// object. So the only way to tell that a transform ends in a Compactor is to hear
// of the copies that are made while it runs, by whichever Compactor.
var observers = observerSet{active: map[*observer]struct{}{}}

type observerSet struct {
	mu     sync.Mutex
	active map[*observer]struct{} // one for each call of Observe that is under way
}

// observer has the copies that were made during one call, on any goroutine.
type observer struct{ copies []madeCopy }

type madeCopy struct {
	obj any // a pointer, and so comparable
	by  *Compactor
}

func (s *observerSet) report(obj any, by *Compactor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for o := range s.active {
		o.copies = append(o.copies, madeCopy{obj, by})
	}
}

func (s *observerSet) during(call func()) (copies []madeCopy) {
	o := &observer{}
	s.mu.Lock()
	s.active[o] = struct{}{}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.active, o)
		copies = o.copies
	}()
	call()
	return nil
}

// Observe calls transform, and also returns the Compactor that made its result,
// or nil if none did.
func Observe(transform func(any) (any, error), obj any) (result any, by *Compactor, err error) {
	for _, made := range observers.during(func() { result, err = transform(obj) }) {
		if made.obj == result {
			by = made.by
		}
	}
	return result, by, err
}

// Unshare returns a copy of a Compactor's result that may be written to.
func Unshare(obj any) any {
	return (&copier{}).rebuild(reflect.ValueOf(obj)).Interface()
}

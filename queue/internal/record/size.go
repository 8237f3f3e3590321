package record

import "reflect"

// The functions here estimate how much memory the parts of a Record take. They count a
// string that is shared once for each use, and so err on the high side.

var (
	// A history also has a list element, and a slot in a map that may be half empty.
	historySize = sizeOf[history]() + 128
	syncSize    = sizeOf[Sync]()
	eventSize   = sizeOf[Event]()
	writeSize   = sizeOf[write]()
	writtenSize = sizeOf[writtenObject]()
	recentSize  = sizeOf[recentSync]()
	stringSize  = sizeOf[string]()
)

func sizeOf[T any]() int { return int(reflect.TypeFor[T]().Size()) }

// textSize allows for the allocator, which rounds each string up.
func textSize(texts ...string) (size int) {
	for _, text := range texts {
		if text != "" {
			size += len(text) + len(text)/8 + 8
		}
	}
	return size
}

func fieldsSize(fields []string) int { return cap(fields)*stringSize + textSize(fields...) }

func (o Object) size() int { return textSize(o.kind, o.name, o.version) }

func (s recentSync) size() int { return recentSize + textSize(s.key, s.cause) }

func (e events) size() int {
	size := cap(e.list) * eventSize
	for _, event := range e.list {
		size += event.size() + fieldsSize(event.fields) + textSize(event.manager)
	}
	return size
}

func (s *Sync) size() int {
	size := syncSize + textSize(s.key, s.result, s.message) + s.events.size() + cap(s.writes)*writeSize
	for _, w := range s.writes {
		size += w.size() + textSize(w.effect)
	}
	return size
}

func (h *history) currentSize() int {
	size := historySize + textSize(h.key) + h.pending.size() + cap(h.loops.written)*writtenSize
	for _, s := range h.syncs {
		size += s.size()
	}
	for _, w := range h.loops.written {
		size += textSize(w.version, w.previousVersion, w.manager, w.rival) + fieldsSize(w.fields)
	}
	return size
}

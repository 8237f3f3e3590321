package queue

import "sync"

// urgentTurns is how many urgent keys pass a waiting background key.
const urgentTurns = 9

type lane uint8

const (
	background lane = iota
	urgent
)

// ticket is the state of a key that is ready, being synced, or both.
type ticket[K comparable] struct {
	key        K
	prev, next *ticket[K] // set while the key stands in a line
	lane       lane       // of the next sync
	servedFrom lane       // of the running sync; background if there is none
}

// line is a first-in first-out ring from which any ticket can leave.
type line[K comparable] struct {
	head ticket[K]
	len  int
}

func (l *line[K]) push(t *ticket[K]) {
	if l.len == 0 {
		l.head.prev, l.head.next = &l.head, &l.head
	}
	t.prev, t.next = l.head.prev, &l.head
	t.prev.next, l.head.prev = t, t
	l.len++
}

func (l *line[K]) remove(t *ticket[K]) {
	t.prev.next, t.next.prev = t.next, t.prev
	t.prev, t.next = nil, nil
	l.len--
}

// lanes orders the ready keys of client-go's queue, as its workqueue.Queue.
//
// client-go does not tell its hook about an Add during a sync, nor who called
// Add, so promote and finish are called beside it, outside its lock. Hence the
// lock here, under which nothing else is called.
type lanes[K comparable] struct {
	mu      sync.Mutex
	tickets keyMap[K, *ticket[K]]
	lines   [2]line[K]
	passed  int // urgent keys served while the first background key has waited
	closed  bool
}

func (l *lanes[K]) ticket(key K) *ticket[K] {
	t := l.tickets.get(key)
	if t == nil {
		t = &ticket[K]{key: key}
		l.tickets.set(key, t)
	}
	return t
}

// promote makes the key's next sync urgent. An Add to client-go's queue must follow.
func (l *lanes[K]) promote(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	t := l.ticket(key)
	if t.lane == background && t.next != nil {
		l.lines[background].remove(t)
		l.lines[urgent].push(t)
	}
	t.lane = urgent
}

func (l *lanes[K]) servedFrom(key K) lane {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t := l.tickets.get(key); t != nil {
		return t.servedFrom
	}
	return background
}

// finish ends the key's sync. It must come before client-go's Done, after
// which another worker may have the key.
func (l *lanes[K]) finish(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t := l.tickets.get(key); t != nil {
		t.servedFrom = background
		if t.lane == background && t.next == nil {
			l.tickets.delete(key)
		}
	}
}

func (l *lanes[K]) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
}

func (l *lanes[K]) Touch(K) {}

func (l *lanes[K]) Push(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t := l.ticket(key); t.next == nil {
		l.lines[t.lane].push(t)
	}
}

func (l *lanes[K]) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines[background].len + l.lines[urgent].len
}

func (l *lanes[K]) Pop() K {
	l.mu.Lock()
	defer l.mu.Unlock()
	from := urgent
	switch {
	case l.lines[background].len == 0:
		l.passed = 0
	case l.lines[urgent].len == 0 || l.passed == urgentTurns:
		from, l.passed = background, 0
	default:
		l.passed++
	}
	t := l.lines[from].head.next
	l.lines[from].remove(t)
	t.lane, t.servedFrom = background, from
	return t.key
}

package queue

import "sync/atomic"

// urgentTurns is how many urgent keys pass a waiting background key.
const urgentTurns = 9

type lane uint8

const (
	background lane = iota
	urgent
)

// ticket stands for a key in client-go's queue while the key is ready or being
// synced. That queue looks each item up a dozen times, and a pointer is far
// cheaper to hash than a key.
type ticket[K comparable] struct {
	entry *entry[K, ticket[K]] // which holds the ticket and its key

	// Under client-go's lock.
	prev, next *ticket[K] // set while the key stands in a line
	lane       lane

	// Under Queue.mu: client-go's queue holds the ticket.
	live bool

	// Atomic because Get cannot hold Queue.mu while it waits.
	state atomic.Uint32
}

// The bits of a ticket's state.
const (
	promoted      = 1 << iota // the next sync is urgent
	syncing                   // a worker has the key
	syncingUrgent             // and had it from the urgent lane
)

func (t *ticket[K]) is(bit uint32) bool { return t.state.Load()&bit != 0 }

// endSync reports whether a worker had the key. A promotion outlasts the sync.
func (t *ticket[K]) endSync() bool { return t.state.And(promoted)&syncing != 0 }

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

// lanes orders the ready keys of client-go's queue, as its workqueue.Queue, and
// runs under that queue's lock.
type lanes[K comparable] struct {
	lines  [2]line[K]
	passed int // urgent keys served while the first background key has waited
}

// Push comes only from Add and Done, so Queue.mu is held too.
func (l *lanes[K]) Push(t *ticket[K]) {
	t.live, t.lane = true, background
	if t.is(promoted) {
		t.lane = urgent
	}
	l.lines[t.lane].push(t)
}

func (l *lanes[K]) Touch(t *ticket[K]) {
	if t.lane == background && t.is(promoted) {
		l.lines[background].remove(t)
		l.Push(t)
	}
}

func (l *lanes[K]) Len() int { return l.lines[background].len + l.lines[urgent].len }

func (l *lanes[K]) Pop() *ticket[K] {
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
	if from == urgent {
		t.state.Store(syncing | syncingUrgent)
	} else {
		t.state.Store(syncing)
	}
	return t
}

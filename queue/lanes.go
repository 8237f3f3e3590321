package queue

// urgentTurns is how many urgent keys pass a waiting background key.
const urgentTurns = 9

// lane says how soon a key is served. The higher lane wins where two meet.
type lane uint8

const (
	background lane = iota
	urgent
)

// lanes holds the ready keys, and decides which is next.
type lanes[K comparable] struct {
	groupOf func(K) string // groupOf is nil if all keys are one group.
	byLane  [2]rotation[K]
	passed  int // passed counts the urgent keys served while a background key has waited.
}

// rotation is one lane. Its groups take turns, and only those with a ready key
// exist, so neither time nor memory depends on how many others there are.
type rotation[K comparable] struct {
	turns  list[*group[K]]
	byName shrinkingMap[string, *group[K]]
	keys   int
}

// group is the ready keys of one group in one lane, first in, first out.
type group[K comparable] struct {
	name    string
	keys    list[*entry[K]]
	inTurns listNode[*group[K]]
}

func (l *lanes[K]) len() int { return l.byLane[background].keys + l.byLane[urgent].keys }

func (l *lanes[K]) push(e *entry[K]) {
	var name string
	if l.groupOf != nil {
		name = l.groupOf(e.key)
	}
	r := &l.byLane[e.nextLane]
	g := r.byName.get(name)
	if g == nil {
		g = &group[K]{name: name}
		g.inTurns.value = g
		r.byName.set(name, g)
		r.turns.pushBack(&g.inTurns)
	}
	g.keys.pushBack(&e.inGroup)
	e.group = g
	r.keys++
}

func (l *lanes[K]) remove(e *entry[K]) {
	r, g := &l.byLane[e.nextLane], e.group
	g.keys.remove(&e.inGroup)
	e.group = nil
	r.keys--
	if g.keys.empty() {
		r.turns.remove(&g.inTurns)
		r.byName.delete(g.name)
	}
}

// pop must not be called when there is no ready key.
func (l *lanes[K]) pop() *entry[K] {
	from := urgent
	switch {
	case l.byLane[background].keys == 0:
		l.passed = 0
	case l.byLane[urgent].keys == 0 || l.passed == urgentTurns:
		from, l.passed = background, 0
	default:
		l.passed++
	}

	turns := &l.byLane[from].turns
	g := turns.first()
	turns.remove(&g.inTurns)
	turns.pushBack(&g.inTurns)
	e := g.keys.first()
	l.remove(e)
	return e
}

package queue

import (
	"container/heap"
	"math"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

// delay is the one pending wake-up of a key.
type delay struct {
	due   time.Duration // since the epoch
	order uint64        // equal due times run in the order of their calls
	index int
	lane  lane
}

// delays holds the keys that wait, and hands each to ready when it is due.
type delays[K comparable] struct {
	clock   clock.Clock
	epoch   time.Time
	ready   func(K, lane)
	changed chan struct{} // the earliest due time did, or closed did
	stopped chan struct{}

	mu     sync.Mutex
	byKey  keyMap[K, delay]
	byDue  delayHeap[K]
	calls  uint64
	closed bool
}

func startDelays[K comparable](c clock.Clock, ready func(K, lane)) *delays[K] {
	d := &delays[K]{
		clock: c, epoch: c.Now(), ready: ready, byKey: newKeyMap[K, delay](),
		changed: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	go d.run()
	return d
}

func (d *delays[K]) now() time.Duration { return d.clock.Since(d.epoch) }

// set makes key due after wait. An earlier pending delay stands unless replace
// is set. It returns false after close.
func (d *delays[K]) set(key K, wait time.Duration, to lane, replace bool) bool {
	now := max(d.now(), 0)
	due := now + min(wait, math.MaxInt64-now)

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return false
	}
	d.calls++
	e, added := d.byKey.obtain(key)
	pending := &e.value
	switch {
	case added:
		pending.due, pending.order = due, d.calls
		heap.Push(&d.byDue, e)
	case replace || due < pending.due:
		pending.due, pending.order = due, d.calls
		heap.Fix(&d.byDue, pending.index)
	}
	if replace || to == urgent {
		pending.lane = to
	}
	if pending.index == 0 {
		d.notify()
	}
	return true
}

func (d *delays[K]) cancel(key K) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	pending := d.byKey.get(key)
	if pending != nil {
		d.remove(pending)
	}
	return pending != nil
}

func (d *delays[K]) remove(pending *entry[K, delay]) {
	heap.Remove(&d.byDue, pending.value.index)
	d.byKey.remove(pending)
}

func (d *delays[K]) notify() {
	select {
	case d.changed <- struct{}{}:
	default:
	}
}

// close drops every delay, and waits for the goroutine to end.
func (d *delays[K]) close() {
	d.mu.Lock()
	d.closed, d.byKey, d.byDue = true, newKeyMap[K, delay](), nil
	d.notify()
	d.mu.Unlock()
	<-d.stopped
}

func (d *delays[K]) run() {
	defer close(d.stopped)
	for {
		now := d.now()
		next, waiting, closed := d.release(now)
		switch {
		case closed:
			return
		case waiting:
			d.sleep(now, next)
		default:
			<-d.changed
		}
	}
}

// release hands on the keys that are due, and returns when the next one is. It
// lets go of the lock for each, so that a long run holds up no caller.
func (d *delays[K]) release(now time.Duration) (next time.Duration, waiting, closed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.byDue) > 0 {
		first := d.byDue[0]
		if first.value.due > now {
			return first.value.due, true, false
		}
		d.remove(first)
		d.mu.Unlock()
		d.ready(first.key, first.value.lane)
		d.mu.Lock()
	}
	return 0, false, d.closed
}

func (d *delays[K]) sleep(now, until time.Duration) {
	timer := d.clock.NewTimer(until - now)
	defer timer.Stop()
	// A fake clock may have been stepped since now was read, which would leave
	// the timer late by that step.
	if armed := d.now(); armed >= until || armed-now >= time.Millisecond {
		return
	}
	select {
	case <-timer.C():
	case <-d.changed:
	}
}

// delayHeap is a container/heap with the earliest delay first.
type delayHeap[K comparable] []*entry[K, delay]

func (h delayHeap[K]) Len() int { return len(h) }

func (h delayHeap[K]) Less(i, j int) bool {
	a, b := &h[i].value, &h[j].value
	return a.due < b.due || a.due == b.due && a.order < b.order
}

func (h delayHeap[K]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].value.index, h[j].value.index = i, j
}

func (h *delayHeap[K]) Push(x any) {
	added := x.(*entry[K, delay])
	added.value.index = len(*h)
	*h = append(*h, added)
}

func (h *delayHeap[K]) Pop() any {
	n := len(*h) - 1
	last := (*h)[n]
	*h = slices.Delete(*h, n, n+1)
	if oversized(n, cap(*h)) {
		*h = append(delayHeap[K](nil), *h...)
	}
	return last
}

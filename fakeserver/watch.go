package fakeserver

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"
)

// watcher is one open watch. Its goroutine sends the events of unsent as they
// fall due, so a write never waits for a reader. The server's lock guards
// unsent and expired.
type watcher struct {
	resource *resource
	selector selector
	result   chan watch.Event
	cancel   context.CancelFunc
	// wake is signalled when the next event or its due time may have changed.
	wake chan struct{}

	unsent  []change
	expired bool
}

func (r *resource) watch(action clienttesting.WatchActionImpl) (watch.Interface, error) {
	if r.server.ended {
		return watch.NewEmptyWatch(), nil
	}
	if send := action.ListOptions.SendInitialEvents; send != nil && *send {
		// An informer falls back to a list, as it does on a server without the feature.
		return nil, apierrors.NewBadRequest("fakeserver: lists are not streamed")
	}
	asked := action.WatchRestrictions
	w := &watcher{
		resource: r,
		selector: selector{action.Namespace, asked.Labels, asked.Fields},
		result:   make(chan watch.Event),
		wake:     make(chan struct{}, 1),
	}
	if err := w.startAt(asked.ResourceVersion); err != nil {
		return nil, err
	}
	var ctx context.Context
	ctx, w.cancel = context.WithCancel(context.Background())
	r.watchers = append(r.watchers, w)
	go w.run(ctx)
	return w, nil
}

// startAt queues the changes after a version. With no version, or "0", a watch
// starts with each object as it is.
func (w *watcher) startAt(resourceVersion string) error {
	r := w.resource
	if resourceVersion == "" || resourceVersion == "0" {
		for _, stored := range r.selected(w.selector) {
			w.offer(change{updated: stored})
		}
		return nil
	}
	version, err := strconv.ParseUint(resourceVersion, 10, 64)
	if err != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("fakeserver: resourceVersion %q is not a number", resourceVersion))
	}
	w.expired = version < r.expiredAt
	for _, c := range r.history {
		if c.version > version {
			w.offer(c)
		}
	}
	return nil
}

func (r *resource) expire() {
	r.history, r.expiredAt = nil, r.server.version
	for _, w := range r.watchers {
		w.unsent, w.expired = nil, true
		w.wakeUp()
	}
}

// offer queues a change as this watch sees it: an object that enters its
// selector is created, and one that leaves is deleted.
func (w *watcher) offer(c change) {
	if !w.selector.matches(c.old) {
		c.old = nil
	}
	if !w.selector.matches(c.updated) {
		c.updated = nil
	}
	if w.expired || c.old == nil && c.updated == nil {
		return
	}
	if w.unsent = append(w.unsent, c); len(w.unsent) == 1 {
		w.wakeUp()
	}
}

func (w *watcher) wakeUp() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.result }

func (w *watcher) Stop() { w.cancel() }

func (w *watcher) run(ctx context.Context) {
	r := w.resource
	defer close(w.result)
	defer r.server.locked(func() {
		r.watchers = slices.DeleteFunc(r.watchers, func(other *watcher) bool { return other == w })
	})
	var lastSent time.Time
	for {
		// Of these two, only the one that is not nil can be chosen.
		var result chan<- watch.Event
		var due <-chan time.Time
		event, wait, ok := w.peek(lastSent)
		if ok && wait <= 0 {
			result = w.result
		} else if ok {
			due = time.After(wait)
		}
		select {
		case result <- event:
			if event.Type == watch.Error {
				return
			}
			lastSent = time.Now()
			r.server.locked(func() { w.unsent = w.unsent[min(1, len(w.unsent)):] }) // Expire may have emptied it
		case <-due:
		case <-w.wake:
		case <-ctx.Done():
			return
		}
	}
}

// peek returns the next event if it is due, or else how long it has to wait.
func (w *watcher) peek(lastSent time.Time) (event watch.Event, wait time.Duration, ok bool) {
	s := w.resource.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.expired {
		return watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("fakeserver: too old resource version").ErrStatus}, 0, true
	}
	if len(w.unsent) == 0 {
		return event, 0, false
	}
	c := w.unsent[0]
	wait = time.Until(c.at.Add(s.lagOf(w.resource.gvr.Resource)))
	if s.disturbance != nil && wait > -longestSpacingDelay {
		wait = max(wait, time.Until(lastSent.Add(eventSpacing)))
	}
	if wait <= 0 {
		event = c.event()
	}
	return event, wait, true
}

func (c change) event() watch.Event {
	switch {
	case c.old == nil:
		return watch.Event{Type: watch.Added, Object: c.updated.reply()}
	case c.updated != nil:
		return watch.Event{Type: watch.Modified, Object: c.updated.reply()}
	}
	// A deletion shows the last state that matched, at the version that ended it.
	last := c.old.reply()
	last.(metav1.Object).SetResourceVersion(formatVersion(c.version))
	return watch.Event{Type: watch.Deleted, Object: last}
}

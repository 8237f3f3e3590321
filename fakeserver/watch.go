package fakeserver

import (
	"cmp"
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

const bookmarkPeriod = time.Minute

var errExpired = apierrors.NewResourceExpired("fakeserver: too old resource version")

// watcher is one open watch. Its goroutine sends the events of unsent as they
// fall due, so a write never waits for a reader. The server's lock guards
// unsent, failure and reached.
type watcher struct {
	resource *resource
	req      *request
	result   chan watch.Event
	cancel   context.CancelFunc
	// wake is signalled when the next event or its due time may have changed.
	wake chan struct{}

	unsent []event
	// failure, once set, is sent in place of any event and ends the watch.
	failure error
	// reached is the version of the latest event that was queued.
	reached uint64
}

// event is a watch.Event that waits. One of a watch's initial list has no time,
// and so never lags. The zero event ends the watch.
type event struct {
	kind   watch.EventType
	object *object
	at     time.Time
}

// watch starts a watch that lasts until ctx ends, or until it is stopped.
func (r *resource) watch(ctx context.Context, req *request) (_ watch.Interface, err error) {
	defer func() { r.report(req, err) }()
	if r.server.ended {
		return watch.NewEmptyWatch(), nil
	}
	w := &watcher{resource: r, req: req, result: make(chan watch.Event), wake: make(chan struct{}, 1)}
	if err := w.start(); err != nil {
		return nil, err
	}
	ctx, w.cancel = context.WithCancel(ctx)
	r.watchers = append(r.watchers, w)
	go w.run(ctx)
	return w, nil
}

// start queues the changes after the version that was asked for. With no version,
// or "0", a watch starts with each object as it is, and so does a streamed list.
func (w *watcher) start() error {
	r, options := w.resource, w.req.ListOptions
	version, err := parseVersion(options.ResourceVersion)
	if err != nil {
		return err
	}
	if ptr.Deref(options.SendInitialEvents, version == 0) {
		return w.queueInitialEvents()
	}
	if w.reached = cmp.Or(version, r.server.version); r.hasExpired(w.req, w.reached) {
		w.failure = errExpired
	}
	for _, c := range r.history {
		if c.version > w.reached {
			w.offer(c)
		}
	}
	return nil
}

func (w *watcher) queueInitialEvents() error {
	if _, err := w.resource.server.reachedVersion(w.req.ListOptions.ResourceVersion); err != nil {
		return err
	}
	selected, err := w.req.selectFrom(w.resource.objects)
	for _, o := range selected {
		w.queue(event{kind: watch.Added, object: o})
	}
	if w.req.ListOptions.SendInitialEvents != nil && w.req.ListOptions.AllowWatchBookmarks {
		end := w.newBookmark()
		end.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		w.queue(event{kind: watch.Bookmark, object: end})
	}
	return err
}

func (w *watcher) newBookmark() *object {
	w.reached = w.resource.server.version
	bookmark := &object{kind: w.req.kind}
	bookmark.SetGroupVersionKind(w.req.kind.GroupVersionKind())
	bookmark.SetResourceVersion(formatVersion(w.reached))
	return bookmark
}

func (r *resource) hasExpired(req *request, version uint64) bool {
	return req.sender == byController && version < r.expiredAt
}

func (r *resource) expire() {
	r.expiredAt = r.server.version
	for _, w := range r.watchers {
		if w.req.sender == byController {
			w.fail(errExpired)
		}
	}
}

func (r *resource) isWatchedByController() bool {
	return slices.ContainsFunc(r.watchers, func(w *watcher) bool { return w.req.sender == byController })
}

// closeWatches ends each watch once it has sent the events that it has now.
func (r *resource) closeWatches() {
	for _, w := range r.watchers {
		w.queue(event{})
	}
}

// offer queues a change as this watch sees it: an object that enters its
// selector is created, and one that leaves is deleted.
func (w *watcher) offer(c change) {
	old, oldErr := w.req.sees(c.old)
	updated, err := w.req.sees(c.updated)
	switch err = cmp.Or(err, oldErr); {
	case err != nil:
		w.fail(err)
		return
	case old == nil && updated == nil:
		return
	case old == nil:
		w.queue(event{watch.Added, updated, c.at})
	case updated != nil:
		w.queue(event{watch.Modified, updated, c.at})
	default:
		// A deletion shows the last state that matched, at the version that ended it.
		w.queue(event{watch.Deleted, old.atVersion(c.version), c.at})
	}
	w.reached = c.version
}

func (w *watcher) queue(e event) {
	if w.unsent = append(w.unsent, e); len(w.unsent) == 1 {
		w.wakeUp()
	}
}

func (w *watcher) fail(err error) {
	w.failure = err
	w.wakeUp()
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
	defer r.server.locked(func() { r.watchers = without(r.watchers, w) })
	defer w.cancel()
	var bookmarks, timeout <-chan time.Time
	if seconds := ptr.Deref(w.req.ListOptions.TimeoutSeconds, 0); seconds > 0 {
		timeout = time.After(time.Duration(seconds) * time.Second)
	}
	if w.req.ListOptions.AllowWatchBookmarks {
		bookmarks = time.Tick(bookmarkPeriod)
	}
	var lastSent time.Time
	for {
		// Of these two, only the one that is not nil can be chosen.
		var result chan<- watch.Event
		var due <-chan time.Time
		next, wait, ok := w.peek(lastSent)
		if ok && wait <= 0 {
			result = w.result
		} else if ok {
			due = time.After(wait)
		}
		select {
		case result <- next:
			if next.Type == watch.Error {
				return
			}
			lastSent = time.Now()
			r.server.locked(func() { w.unsent = w.unsent[1:] })
		case <-bookmarks:
			r.server.locked(func() {
				if w.reached < r.server.version {
					w.queue(event{watch.Bookmark, w.newBookmark(), time.Now()})
				}
			})
		case <-due:
		case <-w.wake:
		case <-timeout:
			return
		case <-w.req.life.done():
			return
		case <-ctx.Done():
			return
		}
	}
}

// peek returns the next event if it is due, or else how long it has to wait.
func (w *watcher) peek(lastSent time.Time) (next watch.Event, wait time.Duration, ok bool) {
	r, s := w.resource, w.resource.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.failure != nil {
		return watch.Event{Type: watch.Error, Object: statusOf(w.failure)}, 0, true
	}
	if len(w.unsent) == 0 {
		return next, 0, false
	}
	e := w.unsent[0]
	if e.object == nil {
		w.cancel()
		return next, 0, false
	}
	var lag time.Duration
	if r.fake == nil {
		lag = eventTime
	}
	if w.req.sender == byController {
		lag = max(lag, s.lagOf(r.name.Resource))
	}
	wait = time.Until(e.at.Add(lag))
	if w.req.sender == byController && s.disturbance != nil && wait > -longestSpacingDelay {
		wait = max(wait, time.Until(lastSent.Add(eventSpacing)))
	}
	if wait > 0 {
		return next, wait, true
	}
	// A fake clientset hands the object to its user, whereas a stream only encodes it.
	sent := runtime.Object(e.object)
	if r.fake != nil {
		sent = e.object.reply()
	}
	return watch.Event{Type: e.kind, Object: sent}, 0, true
}

package informer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/internal/shrinkmap"
)

const (
	fetchTimeout = 30 * time.Second
	bodyIdleTime = time.Hour
)

type getBodyFunc func(context.Context, cache.ObjectName) (runtime.Object, error)

// bodyCache holds the bodies behind an [OnDemand].
//
// A fetch reads the server's latest state, so its body is at least as new as the
// metadata that was in the store when it began. A body therefore serves while the
// store shows that revision, or the body's own. Revisions are only compared for
// equality, which stays right when a restore takes the server's versions back.
type bodyCache struct {
	informer *sharedInformer
	getBody  getBodyFunc

	// start sets these, before the informer can sync.
	transform cache.TransformFunc
	lifetime  context.Context

	mu      sync.Mutex
	closed  bool
	entries shrinkmap.Map[cache.ObjectName, *bodyEntry]
}

// revision identifies one state of one object. The zero value means no object.
type revision struct {
	uid     types.UID
	version string
}

func revisionOf(obj any) revision {
	if obj, ok := obj.(metav1.Object); ok {
		return revision{obj.GetUID(), obj.GetResourceVersion()}
	}
	return revision{}
}

// bodyEntry is one fetch and its result. It is in one of these states.
// bodyCache.mu guards every move.
//
//	fetching  in entries, and done is open; readers wait for it
//	kept      in entries, and done is closed; it has a body, and idle runs
//	dropped   not in entries; readers that have it still get its result
type bodyEntry struct {
	beganAt  revision // of the metadata
	returned revision // of the body, before any transform
	idle     *time.Timer

	done chan struct{} // closed once body and err are set
	body any
	err  error
}

func newBodyCache(s *sharedInformer, getBody getBodyFunc) (*bodyCache, error) {
	c := &bodyCache{informer: s, getBody: getBody}
	// Reads check for themselves. The handler only frees outdated bodies sooner.
	onChange := func(obj any) {
		name, _ := cache.DeletionHandlingObjectToName(obj) // the store has made a key of it
		c.mu.Lock()
		defer c.mu.Unlock()
		c.lookUp(name)
	}
	_, err := s.AddEventHandlerWithResyncPeriod(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(_, obj any) { onChange(obj) },
		DeleteFunc: onChange,
	}, 0)
	return c, err
}

func (c *bodyCache) start(lifetime context.Context, transform cache.TransformFunc) {
	c.lifetime, c.transform = lifetime, transform
}

// close drops every body. No fetch begins in the background after it.
func (c *bodyCache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for name, entry := range c.entries.All() {
		c.drop(name, entry)
	}
}

func (c *bodyCache) get(ctx context.Context, name cache.ObjectName) (any, error) {
	id := c.informer.source.id
	if !c.informer.HasSynced() {
		if err := c.informer.syncErr(); err != nil { // it may have synced just now
			return nil, fmt.Errorf("informer: get %s %s: %w", id, name, opaqueIfNotFound(err))
		}
	}
	entry, exists := c.entryFor(ctx, name)
	if !exists {
		return nil, notFound(id.gvk, name)
	}
	if entry != nil {
		if err := entry.wait(ctx); err != nil {
			return nil, fmt.Errorf("informer: get %s %s: %w", id, name, err)
		}
		// A sync that is allowed to finish after the informer has stopped still needs its object.
		if entry.err == nil || c.lifetime.Err() == nil {
			return entry.body, entry.err
		}
	}
	body, _, err := c.fetch(ctx, name)
	return body, err
}

// wait serves a kept body even to a context that has ended, as a lister does.
func (e *bodyEntry) wait(ctx context.Context) error {
	if isClosed(e.done) {
		return nil
	}
	select {
	case <-e.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// entryFor returns the entry that serves name, and begins a fetch if there is
// none. The entry is nil if no body can be kept, because nothing would outdate it.
func (c *bodyCache) entryFor(ctx context.Context, name cache.ObjectName) (entry *bodyEntry, exists bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, current, exists := c.lookUp(name)
	switch {
	case !exists || c.closed || current.version == "":
		return nil, exists
	case entry == nil:
		entry = &bodyEntry{beganAt: current, done: make(chan struct{})}
		c.entries.Set(name, entry)
		c.informer.running.Go(func() { c.fill(ctx, name, entry) })
	case entry.idle != nil:
		entry.idle.Reset(bodyIdleTime)
	}
	return entry, true
}

// lookUp returns the revision of name in the store, and the entry that serves it,
// if any. It drops an entry that is outdated. It needs c.mu.
func (c *bodyCache) lookUp(name cache.ObjectName) (entry *bodyEntry, current revision, exists bool) {
	obj, exists, _ := c.informer.GetStore().GetByKey(name.String()) // an informer's store never fails
	entry, current = c.entries.Get(name), revisionOf(obj)
	switch {
	case entry == nil:
	case exists && (current == entry.beganAt || current == entry.returned):
		entry.beganAt = current // metadata that goes back from here comes from a restore
	default:
		c.drop(name, entry)
		entry = nil
	}
	return entry, current, exists
}

// drop needs c.mu.
func (c *bodyCache) drop(name cache.ObjectName, entry *bodyEntry) {
	if entry.idle != nil {
		entry.idle.Stop()
	}
	if c.entries.Get(name) == entry {
		c.entries.Delete(name)
	}
}

// fill takes only the values of the first reader's context. Its end must not fail
// the other readers.
func (c *bodyCache) fill(ctx context.Context, name cache.ObjectName, entry *bodyEntry) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(c.lifetime, cancel)()
	body, returned, err := c.fetch(ctx, name)

	c.mu.Lock()
	defer c.mu.Unlock()
	entry.body, entry.returned, entry.err = body, returned, err
	close(entry.done)
	if err != nil || c.entries.Get(name) != entry {
		c.drop(name, entry)
		return
	}
	entry.idle = time.AfterFunc(bodyIdleTime, func() { c.dropIdle(name) })
}

// dropIdle is not given the entry, because the runtime may keep a stopped timer,
// and all that it refers to, until its time has come.
func (c *bodyCache) dropIdle(name cache.ObjectName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry := c.entries.Get(name); entry != nil {
		c.drop(name, entry)
	}
}

func (c *bodyCache) fetch(ctx context.Context, name cache.ObjectName) (body any, returned revision, err error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	obj, err := c.getBody(ctx, name)
	if isObjectNotFound(err) {
		return nil, revision{}, err // as bare as a lister's
	}
	id := c.informer.source.id
	if err != nil {
		return nil, revision{}, fmt.Errorf("informer: get %s %s: %w", id, name, opaqueIfNotFound(err))
	}
	returned = revisionOf(obj)
	if body, err = c.transform(obj); err != nil {
		return nil, revision{}, fmt.Errorf("informer: get %s %s: cannot transform it: %w", id, name, opaqueIfNotFound(err))
	}
	return body, returned, nil
}

// isObjectNotFound reports a 404 in which the server names the object. Any other may
// come from a proxy, or be for a version that is not served. The REST client puts the
// name into such an error itself, but marks it as unexpected.
func isObjectNotFound(err error) bool {
	var status apierrors.APIStatus
	if !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) || !errors.As(err, &status) {
		return false
	}
	details := status.Status().Details
	return details != nil && details.Name != ""
}

// opaqueIfNotFound keeps only the text of a NotFound that is about something else
// than the object which was asked for, lest the caller take that for deleted.
func opaqueIfNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return errors.New(err.Error())
	}
	return err
}

func notFound(gvk schema.GroupVersionKind, name cache.ObjectName) error {
	resource, _ := meta.UnsafeGuessKindToResource(gvk) // it only goes into the message
	return apierrors.NewNotFound(resource.GroupResource(), name.Name)
}

package crsync

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
)

const (
	optionalKindPoll = 5 * time.Second // as for a Factory's optional informers
	cacheStartPoll   = 10 * time.Millisecond

	// maxRelistWait ends the wait for the informers of a kind that is back, since one of
	// them may be forbidden. It is the longest pause of client-go's reflector.
	maxRelistWait = time.Minute
)

// optionalKind is one kind of CacheOptions.Optional. It has a cache of its own, for
// two reasons: a cache whose ByObject names a kind cannot be made without the CRD,
// and the manager's WaitForCacheSync would wait for every informer in the main one.
//
// It is in one of these states. mu guards every move.
//
//	unmapped   cache is nil, and steps collects what is asked of it; find makes it served
//	served     the steps have been applied; a 404 for a list or watch makes it removed
//	removed    its informers are empty and poll; a list or watch that works makes it returning
//	returning  removed is still set; awaitRelist makes it served, and a 404 removed again
type optionalKind struct {
	caches   *Caches
	kind     schema.GroupVersionKind
	mapper   meta.RESTMapper
	newCache func() (cache.Cache, error)
	mapped   chan struct{} // mapped is closed once cache is set.
	appeared chan struct{} // appeared is signalled at the end of each absence.

	mu        sync.Mutex
	cache     cache.Cache
	steps     []setupStep
	findErr   error // findErr is from the latest find that failed.
	removed   bool
	returning bool
	watchers  sets.Set[*deferredRegistration]
}

// setupStep is a watch, an index or the removal of one. late says that the kind
// has been absent since it was asked for.
type setupStep func(c cache.Cache, late bool) error

// find returns the kind's cache, or the error that the mapper has for the kind.
func (k *optionalKind) find() (cache.Cache, error) {
	select {
	case <-k.mapped:
		return k.cache, nil
	default:
	}
	_, err := k.mapper.RESTMapping(k.kind.GroupKind(), k.kind.Version)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.cache != nil {
		return k.cache, nil
	}
	if err == nil {
		err = k.makeCache()
	}
	if err != nil {
		k.findErr = err
	}
	return k.cache, err
}

// makeCache needs k.mu. No step waits, because the cache has not started.
func (k *optionalKind) makeCache() error {
	c, err := k.newCache()
	if err != nil {
		return fmt.Errorf("crsync: make cache for %s: %w", kindName(k.kind), err)
	}
	late := k.findErr != nil
	for _, step := range k.steps {
		if err := step(c, late); err != nil {
			return fmt.Errorf("crsync: set up cache for %s: %w", kindName(k.kind), err)
		}
	}
	k.cache, k.steps, k.findErr = c, nil, nil
	close(k.mapped)
	if late {
		k.signalAppeared()
	}
	return nil
}

func (k *optionalKind) signalAppeared() {
	select {
	case k.appeared <- struct{}{}:
	default:
	}
}

// setUp applies step now, or else when the kind appears.
func (k *optionalKind) setUp(step setupStep) error {
	k.mu.Lock()
	c := k.cache
	if c == nil {
		k.steps = append(k.steps, step)
	}
	k.mu.Unlock()
	if c == nil {
		return nil
	}
	return step(c, false)
}

// isAwaited reports whether a watch or an index waits for the kind.
func (k *optionalKind) isAwaited() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.steps) > 0
}

// run looks for the kind, and then runs its cache until ctx ends.
func (k *optionalKind) run(ctx context.Context) error {
	for mapped := false; !mapped; {
		select {
		case <-ctx.Done():
			return nil
		case <-k.mapped:
			mapped = true
		case <-time.After(optionalKindPoll):
			if k.isAwaited() {
				_, _ = k.find() // check reports the error.
			}
		}
	}
	ended := make(chan error, 1)
	go func() { ended <- k.cache.Start(ctx) }()
	for {
		select {
		case err := <-ended:
			return err
		case <-k.appeared:
			if !k.awaitRelist(ctx) {
				continue
			}
			k.caches.logger.Info("An optional kind is served now", "kind", kindName(k.kind))
			k.caches.resyncControllers(ctx, k.watchingHandlers())
		}
	}
}

// awaitRelist reports whether the kind is served. The informers of one that is back
// stay empty until they have listed again, and a read would take that for NotFound.
func (k *optionalKind) awaitRelist(ctx context.Context) bool {
	_ = wait.PollUntilContextTimeout(ctx, cacheStartPoll, maxRelistWait, true, func(context.Context) (bool, error) {
		k.mu.Lock()
		returning := k.returning
		k.mu.Unlock()
		return !returning || !slices.ContainsFunc(k.caches.allInformers(), func(inf *managedInformer) bool {
			return inf.kind == k.kind && inf.LastSyncResourceVersion() == "" // The list of an absent kind has no version.
		}), nil
	})
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.returning {
		k.removed, k.returning = false, false
	}
	return !k.removed
}

func (k *optionalKind) watchingHandlers() (handlers []toolscache.ResourceEventHandler) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for registration := range k.watchers {
		handlers = append(handlers, registration.handler)
	}
	return handlers
}

// observed notes from an informer's requests when the kind goes and comes back.
// The mapper cannot tell, since it never forgets a kind.
func (k *optionalKind) observed(lw toolscache.ListerWatcherWithContext) *toolscache.ListWatch {
	note := func(err error) {
		k.mu.Lock()
		defer k.mu.Unlock()
		switch {
		case apierrors.IsNotFound(err):
			k.removed, k.returning = true, false
		case err == nil && k.removed && !k.returning:
			k.returning = true
			k.signalAppeared()
		}
	}
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			list, err := lw.ListWithContext(ctx, opts)
			note(err)
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			w, err := lw.WatchWithContext(ctx, opts)
			note(err)
			return w, err
		},
	}
}

// read calls read on the kind's cache. Once the CRD has been removed, a read that
// finds nothing fails as it did before the CRD came, so one test covers both.
func (k *optionalKind) read(ctx context.Context, read func(cache.Cache) (found bool, err error)) error {
	c, err := k.find()
	if err != nil {
		return err
	}
	found, err := read(c)
	// The cache starts a moment after it is made, and has no way to wait for only that.
	for notStarted := (*cache.ErrCacheNotStarted)(nil); errors.As(err, &notStarted) && k.caches.isRunning() && ctx.Err() == nil; {
		time.Sleep(cacheStartPoll)
		found, err = read(c)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.removed && !found && (err == nil || apierrors.IsNotFound(err)) {
		return &meta.NoKindMatchError{GroupKind: k.kind.GroupKind(), SearchedVersions: []string{k.kind.Version}}
	}
	return err
}

// check says why a watch or an index cannot begin, unless that is the missing CRD.
func (k *optionalKind) check() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.findErr == nil || len(k.steps) == 0 || meta.IsNoMatchError(k.findErr) {
		return nil
	}
	return fmt.Errorf("%s: no informer: %w", kindName(k.kind), k.findErr)
}

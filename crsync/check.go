package crsync

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

const (
	firstLogAfter = 10 * time.Second
	logInterval   = time.Minute

	// A watch asks for a missing kind every ten seconds. One that nobody has asked
	// for in this long was only probed for, and is not needed.
	missingKindExpiry = 30 * time.Second
	// A watch that has failed the manager asks no more, and the other controllers
	// can then take this long to stop before the cache does.
	missingKindExpiryAtStop = 10 * time.Minute
)

// cacheState is how far the manager has come. Caches.mu guards it.
type cacheState uint8

const (
	installed cacheState = iota // No manager has been made from the options.
	made                        // The manager has not started its cache.
	started                     // The cache runs or, if stoppedAt is set, has run.
)

// missingKind is a kind for which no informer could be made.
type missingKind struct {
	err     error
	askedAt time.Time
}

// Check returns an error that names each kind that cannot sync, and wraps the
// causes: a missing CRD, a refused list or watch, or a first list that has not
// ended. The CRD of an optional kind may be missing. Check makes no API call.
//
// Once the manager has stopped, Check tells how things stood then, so join it to
// the error of Start. A failure that lasts is also logged, after ten seconds and
// then each minute, since Start can wait for ever.
//
// Keep it out of the readiness probe of a pod that serves a conversion webhook:
// the caches cannot sync until that webhook is reachable.
func (c *Caches) Check() error {
	c.mu.Lock()
	state, now, expiry := c.state, c.stoppedAt, missingKindExpiry
	if c.isStopping() {
		expiry = missingKindExpiryAtStop
	}
	informers, missing := slices.Clone(c.informers), maps.Clone(c.missing)
	c.mu.Unlock()
	if now.IsZero() {
		now = time.Now()
	}

	var errs []error
	switch state {
	case installed:
		errs = append(errs, errors.New("no manager uses the NewCache that Install has set"))
	case made:
		errs = append(errs, errors.New("the manager has not started its cache"))
	case started:
	}
	for _, name := range slices.Sorted(maps.Keys(missing)) {
		if kind := missing[name]; now.Sub(kind.askedAt) < expiry {
			errs = append(errs, fmt.Errorf("%s: no informer: %w", name, kind.err))
		}
	}
	if state == started {
		for _, k := range c.optionalKinds {
			errs = append(errs, k.check())
		}
	}
	for _, inf := range informers {
		errs = append(errs, inf.check())
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("crsync: %w", err)
	}
	return nil
}

// isRunning reports whether the manager has started its cache, and not told it to stop.
func (c *Caches) isRunning() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state == started && !c.isStopping()
}

// isStopping needs c.mu.
func (c *Caches) isStopping() bool {
	select {
	case <-c.stopping:
		return true
	default:
		return false
	}
}

// reportBypass logs, once, that the user's NewCache has replaced one of the options.
func (c *Caches) reportBypass(field string) {
	c.bypassReport.Do(func() {
		c.logger.Error(nil, "NewCache has replaced an option that Install has set, so writes are not tracked; set it in the manager's Cache options", "field", field)
	})
}

// move reports whether the state was from, and is now to.
func (c *Caches) move(from, to cacheState) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state != from {
		return false
	}
	c.state = to
	return true
}

func (c *Caches) logFailures(ctx context.Context) {
	// A failure must be there at two looks in a row, so that an informer which has
	// only just started is not logged. At the first look, all have only just started.
	failedBefore, pause := true, firstLogAfter
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		err := c.Check()
		pause = firstLogAfter
		if err != nil && failedBefore {
			c.logger.Error(err, "Caches are not in sync")
			pause = logInterval
		}
		failedBefore = err != nil
	}
}

func kindName(kind schema.GroupVersionKind) string {
	return kind.GroupKind().String() + " " + kind.Version
}

// checkedCache is the manager's cache. It notes the kinds that never get as far as
// an informer, what each controller reads, and when the cache runs.
type checkedCache struct {
	cache.Cache
	caches *Caches
	scheme *runtime.Scheme
}

func (c *checkedCache) Start(ctx context.Context) error {
	if !c.caches.move(made, started) {
		return c.Cache.Start(ctx) // It refuses a second start.
	}
	c.caches.mu.Lock()
	c.caches.stopping = ctx.Done()
	c.caches.mu.Unlock()
	logging, stop := context.WithCancel(ctx)
	defer stop()
	go c.caches.logFailures(logging)

	err := c.Cache.Start(ctx)
	c.caches.mu.Lock()
	defer c.caches.mu.Unlock()
	c.caches.stoppedAt = time.Now()
	return err
}

func (c *checkedCache) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	noteRead(ctx, obj, c.scheme)
	return c.Cache.Get(ctx, key, obj, opts...)
}

func (c *checkedCache) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	noteRead(ctx, list, c.scheme)
	return c.Cache.List(ctx, list, opts...)
}

func (c *checkedCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	inf, err := c.Cache.GetInformer(ctx, obj, opts...)
	c.note(nameOf(obj, c.scheme), inf, err)
	return inf, err
}

func (c *checkedCache) GetInformerForKind(ctx context.Context, kind schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	inf, err := c.Cache.GetInformerForKind(ctx, kind, opts...)
	c.note(kindName(kind), inf, err)
	return inf, err
}

func nameOf(obj runtime.Object, scheme *runtime.Scheme) string {
	kind, err := apiutil.GVKForObject(obj, scheme)
	if err != nil {
		return fmt.Sprintf("%T", obj)
	}
	return kindName(kind)
}

func (c *checkedCache) note(name string, inf cache.Informer, err error) {
	if _, deferred := inf.(*deferredInformer); err == nil && !deferred && !c.caches.madeInformer.Load() {
		c.caches.hookReplaced.Store(true)
		c.caches.reportBypass("NewInformer")
	}
	c.caches.mu.Lock()
	defer c.caches.mu.Unlock()
	// A timeout comes from an informer that exists, and that knows the real cause.
	if err == nil || apierrors.IsTimeout(err) {
		delete(c.caches.missing, name)
	} else {
		c.caches.missing[name] = missingKind{err, time.Now()}
	}
}

package crsync

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlsync/ctrlsync/crsync/internal/apiwrite"
	"github.com/ctrlsync/ctrlsync/informer"
)

// CacheOptions configures [Install]. The zero value lists as controller-runtime
// does, and keeps its resync periods.
type CacheOptions struct {
	_ struct{}

	// Resync gives kinds their own periods, over which their objects are replayed
	// evenly. That costs memory for each object and handler. A kind that it gives no
	// period keeps the manager's SyncPeriod and client-go's resync, in one burst. An
	// entry of zero in Kinds turns that kind's resync off.
	Resync informer.Resync

	// PageSize is [informer.Options.PageSize]. It is refused beside a NewInformer
	// of your own.
	PageSize int64

	// OnDemand has an empty object of each kind whose objects are cached only once
	// they are read, such as &corev1.Secret{}. The manager watches their metadata,
	// and the client's Get and List fetch the rest by the rules of
	// [informer.OnDemand.Get]. That needs the permission to get the kind.
	//
	// A List selects from the metadata, and fetches each object that it selects. The
	// kind's transform gets the fetched objects, and never the metadata. To watch or
	// index the kind, use builder.OnlyMetadata or a PartialObjectMetadata; the full
	// type is an error. Only objects of the Go type given here are kept, so a read as
	// an Unstructured of a kind that is given typed sends a request each time.
	//
	// It is refused beside a NewInformer of your own, the same kind in DisableFor,
	// and EnableReadYourWritesConsistency.
	OnDemand []client.Object

	// Optional has an empty object of each kind whose CRD may be absent. Its watches,
	// indexes and ByObject settings wait for the CRD, which is looked for every five
	// seconds, and neither the manager nor [Caches.Check] minds its absence.
	// WaitForCacheSync never waits for it, and its informers call themselves synced.
	//
	// While the CRD is absent, also after a removal, a read fails with an error for
	// which meta.IsNoMatchError is true. Each time it appears, the controllers that
	// watch the kind get their primary objects again. Predicates see that as an
	// initial list, and [Options.Window] spreads it as a resync, settled or not.
	//
	// NewCache is called once more for each such kind, when that is first served.
	// Optional is refused beside a NewInformer of your own.
	Optional []client.Object
}

// Caches is the state of one manager's informers. [Install] makes it. It is safe
// for concurrent use.
type Caches struct {
	opts               CacheOptions
	onDemand, optional kindSet
	logger             logr.Logger

	// These are set while the manager is made, before it has any informer.
	liveReader    client.Reader // liveReader fetches the bodies of on-demand kinds.
	optionalKinds map[schema.GroupVersionKind]*optionalKind

	madeInformer atomic.Bool
	hookReplaced atomic.Bool // hookReplaced says that the cache has informers which Caches does not know.
	bypassReport sync.Once

	mu        sync.Mutex
	state     cacheState
	informers []*managedInformer             // informers holds those that run, or ran until the manager stopped.
	written   sets.Set[schema.GroupResource] // written holds each resource that the client has tried to write.
	missing   map[string]missingKind         // missing is keyed by the name of the kind.
	stopping  <-chan struct{}                // stopping is closed when the manager tells its cache to stop.
	stoppedAt time.Time
}

// Install changes options so that the manager's cache and client work together.
// Call it last before the manager is made, since it wraps the NewCache, NewClient
// and NewInformer that are set by then. Those must pass on the options that they
// are given.
//
// A write through the manager's client, with the context of a wrapped reconcile,
// then keeps that request from running again until the cache shows it; see
// [queue.Queue.Track]. No call waits, and no write starts an informer. A write
// that no informer will show, such as a dry run, holds nothing. If the cache has not
// shown a write after 15 seconds, its informer replaces its watch.
//
// A hold lasts for [queue.Config.CacheTimeout] at most. In these cases, where a
// longer one would be of no use or might be in vain, it is five seconds at most:
//
//   - The controller has never read that kind, and its informer has no handler and
//     has not been asked for its store.
//   - The informer's latest list or watch was refused with 401, 403 or 405.
//   - The reply does not tell whether the object matches the informer's selectors.
//     It may be a Scale or metadata alone, or lack a field that is selected on.
//   - A deletion got a 404 that does not name the object.
//   - The outcome is open, as after a timeout, or the write was a Pod's binding.
//
// Inside a reconcile, a read of a kind whose first list the server refuses, as for a
// missing permission, returns that refusal and does not wait for ever. It is never
// NotFound. A refusal is a 4xx other than 408, 410 and 429. Elsewhere the read waits,
// since a Runnable or a mapping function gets no second try.
//
// Cached objects also have their apiVersion and kind, in predicates and handlers
// too.
func Install(options *manager.Options, opts CacheOptions) (*Caches, error) {
	if options == nil {
		return nil, errors.New("crsync: Install: the manager's options are nil")
	}
	if opts.PageSize != 0 && options.Cache.NewInformer != nil {
		return nil, fmt.Errorf("crsync: CacheOptions.PageSize is %d, but Cache.NewInformer makes the informers; leave one of them unset", opts.PageSize)
	}
	types := cmp.Or(options.Scheme, scheme.Scheme)
	// The Factory is made only for its checks, which need the whole scheme.
	if _, err := informer.NewFactory(types, informer.Options{Resync: opts.Resync, PageSize: opts.PageSize}); err != nil {
		return nil, fmt.Errorf("crsync: CacheOptions: %w", err)
	}
	opts.Resync.Kinds = maps.Clone(opts.Resync.Kinds)
	onDemand, onDemandErr := newKindSet("OnDemand", opts.OnDemand, types)
	optional, optionalErr := newKindSet("Optional", opts.Optional, types)
	if err := errors.Join(
		onDemandErr, onDemand.checkCache(options.Cache), checkOnDemand(onDemand, options.Client.Cache, types),
		optionalErr, optional.checkCache(options.Cache),
	); err != nil {
		return nil, err
	}
	c := &Caches{opts: opts, onDemand: onDemand, optional: optional, written: sets.Set[schema.GroupResource]{}, missing: map[string]missingKind{}}

	newCache, newClient, logger := options.NewCache, options.NewClient, options.Logger
	if newCache == nil {
		newCache = cache.New
	}
	if newClient == nil {
		newClient = client.New
	}
	if logger.GetSink() == nil {
		logger = log.Log
	}
	c.logger = logger.WithName("crsync")
	options.NewCache = func(config *rest.Config, opts cache.Options) (cache.Cache, error) {
		return c.newCache(newCache, config, opts)
	}
	options.NewClient = func(config *rest.Config, opts client.Options) (client.Client, error) {
		return c.newClient(newClient, config, opts)
	}
	return c, nil
}

func (c *Caches) newCache(newCache cache.NewCacheFunc, config *rest.Config, opts cache.Options) (cache.Cache, error) {
	if c.opts.PageSize != 0 && opts.NewInformer != nil {
		return nil, errors.New("crsync: Cache.NewInformer was set after Install, and CacheOptions.PageSize cannot work with it")
	}
	if err := errors.Join(c.onDemand.checkCache(opts), c.optional.checkCache(opts)); err != nil {
		return nil, err
	}
	if !c.move(installed, made) {
		return nil, errors.New("crsync: these options have made a manager already; call Install on fresh options for each")
	}
	api, err := newAPIEndpoint(config, opts.HTTPClient)
	if err != nil {
		return nil, err
	}
	opts.HTTPClient = api.clientWith(&listTransport{api: api, caches: c})
	own := opts.NewInformer
	opts.NewInformer = func(lw toolscache.ListerWatcher, example runtime.Object, period time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		inf, err := c.newInformer(own, opts.Scheme, lw, example, period, indexers)
		if err != nil {
			// The hook has no error result, and controller-runtime has checked all that could fail.
			panic(fmt.Sprintf("crsync: make informer for %T: %v", example, err))
		}
		c.madeInformer.Store(true)
		return inf
	}
	inner, err := c.newLayers(newCache, config, opts)
	if err != nil {
		c.move(made, installed)
		return nil, err
	}
	return &checkedCache{Cache: inner, caches: c, scheme: opts.Scheme}, nil
}

// newLayers returns the user's cache inside those of crsync's that the options need.
// A read goes from onDemandCache through refusingCache to optionalCache.
func (c *Caches) newLayers(newCache cache.NewCacheFunc, config *rest.Config, opts cache.Options) (cache.Cache, error) {
	inner, err := withOptionalKinds(c, opts, func(opts cache.Options) (cache.Cache, error) { return newCache(config, opts) })
	if err != nil {
		return nil, err
	}
	inner = &refusingCache{Cache: inner, caches: c, scheme: opts.Scheme}
	if len(c.onDemand.examples) == 0 {
		return inner, nil
	}
	c.liveReader, err = client.New(config, client.Options{HTTPClient: opts.HTTPClient, Scheme: opts.Scheme, Mapper: opts.Mapper})
	return &onDemandCache{Cache: inner, caches: c, scheme: opts.Scheme}, err
}

func (c *Caches) newClient(newClient client.NewClientFunc, config *rest.Config, opts client.Options) (client.Client, error) {
	if err := checkOnDemand(c.onDemand, opts.Cache, opts.Scheme); err != nil {
		return nil, err
	}
	api, err := newAPIEndpoint(config, opts.HTTPClient)
	if err != nil {
		return nil, err
	}
	opts.HTTPClient = api.clientWith(&writeTransport{api: api, caches: c, decoder: apiwrite.NewDecoder(opts.Scheme)})
	return newClient(config, opts)
}

func (c *Caches) register(inf *managedInformer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.informers = append(c.informers, inf)
	delete(c.missing, inf.name)
}

// noteEnd forgets an informer that RemoveInformer has ended. One that ends with the
// manager stays, for Check.
func (c *Caches) noteEnd(inf *managedInformer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isStopping() {
		c.informers = slices.DeleteFunc(c.informers, func(other *managedInformer) bool { return other == inf })
	}
}

// lacksInformer reports whether it is certain that no informer runs for this kind
// in the form of example.
func (c *Caches) lacksInformer(kind schema.GroupVersionKind, example runtime.Object) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.hookReplaced.Load() && !slices.ContainsFunc(c.informers, func(inf *managedInformer) bool {
		return inf.goType == reflect.TypeOf(example) && (inf.kind == kind || inf.kind.Empty())
	})
}

// mayAwaitCRD reports an optional kind that has no informer yet, in any form.
func (c *Caches) mayAwaitCRD(kind schema.GroupVersionKind) bool {
	return c.optionalKinds[kind] != nil && !slices.ContainsFunc(c.allInformers(), func(inf *managedInformer) bool { return inf.kind == kind })
}

func (c *Caches) allInformers() []*managedInformer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.informers)
}

// informersOf returns the informers, one for each namespace, that hold a kind as this Go type.
func (c *Caches) informersOf(kind schema.GroupVersionKind, goType reflect.Type) []*managedInformer {
	return slices.DeleteFunc(c.allInformers(), func(inf *managedInformer) bool { return inf.kind != kind || inf.goType != goType })
}

// An informer must show every write that ended before its first list. Either the
// write finds the informer and waits for it, or the informer finds the resource
// written and asks for a list that cannot be stale. Both look under c.mu, and a
// write is noted before it is sent, so one of the two always happens.

func (c *Caches) noteWrite(resource schema.GroupResource) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.written.Insert(resource)
}

// noteList learns what an informer watches, and reports whether that is written.
func (c *Caches) noteList(inf *managedInformer, watched *watchScope) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	inf.scope.CompareAndSwap(nil, watched)
	return c.written.Has(watched.resource)
}

// informersFor returns the informers that might show a write to target.
func (c *Caches) informersFor(target apiwrite.Target) []*managedInformer {
	c.mu.Lock()
	informers := slices.DeleteFunc(slices.Clone(c.informers), func(inf *managedInformer) bool {
		scope := inf.scope.Load()
		return scope == nil || !scope.covers(target)
	})
	c.mu.Unlock()
	return slices.DeleteFunc(informers, (*managedInformer).hasNeverListed)
}

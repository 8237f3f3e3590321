// Package informer makes shared informers for any kind of resource, with
// settings for each kind, resyncs that come evenly and not in bursts, and
// errors that say why a cache has not synced.
//
// Make one [Factory] for each cluster. Ask it for informers with [For] and
// [ForCluster] for typed clients, or with [ForDynamic], [ForMetadata] and
// [ForListWatch]. Add your handlers, call [Factory.Start] and
// [Factory.WaitForSync], and at the end [Factory.Shutdown]. The informers are
// ordinary [cache.SharedIndexInformer] values with the namespace index, so
// generated listers work on GetIndexer, and [Plant] puts one behind a generated
// factory's accessors. Fake clientsets need no extra step.
//
// Nothing resyncs unless [Resync] says so. Resync your primary kind, and not
// its children or the other kinds that you watch. Each handler then gets
// OnUpdate(obj, obj) for each object once a period, evenly spaced and in order
// with the real events. A resync makes no API call. A handler is given the
// version that it last saw, and one that is too slow gets a longer period and no
// backlog. A handler's own period is honoured, zero included.
//
// A relist keeps a cached object that has not changed, so the heap never holds the
// cache twice, and handlers get OnUpdate(obj, obj) for it. A watch that has gone
// silent is replaced with no relist: a minute after its own timeout, or sooner
// when a queue that tracks the informer is waiting for a write. A fake clientset's
// watch is never replaced. If two streamed lists in a row stay open for ten
// seconds or more and never mark their end, a plain list follows.
//
// [StripManagedFields] and [Compact] are transforms that make caches smaller,
// and [Chain] combines transforms. [Options.PageSize] lowers the peak of the heap
// while a list is read. [ForOnDemand] caches only the objects that are read, for
// kinds such as Secrets.
package informer

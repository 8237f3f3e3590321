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
// with the real events. A resync makes no API call.
//
// [StripManagedFields] and [Compact] are transforms that make caches smaller,
// and [Chain] combines transforms. [Options.PageSize] lowers the peak of the heap
// while a list is read. [ForOnDemand] caches only the objects that are read, for
// kinds such as Secrets.
package informer

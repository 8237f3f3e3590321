// Package informer makes shared informers for any kind of resource, with
// settings for each kind, resyncs that come evenly and not in bursts, and
// errors that say why a cache has not synced.
//
// Make one [Factory] for each cluster. Ask it for informers with [For] and
// [ForCluster] for typed clients, or with [ForDynamic] and [ForMetadata]. Add
// your handlers, call [Factory.Start] and [Factory.WaitForSync], and at the end
// [Factory.Shutdown]. The informers are ordinary [cache.SharedIndexInformer]
// values with the namespace index, so generated listers work on GetIndexer.
// Fake clientsets need no extra step.
//
// Nothing resyncs unless [Resync] says so. Resync the kinds that you own, and
// not those that you only watch. Each handler then gets OnUpdate(obj, obj) for
// each object once a period, evenly spaced and in order with the real events.
// A resync makes no API call.
//
// [StripManagedFields] and [Compact] are transforms that make caches smaller,
// and [Chain] combines transforms.
package informer

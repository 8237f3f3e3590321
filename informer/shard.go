package informer

import "k8s.io/client-go/tools/cache"

// From client-go v0.38 an informer has SetShardSelector. Ours must override it,
// to log a call that comes too late, but this module also builds with releases
// that lack the type of its parameter. So the type is never named: the compiler
// infers it from the method of shardMethodFinder.

// shardMethodFinder has client-go's SetShardSelector where that exists. Otherwise
// it has the one of noSharding, which is embedded one level deeper.
type shardMethodFinder struct {
	cache.SharedIndexInformer
	deeper
}

type (
	deeper     struct{ noSharding }
	noSharding struct{}
)

// SetShardSelector cannot be reached, as no caller can name its parameter's type.
func (noSharding) SetShardSelector(noSharding) error { return nil }

// shardable is a sharedInformer whose SetShardSelector takes an S.
type shardable[S any] struct {
	*sharedInformer
	set func(S) error // client-go's
}

func withShardSelector(s *sharedInformer) cache.SharedIndexInformer {
	return newShardable(s, shardMethodFinder{s.SharedIndexInformer, deeper{noSharding{}}}.SetShardSelector)
}

func newShardable[S any](s *sharedInformer, set func(S) error) cache.SharedIndexInformer {
	// On v0.38 this holds only for the S that was inferred, so the compiler cannot check it.
	return any(&shardable[S]{s, set}).(cache.SharedIndexInformer)
}

func (s *shardable[S]) SetShardSelector(selector S) error {
	return s.beforeStart("shard selector", func() error { return s.set(selector) })
}

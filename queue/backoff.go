package queue

import (
	"fmt"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/internal/backoff"
	"github.com/ctrlsync/ctrlsync/internal/shrinkmap"
)

// Backoff returns a rate limiter that delays a key's first retry by base and
// doubles that with each further one, up to limit. Each delay is up to a
// quarter longer, at random, or up to a fifth shorter where that would pass
// limit, so keys that fail together drift apart.
//
// Unlike client-go's default it has no bucket that all keys share, so no key
// waits for the failures of others. [Config.RetryRate] is then what bounds the
// load on the API server in an outage.
//
// Backoff panics unless 0 < base <= limit.
func Backoff[K comparable](base, limit time.Duration) workqueue.TypedRateLimiter[K] {
	if base <= 0 {
		panic(fmt.Sprintf("queue: Backoff: base is %v; use a positive duration", base))
	}
	if limit < base {
		panic(fmt.Sprintf("queue: Backoff: limit is %v; use at least base (%v)", limit, base))
	}
	return &backoffLimiter[K]{base: base, limit: limit}
}

type backoffLimiter[K comparable] struct {
	base, limit time.Duration

	mu       sync.Mutex
	failures shrinkmap.Map[K, int]
}

func (b *backoffLimiter[K]) When(key K) time.Duration {
	b.mu.Lock()
	failures := b.failures.Get(key)
	b.failures.Set(key, failures+1)
	b.mu.Unlock()
	return backoff.Jittered(b.base, failures, b.limit)
}

func (b *backoffLimiter[K]) NumRequeues(key K) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.failures.Get(key)
}

func (b *backoffLimiter[K]) Forget(key K) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failures.Delete(key)
}

package queue

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// Backoff returns a rate limiter that delays a key's first retry by base and
// doubles that with each further one, up to limit. Each delay is up to a
// quarter longer, at random, or up to a fifth shorter where that would pass
// limit, so keys that fail together drift apart.
//
// Unlike client-go's default it has no bucket that all keys share, so no key
// waits for the failures of others. Your client's QPS setting is then what
// bounds the load on the API server.
//
// Backoff panics unless 0 < base <= limit.
func Backoff[K comparable](base, limit time.Duration) workqueue.TypedRateLimiter[K] {
	if base <= 0 {
		panic(fmt.Sprintf("queue: Backoff: base is %v; use a positive duration", base))
	}
	if limit < base {
		panic(fmt.Sprintf("queue: Backoff: limit is %v; use at least base (%v)", limit, base))
	}
	return &backoff[K]{base: base, limit: limit, failures: newKeyMap[K, int]()}
}

type backoff[K comparable] struct {
	base, limit time.Duration

	mu       sync.Mutex
	failures keyMap[K, int]
}

func (b *backoff[K]) When(key K) time.Duration {
	b.mu.Lock()
	count, _ := b.failures.obtain(key)
	failures := count.value
	count.value++
	b.mu.Unlock()

	shortest := b.limit - b.limit/5
	if b.base <= shortest>>failures {
		shortest = b.base << failures
	}
	return shortest + rand.N(min(shortest/4, b.limit-shortest)+1)
}

func (b *backoff[K]) NumRequeues(key K) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if count := b.failures.get(key); count != nil {
		return count.value
	}
	return 0
}

func (b *backoff[K]) Forget(key K) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if count := b.failures.get(key); count != nil {
		b.failures.remove(count)
	}
}

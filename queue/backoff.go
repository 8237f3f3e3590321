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
	return &backoff[K]{base: base, limit: limit}
}

type backoff[K comparable] struct {
	base, limit time.Duration

	mu       sync.Mutex
	failures shrinkingMap[K, int]
}

func (b *backoff[K]) When(key K) time.Duration {
	b.mu.Lock()
	failures := b.failures.get(key)
	b.failures.set(key, failures+1)
	b.mu.Unlock()
	return backoffDelay(b.base, b.limit, failures)
}

func (b *backoff[K]) NumRequeues(key K) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.failures.get(key)
}

func (b *backoff[K]) Forget(key K) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failures.delete(key)
}

// backoffDelay returns the delay that follows the given number of earlier failures.
func backoffDelay(base, limit time.Duration, failures int) time.Duration {
	shortest := limit - limit/5
	if base <= shortest>>failures {
		shortest = base << failures
	}
	return shortest + rand.N(min(shortest/4, limit-shortest)+1)
}

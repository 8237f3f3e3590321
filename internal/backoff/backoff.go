// Package backoff works out delays that double.
package backoff

import (
	"math/rand/v2"
	"time"
)

// Doubled returns base doubled n times, but no more than limit.
func Doubled(base time.Duration, n int, limit time.Duration) time.Duration {
	if base > limit>>n {
		return limit
	}
	return base << n
}

// Jittered is [Doubled] made up to a quarter longer, at random, so that keys which
// fail together drift apart. Where that could pass limit, the delay is up to a
// fifth shorter than limit instead.
func Jittered(base time.Duration, n int, limit time.Duration) time.Duration {
	shortest := Doubled(base, n, limit-limit/5)
	return shortest + rand.N(min(shortest/4, limit-shortest)+1)
}

package queue

import (
	"fmt"
	"math"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
)

const (
	defaultCacheTimeout = 2 * time.Minute
	defaultRetryRate    = 10
)

// Config configures a [Queue]. The zero value reports no metrics.
type Config struct {
	_ struct{}

	// Name labels the standard workqueue metrics. Without one there are none.
	Name string

	// MetricsProvider receives the metrics. Nil means the one that was given to
	// workqueue.SetProvider.
	MetricsProvider workqueue.MetricsProvider

	// Clock times the delays. Nil means the real clock.
	Clock clock.WithTicker

	// DropTimers makes Add cancel the key's pending delay, as controller-runtime's
	// queue does, so that the key syncs once and not twice. Each sync must then
	// ask again for any delay that it still needs. Background work, such as a
	// resync, leaves an urgent delay standing until the key's sync begins, and
	// that sync then counts as urgent.
	DropTimers bool

	// RetryRate limits repeated retries to this many a second over all keys, after a
	// burst of ten seconds' worth. Zero means 10 with a nil limiter, which takes the
	// place of client-go's default and its bucket, and no limit with a limiter of your
	// own. math.Inf(1) always means no limit. A key's first retry is free, and Add and
	// AddAfter are never held back.
	//
	// Retries that are due go alternately to the key that has waited longest and to the
	// key that began failing last. So beside n keys that always fail, each is retried at
	// least every 2n/RetryRate seconds, and a new failure does not queue behind them.
	//
	// A key that recovers on a limited retry, which the queue learns from a Forget during
	// that sync, lets ten more go at once, though not twice in five minutes. So an outage
	// is probed gently, and once one key has noticed its end all the others follow. With
	// a nil limiter those ten may go ahead of their backoff, each key once in a run of
	// failures, but never ahead of the floor given to [Queue.AddRateLimitedAfter].
	RetryRate float64

	// CacheTimeout is the longest that a write holds its key; see [Queue.Track].
	// Zero means two minutes.
	CacheTimeout time.Duration

	// Logger gets a line for a key that is in a loop, and for a write that a cache has
	// not shown in time. At V(5) it also gets what woke each sync, and the waiting keys
	// every ten seconds. Zero means klog.Background, with the queue's Name.
	//
	// A key is in a loop in these cases:
	//
	//   - It is woken by fields that its own syncs write, and rewrites their object. That
	//     must happen 30 times in a minute, or for five minutes under a pace, or for five
	//     minutes in which each write leads to the next and no news comes from elsewhere.
	//   - 30 times in a minute, it deletes a child whose creation by the key has just woken it.
	//   - More than 60 of its syncs in a minute only send writes that change nothing.
	//
	// Syncs that news from elsewhere explains do not count, nor does a loop that keeps ending
	// by itself. A key is logged hourly at most, and all keys together in ten lines a minute.
	//
	// The queue knows only the writes that are reported to [Queue.Track], and only by their
	// versions. If someone else changes an object faster than it is synced, a write that
	// changed nothing comes back with that version, and can be taken for the key's own.
	Logger klog.Logger
}

func (c Config) logger() klog.Logger {
	switch {
	case !c.Logger.IsZero():
		return c.Logger
	case c.Name != "":
		return klog.Background().WithValues("queue", c.Name)
	}
	return klog.Background()
}

func (c Config) validate() error {
	switch {
	case c.RetryRate < 0 || math.IsNaN(c.RetryRate):
		return fmt.Errorf("queue: Config.RetryRate is %v; use a positive number, or math.Inf(1) for no limit", c.RetryRate)
	case c.CacheTimeout < 0:
		return fmt.Errorf("queue: Config.CacheTimeout is %v; use a positive duration, or zero for %v", c.CacheTimeout, defaultCacheTimeout)
	}
	return nil
}

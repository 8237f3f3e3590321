package informer

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// never is the period of a client-go informer that is not to resync. With zero,
// v0.34 waits on a global channel, and testing/synctest's clock then stands still.
const never = 100 * 365 * 24 * time.Hour

// sharedInformer is the informer that a Factory hands out. It embeds client-go's,
// whose interface grows with each release, and does its own resyncs.
//
// It is in one of these states. s.mu guards every move.
//
//	new       cancel is nil; start makes it running, and stop makes it stopping
//	running   stop, or the end of its context, makes it stopping
//	stopping  stopping is closed; goroutines and handlers may still be at work
//	finished  finished is closed; one that never ran does not get here
type sharedInformer struct {
	cache.SharedIndexInformer

	outer      cache.SharedIndexInformer // this informer, as callers get it; see shard.go
	source     *source
	bodies     *bodyCache // nil unless it serves an OnDemand
	resync     kindResync
	transforms []cache.TransformFunc // the factory's, for this kind
	running    *sync.WaitGroup       // the factory's
	replays    sync.WaitGroup
	stopping   chan struct{}
	finished   chan struct{}

	mu            sync.Mutex
	cancel        context.CancelFunc    // nil until the start
	added         []cache.TransformFunc // by SetTransform
	registrations map[cache.ResourceEventHandlerRegistration]struct{}
}

// kindResync is how one informer resyncs.
type kindResync struct {
	period   time.Duration // of a handler that asks for none of its own
	inBursts bool          // client-go's informer does it, and no replayer
}

func newSharedInformer(src *source, resync kindResync, transforms []cache.TransformFunc, running *sync.WaitGroup) (*sharedInformer, error) {
	innerPeriod := never
	if resync.inBursts && resync.period > 0 {
		innerPeriod = resync.period
	}
	s := &sharedInformer{
		SharedIndexInformer: cache.NewSharedIndexInformerWithOptions(src, &untransformed{}, cache.SharedIndexInformerOptions{
			ResyncPeriod:      innerPeriod,
			Indexers:          cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc},
			ObjectDescription: src.id.String(),
		}),
		source: src, resync: resync, transforms: transforms, running: running,
		stopping: make(chan struct{}), finished: make(chan struct{}),
		registrations: map[cache.ResourceEventHandlerRegistration]struct{}{},
	}
	s.outer, src.store = withShardSelector(s), s.GetStore()
	return s, s.SharedIndexInformer.SetTransform(src.unwrap)
}

// SetTransform adds to the factory's transforms. A generated factory calls it
// on a planted informer, in client-go v0.34 and v0.35 even with nil.
func (s *sharedInformer) SetTransform(transform cache.TransformFunc) error {
	if transform == nil {
		return nil
	}
	return s.beforeStart("transform", func() error {
		s.added = append(s.added, transform)
		return nil
	})
}

// beforeStart calls set unless the informer has started. That error is logged
// as well, because a generated factory drops it.
func (s *sharedInformer) beforeStart(setting string, set func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cancel == nil {
		return set()
	}
	err := fmt.Errorf("informer: set %s on %s: it has already started", setting, s.source.id)
	klog.Background().Error(err, "A setting came too late and has no effect; plant the informer before it starts")
	return err
}

func (s *sharedInformer) Run(stop <-chan struct{}) { s.RunWithContext(wait.ContextForChannel(stop)) }

// RunWithContext is how a generated factory starts a planted informer. If it
// is running already, the call only lasts as long as it otherwise would.
func (s *sharedInformer) RunWithContext(ctx context.Context) {
	if s.start(ctx) {
		<-s.finished
		return
	}
	select {
	case <-s.stopping:
	case <-ctx.Done():
	}
}

// start reports whether this call was the one to start the informer.
func (s *sharedInformer) start(ctx context.Context) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cancel != nil || s.IsStopped() {
		return false
	}
	s.source.chain = chainCompactingLast(append(s.added, s.transforms...)...)
	ctx, s.cancel = context.WithCancel(ctx)
	if s.bodies != nil {
		s.bodies.start(ctx, s.source.chain)
		s.source.chain = stripPayload
	}
	s.running.Go(func() {
		defer close(s.finished)
		// client-go waits for a handler that is busy, and replays must not go on meanwhile.
		context.AfterFunc(ctx, s.stop)
		s.SharedIndexInformer.RunWithContext(ctx)
		s.stop()
		if s.bodies != nil {
			s.bodies.close()
		}
		s.source.wait()
		s.replays.Wait()
	})
	return true
}

// stop does not wait, so that a handler may release its own informer.
func (s *sharedInformer) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.IsStopped() {
		return
	}
	close(s.stopping)
	if s.cancel != nil {
		s.cancel()
	}
}

func (s *sharedInformer) IsStopped() bool { return isClosed(s.stopping) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

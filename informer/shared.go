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

// never is the resync period of client-go's informer. With zero, v0.34 waits on
// a global channel, and testing/synctest's clock then stands still.
const never = 100 * 365 * 24 * time.Hour

// shared is the informer that a Factory hands out. It embeds client-go's,
// whose interface grows with each release, and does its own resyncs.
type shared struct {
	cache.SharedIndexInformer

	source    *source
	period    time.Duration
	transform cache.TransformFunc // the factory's, for this kind
	running   *sync.WaitGroup     // the factory's
	replays   sync.WaitGroup
	stopping  chan struct{}
	finished  chan struct{}

	mu            sync.Mutex
	cancel        context.CancelFunc  // nil until the start
	chain         cache.TransformFunc // fixed at the start
	added         []cache.TransformFunc
	registrations map[cache.ResourceEventHandlerRegistration]struct{}
}

func newShared(src *source, period time.Duration, transform cache.TransformFunc, running *sync.WaitGroup) (*shared, error) {
	s := &shared{
		SharedIndexInformer: cache.NewSharedIndexInformerWithOptions(src, &sealed{}, cache.SharedIndexInformerOptions{
			ResyncPeriod:      never,
			Indexers:          cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc},
			ObjectDescription: src.id.String(),
		}),
		source: src, period: period, transform: transform, running: running,
		stopping: make(chan struct{}), finished: make(chan struct{}),
		registrations: map[cache.ResourceEventHandlerRegistration]struct{}{},
	}
	return s, s.SharedIndexInformer.SetTransform(s.unseal)
}

func (s *shared) unseal(obj any) (any, error) {
	fresh, ok := obj.(*sealed)
	if !ok {
		return obj, nil
	}
	if s.source.id.form == metadataForm {
		fresh.GetObjectKind().SetGroupVersionKind(s.source.id.gvk)
	}
	transformed, err := s.chain(fresh.object)
	if err != nil {
		err = fmt.Errorf("cannot transform %s: %w", cache.MetaObjectToName(fresh), err)
		if fresh.listed {
			s.source.note(context.Background(), func(state *sourceState) { state.transformErr = err })
		}
	}
	return transformed, err
}

// SetTransform adds to the factory's transforms. A generated factory calls it
// on a planted informer, in client-go v0.34 and v0.35 even with nil.
func (s *shared) SetTransform(transform cache.TransformFunc) error {
	if transform == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cancel != nil {
		err := fmt.Errorf("informer: set transform on %s: it has already started", s.source.id)
		// Logged as well, because a generated factory drops the error.
		klog.Background().Error(err, "A transform will not run; plant the informer before it starts")
		return err
	}
	s.added = append(s.added, transform)
	return nil
}

func (s *shared) Run(stop <-chan struct{}) { s.RunWithContext(wait.ContextForChannel(stop)) }

// RunWithContext is how a generated factory starts a planted informer. If it
// is running already, the call only lasts as long as it otherwise would.
func (s *shared) RunWithContext(ctx context.Context) {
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
func (s *shared) start(ctx context.Context) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cancel != nil || s.IsStopped() {
		return false
	}
	s.chain = Chain(append(s.added, s.transform)...)
	ctx, s.cancel = context.WithCancel(ctx)
	s.running.Go(func() {
		defer close(s.finished)
		// client-go waits for a handler that is busy, and replays must not go on meanwhile.
		context.AfterFunc(ctx, s.stop)
		s.SharedIndexInformer.RunWithContext(ctx)
		s.stop()
		s.source.relays.Wait()
		s.replays.Wait()
	})
	return true
}

// stop does not wait, so that a handler may release its own informer.
func (s *shared) stop() {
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

func (s *shared) IsStopped() bool { return isClosed(s.stopping) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

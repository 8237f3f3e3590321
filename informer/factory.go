package informer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// Factory makes, shares and runs the informers for one cluster. It watches each
// kind in one namespace or in all; for more clusters or namespaces, use a
// Factory for each. It is safe for concurrent use.
//
// [Plant] puts one of its informers behind a generated factory's accessors.
type Factory struct {
	scheme  *runtime.Scheme
	opts    Options
	running sync.WaitGroup

	mu          sync.Mutex
	ctx         context.Context // from Start, for informers that are requested later
	shutDown    bool
	held        []*refCounted // in the order of their first requests
	unusedNames []namedSetting
}

// refCounted is an informer with the number of requests that have not been released.
type refCounted struct {
	informer  *sharedInformer
	requests  int
	exclusive bool // no later request may share it
}

func (h *refCounted) serves(r request) bool {
	return !h.exclusive && !r.exclusive && h.informer.source.id == r.identity
}

// NewFactory returns a Factory for the types in scheme, or an error that names
// each invalid option. That includes a kind name for which the scheme shows
// what was meant, such as "pods", or "Deployment" without its group.
func NewFactory(scheme *runtime.Scheme, opts Options) (*Factory, error) {
	if scheme == nil {
		return nil, errors.New("informer: NewFactory: the scheme is nil; for dynamic informers alone, pass runtime.NewScheme()")
	}
	if err := opts.check(catalogOf(scheme)); err != nil {
		return nil, err
	}
	opts.Kinds, opts.Resync.Kinds = maps.Clone(opts.Kinds), maps.Clone(opts.Resync.Kinds)
	return &Factory{scheme: scheme, opts: opts, unusedNames: opts.namedSettings()}, nil
}

func (f *Factory) acquire(r request) (cache.SharedIndexInformer, error) {
	s, err := f.acquireShared(r)
	if err != nil {
		return nil, err
	}
	return s.outer, nil
}

func (f *Factory) acquireShared(r request) (*sharedInformer, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.endErr(); err != nil {
		return nil, fmt.Errorf("informer: request %s: %w", r.identity, err)
	}
	// A generated factory may have started it, and stopped since.
	f.held = slices.DeleteFunc(f.held, func(h *refCounted) bool { return h.serves(r) && h.informer.IsStopped() })
	for _, h := range f.held {
		if h.serves(r) {
			h.requests++
			return h.informer, nil
		}
	}

	informer, err := f.build(r)
	if err != nil {
		return nil, fmt.Errorf("informer: request %s: %w", r.identity, err)
	}
	f.held = append(f.held, &refCounted{informer: informer, requests: 1, exclusive: r.exclusive})
	f.unusedNames = slices.DeleteFunc(f.unusedNames, func(s namedSetting) bool { return covers(s.name, r.gvk.GroupKind()) })
	if f.ctx != nil {
		informer.start(f.ctx)
	}
	return informer, nil
}

func (f *Factory) build(r request) (*sharedInformer, error) {
	kind := r.gvk.GroupKind()
	own, _ := lookUp(f.opts.Kinds, kind)
	e, err := r.connect(own)
	if err != nil {
		return nil, err
	}
	src := newSource(r, e, own.Optional, f.opts.PageSize)
	s, err := newSharedInformer(src, kindResync{f.opts.Resync.Period(kind), f.opts.ResyncInBursts}, []cache.TransformFunc{own.Transform, f.opts.Transform}, &f.running)
	if err == nil && r.getBody != nil {
		s.bodies, err = newBodyCache(s, r.getBody)
	}
	return s, err
}

// Start runs the informers, and any that are requested later, until ctx ends or
// [Factory.Shutdown] is called. It does not block. Further calls do nothing.
func (f *Factory) Start(ctx context.Context) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx != nil {
		return
	}
	f.ctx = ctx
	for _, h := range f.held {
		h.informer.start(ctx)
	}
}

// Release gives up one request for inf, which may be a generated factory's
// wrapper. After the last the informer stops, and the next request for its kind
// makes a new one. Release does not remove handlers and does not wait. It
// ignores an informer that the Factory does not hold.
func (f *Factory) Release(inf cache.SharedIndexInformer) {
	if inf == nil {
		return
	}
	store := inf.GetStore() // the same through any wrapper
	f.mu.Lock()
	defer f.mu.Unlock()
	i := slices.IndexFunc(f.held, func(h *refCounted) bool { return h.informer.GetStore() == store })
	if i < 0 {
		return
	}
	if f.held[i].requests--; f.held[i].requests == 0 {
		f.held[i].informer.stop()
		f.held = slices.Delete(f.held, i, i+1)
	}
}

// Shutdown stops every informer and waits for its goroutines, running handlers
// included, so a handler must not call it. It may be called more than once.
func (f *Factory) Shutdown() {
	f.mu.Lock()
	f.shutDown = true
	for _, h := range f.held {
		h.informer.stop()
	}
	f.held = nil
	f.mu.Unlock()
	f.running.Wait()
}

func (f *Factory) informers() []*sharedInformer {
	f.mu.Lock()
	defer f.mu.Unlock()
	informers := make([]*sharedInformer, len(f.held))
	for i, h := range f.held {
		informers[i] = h.informer
	}
	return informers
}

// runErr says why the Factory is not running.
func (f *Factory) runErr() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx == nil && !f.shutDown {
		return errors.New("the factory has not been started; call Start first")
	}
	return f.endErr()
}

// endErr says why the Factory will never run again. It needs f.mu.
func (f *Factory) endErr() error {
	switch {
	case f.shutDown:
		return errors.New("the factory has been shut down")
	case f.ctx != nil && f.ctx.Err() != nil:
		return fmt.Errorf("the factory has stopped: %w", f.ctx.Err())
	}
	return nil
}

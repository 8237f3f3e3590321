package informer

import (
	"errors"
	"fmt"
	"reflect"
	"time"

	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/ctrlsync/ctrlsync/internal/stalewatch"
)

func (s *sharedInformer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return s.AddEventHandlerWithOptions(handler, cache.HandlerOptions{})
}

func (s *sharedInformer) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, period time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return s.AddEventHandlerWithOptions(handler, cache.HandlerOptions{ResyncPeriod: &period})
}

func (s *sharedInformer) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, opts cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	period, logger := ptr.Deref(opts.ResyncPeriod, s.resync.period), ptr.Deref(opts.Logger, klog.Background())
	opts.ResyncPeriod = nil
	refuse := func(err error) (cache.ResourceEventHandlerRegistration, error) {
		return nil, fmt.Errorf("informer: add handler to %s: %w", s.source.id, err)
	}
	switch {
	case handler == nil:
		return refuse(errors.New("the handler is nil"))
	case s.IsStopped():
		return refuse(errors.New("the informer has stopped"))
	case period < 0:
		return refuse(checkPeriod(period))
	case period > 0 && period < minPeriod:
		// Code written for client-go expects this, and often ignores the error.
		logger.Info("Raising a handler's resync period to the minimum", "kind", s.source.id.String(), "period", period, "minimum", minPeriod)
		period = minPeriod
	}

	if h, ok := handler.(stalewatch.Handler); ok {
		h.SetWatchReplacer(s.source.replacer.replace)
	}
	if h, ok := handler.(stalewatch.KindHandler); ok {
		h.SetKind(s.source.id.gvk.Kind, reflect.TypeOf(s.source.example))
	}
	var replaying *replayer
	switch {
	case s.resync.inBursts:
		opts.ResyncPeriod = &period
	case period > 0:
		replaying = newReplayer(handler, period, logger, s.stopping, &s.replays)
		handler = replaying
	}
	registration, err := s.SharedIndexInformer.AddEventHandlerWithOptions(handler, opts)
	if err != nil {
		return refuse(err)
	}
	if replaying != nil {
		registration = &replayRegistration{registration, replaying}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.registrations[registration] = struct{}{}
	return registration, nil
}

func (s *sharedInformer) RemoveEventHandler(registration cache.ResourceEventHandlerRegistration) error {
	s.mu.Lock()
	_, registered := s.registrations[registration]
	delete(s.registrations, registration)
	s.mu.Unlock()

	if r, ok := registration.(*replayRegistration); ok {
		if registered {
			close(r.replayer.removed)
		}
		registration = r.ResourceEventHandlerRegistration
	}
	return s.SharedIndexInformer.RemoveEventHandler(registration)
}

// replayRegistration is the registration of a handler that resyncs.
type replayRegistration struct {
	cache.ResourceEventHandlerRegistration
	replayer *replayer
}

// ShutdownChan is what cache.ShutDownEventHandler, from client-go v0.37, waits
// on after it has removed a handler. It must cover a replay in progress too.
func (r *replayRegistration) ShutdownChan() <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if inner, ok := r.ResourceEventHandlerRegistration.(interface{ ShutdownChan() <-chan struct{} }); ok {
			<-inner.ShutdownChan()
		}
		r.replayer.lock()
		r.replayer.unlock()
	}()
	return done
}

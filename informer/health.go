package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// Before client-go v0.36, polling is the only way to learn of a sync.
const syncPoll = 10 * time.Millisecond

// WaitForSync waits until every informer has its initial list, and every
// handler has seen it. Informers retry without end, so give ctx a deadline.
//
// Its error names each kind that is not ready, and wraps that kind's last API
// error as well as the error of ctx. It fails at once before [Factory.Start],
// and when an informer has stopped. It also logs each name in the options that
// no informer has used.
func (f *Factory) WaitForSync(ctx context.Context) error {
	if f.runErr() == nil {
		f.logUnusedNames(klog.FromContext(ctx))
	}
	var unready error
	ended := wait.PollUntilContextCancel(ctx, syncPoll, true, func(context.Context) (bool, error) {
		informers := f.informers()
		// The informers are asked first, so that a Shutdown that stopped them is named as the cause.
		anyStopped := slices.ContainsFunc(informers, (*sharedInformer).IsStopped)
		halted := f.runErr()
		latest := errorsOf(informers, (*sharedInformer).readyErr)
		switch {
		case unready != nil && ctx.Err() != nil:
			// If Start had the same context, its end has just stopped the healthy informers too.
			return false, ctx.Err()
		case halted == nil || len(informers) > 0:
			// A Shutdown leaves no informer to ask, and their last errors say the most.
			unready = latest
		}
		return unready == nil || anyStopped, halted
	})
	if ended == nil && unready == nil {
		return nil
	}
	return fmt.Errorf("informer: wait for sync: %w", errors.Join(cmp.Or(ctx.Err(), ended), unready))
}

// Check is for a readiness probe. Its error names each kind that has not
// synced, whose latest list or watch failed, whose last three relists ended
// early, or that has waited five seconds for a watch or two minutes for a list;
// and it wraps the causes. It makes no API call, so it learns of a revoked
// permission or a silent server only when the open watch ends.
func (f *Factory) Check() error {
	if err := errors.Join(f.runErr(), errorsOf(f.informers(), (*sharedInformer).healthErr)); err != nil {
		return fmt.Errorf("informer: %w", err)
	}
	return nil
}

func errorsOf(informers []*sharedInformer, errOf func(*sharedInformer) error) error {
	var errs []error
	for _, s := range informers {
		if err := errOf(s); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", s.source.id, err))
		}
	}
	return errors.Join(errs...)
}

// syncErr says why the cache cannot be relied on yet, or any more.
func (s *sharedInformer) syncErr() error {
	cause := s.source.current().err()
	switch {
	case s.IsStopped() && cause != nil:
		return fmt.Errorf("stopped: %w", cause)
	case s.IsStopped():
		return errors.New("stopped")
	case s.HasSynced():
		return nil
	case cause != nil:
		return fmt.Errorf("not synced: %w", cause)
	}
	return errors.New("not synced: the first list has not ended")
}

// healthErr says why Check fails.
func (s *sharedInformer) healthErr() error {
	if err := s.syncErr(); err != nil {
		return err
	}
	return s.source.current().err()
}

// readyErr says why WaitForSync goes on waiting.
func (s *sharedInformer) readyErr() error {
	if err := s.syncErr(); err != nil {
		return err
	}
	// A fake before client-go v0.36 loses what is created between list and watch.
	if !s.source.current().watchTried {
		return errors.New("its watch has not begun")
	}
	s.mu.Lock()
	registrations := slices.Collect(maps.Keys(s.registrations))
	s.mu.Unlock()
	for _, registration := range registrations {
		if !registration.HasSynced() {
			return errors.New("a handler has not seen the whole initial list")
		}
	}
	return nil
}

package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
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
	if f.notRunning() == nil {
		f.logUnusedNames(klog.FromContext(ctx))
	}
	var unready error
	ended := wait.PollUntilContextCancel(ctx, syncPoll, true, func(context.Context) (bool, error) {
		informers := f.informers()
		halted := f.notRunning()
		// A Shutdown leaves no informer to ask, and their last faults say the most.
		if halted == nil || len(informers) > 0 {
			unready = faultsOf(informers, (*shared).unready)
		}
		return unready == nil || slices.ContainsFunc(informers, (*shared).IsStopped), halted
	})
	if ended == nil && unready == nil {
		return nil
	}
	return fmt.Errorf("informer: wait for sync: %w", errors.Join(cmp.Or(ctx.Err(), ended), unready))
}

// Check is for a readiness probe. Its error names each kind that has not
// synced, or whose latest list or watch failed, and wraps the causes. It makes
// no API call, so it learns of a revoked permission only when the watch ends,
// and of a server that has gone silent when client-go stops retrying, which
// takes minutes.
func (f *Factory) Check() error {
	if err := errors.Join(f.notRunning(), faultsOf(f.informers(), (*shared).unhealthy)); err != nil {
		return fmt.Errorf("informer: %w", err)
	}
	return nil
}

func faultsOf(informers []*shared, fault func(*shared) error) error {
	var errs []error
	for _, s := range informers {
		if err := fault(s); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", s.source.id, err))
		}
	}
	return errors.Join(errs...)
}

func (f *Factory) logUnusedNames(logger klog.Logger) {
	f.mu.Lock()
	unused := f.unusedNames
	f.unusedNames = nil
	f.mu.Unlock()
	for _, setting := range unused {
		logger.Info("No informer uses this setting; check its kind and group", "field", setting.field, "name", setting.name.String())
	}
}

// namedSetting is an entry in one of the options' maps.
type namedSetting struct {
	field string
	name  schema.GroupKind
}

func (o Options) namedSettings() []namedSetting {
	var settings []namedSetting
	for _, name := range sortedNames(o.Resync.Kinds) {
		settings = append(settings, namedSetting{"Options.Resync.Kinds", name})
	}
	for _, name := range sortedNames(o.Kinds) {
		settings = append(settings, namedSetting{"Options.Kinds", name})
	}
	return settings
}

// unsynced says why the cache cannot be relied on yet, or any more.
func (s *shared) unsynced() error {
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

func (s *shared) unhealthy() error {
	if err := s.unsynced(); err != nil {
		return err
	}
	return s.source.current().err()
}

func (s *shared) unready() error {
	if err := s.unsynced(); err != nil {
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

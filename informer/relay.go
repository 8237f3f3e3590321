package informer

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

// relay passes on the events of w with their objects sealed. listing says that
// w is a WatchList, whose initial events are still to end.
func (s *source) relay(ctx context.Context, w watch.Interface, listing bool) watch.Interface {
	return s.produce(ctx, func(ctx context.Context, send func(watch.Event)) {
		defer w.Stop()
		for events := w.ResultChan(); ; {
			select {
			case <-ctx.Done():
				return
			case event, open := <-events:
				if !open {
					return
				}
				if event.Type == watch.Error {
					send(s.noteError(ctx, event, listing))
					continue
				}
				if listing && endsInitialEvents(event) {
					listing = false
					s.noteWatch(ctx, nil)
				}
				send(watch.Event{Type: event.Type, Object: seal(event.Object, false)})
			}
		}
	})
}

// noteError returns the event to pass on.
func (s *source) noteError(ctx context.Context, event watch.Event, listing bool) watch.Event {
	switch err := apierrors.FromObject(event.Object); {
	case listing && apierrors.IsTooManyRequests(err):
		event.Object = &s.backOff(ctx, err).ErrStatus
	case !listing && !isRoutine(err) && !s.isAbsent(err):
		s.noteWatch(ctx, err)
	}
	return event
}

func endsInitialEvents(event watch.Event) bool {
	obj, ok := event.Object.(metav1.Object)
	return ok && event.Type == watch.Bookmark && obj.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true"
}

// awaitKind stands in for the watch of an absent kind, and expires when the
// kind is no longer absent.
func (s *source) awaitKind(ctx context.Context) watch.Interface {
	return s.produce(ctx, func(ctx context.Context, send func(watch.Event)) {
		err := wait.PollUntilContextCancel(ctx, optionalKindPoll, false, func(ctx context.Context) (bool, error) {
			_, err := s.endpoint.list(ctx, s.opts.narrow(metav1.ListOptions{Limit: 1}))
			return !s.isAbsent(err), nil
		})
		if err == nil {
			send(watch.Event{Type: watch.Error, Object: &relist().ErrStatus})
		}
	})
}

// produce returns a watch whose events come from run, and that ends when run does.
func (s *source) produce(ctx context.Context, run func(context.Context, func(watch.Event))) watch.Interface {
	ctx, stop := context.WithCancel(ctx)
	events := make(chan watch.Event)
	s.relays.Go(func() {
		defer close(events)
		run(ctx, func(event watch.Event) {
			select {
			case events <- event:
			case <-ctx.Done():
			}
		})
	})
	return producedWatch{events, stop}
}

type producedWatch struct {
	events <-chan watch.Event
	stop   context.CancelFunc
}

func (w producedWatch) ResultChan() <-chan watch.Event { return w.events }
func (w producedWatch) Stop()                          { w.stop() }

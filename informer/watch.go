package informer

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

const (
	// The server ends a watch at the timeout that the reflector asks for. One that
	// is still open this much later has stalled, perhaps in a proxy.
	stallMargin = time.Minute

	// A watch counts as answered once it has sent an event, or stayed open this
	// long. That Watch returned proves nothing: after ten timeouts or lost
	// connections, the REST client returns an empty watch and no error.
	answerTime = time.Second

	// drainTime limits the wait for a stopped watch to close its channel. Not all do.
	drainTime = time.Second
)

func (s *source) WatchWithContext(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if ptr.Deref(opts.SendInitialEvents, false) {
		return s.streamList(ctx, opts)
	}
	if s.current().absent {
		return s.awaitKind(ctx), nil
	}
	w, err := s.open(ctx, opts)
	switch {
	case err == nil:
		s.note(ctx, (*sourceState).watching)
		return s.forward(ctx, w, false), nil
	case s.mayBeAbsent(err):
		return nil, relist()
	}
	s.noteWatchError(ctx, err)
	return nil, err
}

func (s *source) noteWatchError(ctx context.Context, err error) {
	if !isRoutine(err) && !s.mayBeAbsent(err) {
		s.note(ctx, func(state *sourceState) { state.watchFailed(err) })
	}
}

// openWatch is a client's watch with the context of its request, which ends when
// the watch has stalled or has been stopped.
type openWatch struct {
	watch.Interface
	ctx         context.Context
	cancel      context.CancelFunc
	requestedAt time.Time
}

// open asks the client for a watch. A watch that stalls, before its headers or
// after them, just ends, so the reflector resumes from its last version.
func (s *source) open(ctx context.Context, opts metav1.ListOptions) (openWatch, error) {
	s.note(ctx, (*sourceState).requested)
	requestedAt := time.Now()
	request, cancel := context.WithCancel(ctx)
	disarm := func() bool { return false }
	// A fake knows no timeout, and loses what happens between two watches. So
	// does anything else that has given no version to resume from.
	resumable := !s.endpoint.fake && (opts.ResourceVersion != "" || opts.SendInitialEvents != nil)
	if opts.TimeoutSeconds != nil && resumable {
		disarm = time.AfterFunc(time.Duration(*opts.TimeoutSeconds)*time.Second+stallMargin, cancel).Stop
	}
	end := func() {
		disarm()
		cancel()
	}
	if resumable && opts.SendInitialEvents == nil {
		s.replacer.setWatch(cancel)
	} else {
		s.replacer.setWatch(nil) // A streamed list would begin again.
	}

	w, err := s.endpoint.watch(request, opts)
	switch {
	case err == nil && isFakeWatch(w):
		disarm()
		s.replacer.setWatch(nil)
	case err != nil && request.Err() != nil && ctx.Err() == nil:
		w = watch.NewEmptyWatch()
	case err != nil:
		end()
		s.replacer.setWatch(nil)
		if status := apierrors.APIStatus(nil); errors.As(err, &status) {
			s.note(ctx, (*sourceState).answered)
		}
		return openWatch{}, err
	}
	return openWatch{w, request, end, requestedAt}, nil
}

// forward passes on the events of w with their objects wrapped. listing says
// that w is a WatchList, whose initial events are still to end.
func (s *source) forward(ctx context.Context, w openWatch, listing bool) watch.Interface {
	return s.produce(w.ctx, w.cancel, func(send func(watch.Event)) {
		defer s.stopWatch(w)
		answered := s.receive(ctx, w, func(event watch.Event) {
			switch {
			case event.Type == watch.Error && listing:
				listing = false
				event.Object = s.noteStreamErrorEvent(ctx, event.Object)
			case event.Type == watch.Error:
				s.noteWatchError(ctx, apierrors.FromObject(event.Object))
			case !s.isExpected(event.Object):
				utilruntime.HandleErrorWithContext(ctx, nil, "Dropping a watch event for an object of another type",
					"kind", s.id.String(), "actualType", fmt.Sprintf("%T", event.Object))
				return
			case !listing:
				event.Object = &untransformed{event.Object.(object), fromEvent}
			default:
				if endsInitialEvents(event) {
					listing = false
					s.note(ctx, (*sourceState).streamed)
					s.replacer.setWatch(w.cancel)
				}
				event.Object = &untransformed{event.Object.(object), fromStream}
			}
			send(event)
		})
		if listing {
			s.noteStreamCut(ctx, w, answered)
		}
	})
}

// stopWatch stops w, and drains it if it carries metadata. controller-runtime passes
// such a watch through watch.Filter, whose goroutine would otherwise wait for ever
// to deliver its last event.
func (s *source) stopWatch(w watch.Interface) {
	w.Stop()
	if !s.id.form.isMetadata() {
		return
	}
	s.busy.Go(func() {
		giveUp := time.After(drainTime)
		for open := true; open; {
			select {
			case _, open = <-w.ResultChan():
			case <-giveUp:
				return
			}
		}
	})
}

// receive calls handle for each event until w ends, and reports whether the
// server answered.
func (s *source) receive(ctx context.Context, w openWatch, handle func(watch.Event)) (answered bool) {
	noteAnswer := func() {
		if !answered {
			answered = true
			s.note(ctx, (*sourceState).answered)
		}
	}
	stillOpen := time.After(answerTime)
	for events := w.ResultChan(); ; {
		select {
		case <-w.ctx.Done():
			return answered
		case <-stillOpen:
			noteAnswer()
		case event, open := <-events:
			// A cancelled request ends with an error event, which would cause a relist.
			if !open || w.ctx.Err() != nil {
				return answered
			}
			noteAnswer()
			s.replacer.noteEvent()
			handle(event)
		}
	}
}

// isExpected makes the checks of an event's object that the reflector would
// make, and cannot once the object is wrapped.
func (s *source) isExpected(obj runtime.Object) bool {
	if _, ok := obj.(object); !ok || reflect.TypeOf(obj) != reflect.TypeOf(s.example) {
		return false
	}
	if s.id.form != dynamicForm {
		return true
	}
	want := s.example.GetObjectKind().GroupVersionKind()
	return !isTable(obj) && (want.Empty() || want == obj.GetObjectKind().GroupVersionKind())
}

// produce returns a watch whose events come from run, and that ends when run
// does. Its Stop calls stop, which must end ctx.
func (s *source) produce(ctx context.Context, stop context.CancelFunc, run func(send func(watch.Event))) watch.Interface {
	events := make(chan watch.Event)
	s.busy.Go(func() {
		defer close(events)
		defer stop()
		run(func(event watch.Event) {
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

package informer

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

const optionalKindPoll = 5 * time.Second

// isAbsent reports whether err means that an optional kind has no objects.
//
// A CRD that is removed has its objects deleted first, and the watch shows that.
// If some are still cached, the 404 may be for a version that is no longer
// served, or from a server that has only just started. An empty list would then
// make handlers clean up after objects that exist.
func (s *source) isAbsent(err error) bool {
	return s.mayBeAbsent(err) && len(s.store.ListKeys()) == 0
}

// mayBeAbsent is all that a watch's error can show, since the last deletions may
// not have reached the store. The list that follows, after a pause, decides.
func (s *source) mayBeAbsent(err error) bool {
	return s.optional && (apierrors.IsNotFound(err) || meta.IsNoMatchError(err))
}

// awaitKind stands in for the watch of an absent kind, and expires when the
// kind is no longer absent.
func (s *source) awaitKind(ctx context.Context) watch.Interface {
	ctx, stop := context.WithCancel(ctx)
	return s.produce(ctx, stop, func(send func(watch.Event)) {
		err := wait.PollUntilContextCancel(ctx, optionalKindPoll, false, func(ctx context.Context) (bool, error) {
			_, err := s.endpoint.list(ctx, metav1.ListOptions{Limit: 1})
			return !s.isAbsent(err), nil
		})
		if err == nil {
			send(watch.Event{Type: watch.Error, Object: &relist().ErrStatus})
		}
	})
}

package queue_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func podAt[V int | string](name string, version V) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: testkit.Namespace, Name: name, UID: types.UID(name), ResourceVersion: fmt.Sprint(version),
	}}
}

// source feeds one of client-go's informers exactly what the test says, for the
// cases that depend on the order and form of its events.
type source struct {
	cache.ListWatch
	informer cache.SharedIndexInformer
	events   chan watch.Event
	stop     context.CancelFunc

	mu   sync.Mutex
	list *corev1.PodList
}

func startSource(t *testing.T, listed ...*corev1.Pod) *source {
	s := newSource(listed...)
	s.start(t)
	return s
}

func newSource(listed ...*corev1.Pod) *source {
	s := &source{events: make(chan watch.Event)}
	s.setList(1, listed)
	s.ListWithContextFunc = func(context.Context, metav1.ListOptions) (runtime.Object, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.list.DeepCopy(), nil
	}
	s.WatchFuncWithContext = func(context.Context, metav1.ListOptions) (watch.Interface, error) {
		return watch.NewProxyWatcher(s.events), nil
	}
	// Without a period, client-go v0.34 stops virtual time.
	s.informer = cache.NewSharedIndexInformer(s, &corev1.Pod{}, 1000*time.Hour, nil)
	return s
}

func (s *source) start(t *testing.T) {
	var ctx context.Context
	ctx, s.stop = context.WithCancel(t.Context())
	go s.informer.RunWithContext(ctx)
	synctest.Wait()
}

func (*source) IsWatchListSemanticsUnSupported() bool { return true }

func (s *source) setList(version int, pods []*corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list = &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: fmt.Sprint(version)}}
	for _, pod := range pods {
		s.list.Items = append(s.list.Items, *pod)
	}
}

func (s *source) sendAs(eventType watch.EventType, obj runtime.Object) {
	s.events <- watch.Event{Type: eventType, Object: obj}
	synctest.Wait()
}

func (s *source) send(pod *corev1.Pod) { s.sendAs(watch.Modified, pod) }

// expire ends the watch, and has the informer list these Pods after its backoff.
func (s *source) expire(version int, pods ...*corev1.Pod) {
	s.setList(version, pods)
	s.sendAs(watch.Error, &apierrors.NewResourceExpired("too old").ErrStatus)
}

// relist is expire, and returns when the reflector has the list.
func (s *source) relist(version int, pods ...*corev1.Pod) {
	s.expire(version, pods...)
	for s.informer.LastSyncResourceVersion() != fmt.Sprint(version) {
		pass(10 * time.Millisecond)
	}
}

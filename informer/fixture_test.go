package informer_test

import (
	"context"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.AllowVirtualTime()
	// On by default only from client-go v0.35; the tests should meet it everywhere.
	if err := os.Setenv("KUBE_FEATURE_WatchListClient", "true"); err != nil {
		panic(err)
	}
	klog.SetLogger(klog.Logger{})
	m.Run()
}

type (
	periods     = map[schema.GroupKind]time.Duration
	kindOptions = map[schema.GroupKind]informer.KindOptions
)

var (
	configMapKind = schema.GroupKind{Kind: "ConfigMap"}
	widgetKind    = schema.GroupKind{Group: "example.com", Kind: "Widget"}
	widgetMapping = &meta.RESTMapping{
		GroupVersionKind: widgetKind.WithVersion("v1"),
		Resource:         schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"},
		Scope:            meta.RESTScopeNamespace,
	}
)

func newFactory(t testing.TB, opts informer.Options) *informer.Factory {
	t.Helper()
	f, err := informer.NewFactory(scheme.Scheme, opts)
	require.NoError(t, err)
	t.Cleanup(f.Shutdown)
	return f
}

func start(t *testing.T, f *informer.Factory) {
	t.Helper()
	f.Start(testkit.Silent(t.Context()))
	require.NoError(t, waitForSync(t, f))
}

func waitForSync(t *testing.T, f *informer.Factory) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	return f.WaitForSync(ctx)
}

// run runs a subtest in virtual time.
func run(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// watchOnce answers a fake's first watch with w.
func watchOnce(w watch.Interface) clienttesting.WatchReactionFunc {
	var used atomic.Bool
	return func(clienttesting.Action) (bool, watch.Interface, error) { return !used.Swap(true), w, nil }
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func configMap(namespace, name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, ResourceVersion: "1"}}
}

// eventLog is a handler that notes its calls.
type eventLog struct {
	mu     sync.Mutex
	events []string
}

func listen(inf cache.SharedIndexInformer) *eventLog {
	l := &eventLog{}
	testkit.Must(inf.AddEventHandler(l))
	return l
}

func (l *eventLog) note(event string, obj any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, event+" "+testkit.Must(cache.DeletionHandlingObjectToName(obj)).Name)
}

func (l *eventLog) OnAdd(obj any, _ bool) { l.note("add", obj) }
func (l *eventLog) OnDelete(obj any)      { l.note("delete", obj) }

func (l *eventLog) OnUpdate(old, obj any) {
	l.note(map[bool]string{true: "resync", false: "update"}[old == obj], obj)
}

func (l *eventLog) take() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	events := slices.Clone(l.events)
	l.events = nil
	return events
}

// outage makes a fake's calls for one resource fail for as long as it holds an error.
type outage struct{ cause atomic.Pointer[error] }

func newOutage(fake *clienttesting.Fake, resource string, err error, verbs ...string) *outage {
	o := &outage{}
	o.set(err)
	if slices.Contains(verbs, "list") {
		fake.PrependReactor("list", resource, func(clienttesting.Action) (bool, runtime.Object, error) {
			err := *o.cause.Load()
			return err != nil, nil, err
		})
	}
	if slices.Contains(verbs, "watch") {
		fake.PrependWatchReactor(resource, func(clienttesting.Action) (bool, watch.Interface, error) {
			err := *o.cause.Load()
			return err != nil, nil, err
		})
	}
	return o
}

func (o *outage) set(err error) { o.cause.Store(&err) }

// scripted is a ConfigMap client that is not a fake: it serves items, by list
// or by WatchList, and then the events that the test sends.
type scripted struct {
	informer.Client[*corev1.ConfigMap, *corev1.ConfigMapList]
	items   []corev1.ConfigMap
	events  chan watch.Event
	streams bool
	refusal atomic.Pointer[error]
	lists   atomic.Int32
	watches atomic.Int32
}

func newScripted(objects int) *scripted {
	s := &scripted{events: make(chan watch.Event)}
	for i := range objects {
		s.items = append(s.items, *configMap(testkit.Namespace, testkit.Name(i)))
	}
	return s
}

func (s *scripted) in(string) *scripted { return s }

func (s *scripted) List(context.Context, metav1.ListOptions) (*corev1.ConfigMapList, error) {
	s.lists.Add(1)
	if err := s.refusal.Load(); err != nil {
		return nil, *err
	}
	return (&corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}, Items: s.items}).DeepCopy(), nil
}

func (s *scripted) Watch(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	s.watches.Add(1)
	if err := s.refusal.Load(); err != nil {
		return nil, *err
	}
	var initial []watch.Event
	if opts.SendInitialEvents != nil {
		initial = s.initialEvents()
	}
	out := make(chan watch.Event, len(initial))
	for _, event := range initial {
		out <- event
	}
	w := watch.NewProxyWatcher(out)
	go func() {
		defer close(out)
		if len(initial) > 0 && !s.streams {
			return
		}
		for {
			select {
			case <-w.StopChan():
				return
			case event := <-s.events:
				if event.Type == "" { // the server ends the watch
					return
				}
				select {
				case <-w.StopChan():
				case out <- event:
				}
			}
		}
	}()
	return w, nil
}

func (s *scripted) initialEvents() []watch.Event {
	if !s.streams { // as a server on an old etcd answers
		return []watch.Event{{Type: watch.Error, Object: &metav1.Status{Status: metav1.StatusFailure, Code: 500, Reason: metav1.StatusReasonInternalError}}}
	}
	var events []watch.Event
	for _, item := range s.items {
		events = append(events, watch.Event{Type: watch.Added, Object: item.DeepCopy()})
	}
	end := configMap("", "")
	end.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
	return append(events, watch.Event{Type: watch.Bookmark, Object: end})
}

package informer_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

var errExpired = apierrors.NewResourceExpired("too old")

// apiServer is an http.RoundTripper that serves ConfigMaps from memory, so that
// client-go's own REST client can run in virtual time. Like the real server, it
// ignores a list's limit at resourceVersion "0".
type apiServer struct {
	streams bool // it serves WatchList

	mu       sync.Mutex
	items    []corev1.ConfigMap // item i has version i+1
	fault    func(*http.Request) (*http.Response, error)
	requests []url.Values
	watches  []chan watch.Event
}

func newAPIServer(objects int, streams bool) *apiServer {
	s := &apiServer{streams: streams}
	for range objects {
		s.add()
	}
	return s
}

// eachWayToList runs test on a server that streams lists and on one that does not.
func eachWayToList(t *testing.T, test func(t *testing.T, streams bool)) {
	for name, streams := range map[string]bool{"listed": false, "streamed": true} {
		run(t, name, func(t *testing.T) { test(t, streams) })
	}
}

func (s *apiServer) clientset() kubernetes.Interface {
	return testkit.Must(kubernetes.NewForConfigAndClient(&rest.Config{Host: "http://127.0.0.1", QPS: -1}, &http.Client{Transport: s}))
}

func (s *apiServer) listWatch() *cache.ListWatch {
	return cache.NewListWatchFromClient(s.clientset().CoreV1().RESTClient(), "configmaps", "", fields.Everything())
}

// inform returns an informer on s that has not started, and its factory.
func (s *apiServer) inform(t *testing.T, opts informer.Options) (*informer.Factory, cache.SharedIndexInformer) {
	f := newFactory(t, opts)
	return f, testkit.Must(informer.For(f, s.clientset().CoreV1().ConfigMaps))
}

// add stores one more object. Only a watch that starts later sends it.
func (s *apiServer) add() {
	s.mu.Lock()
	defer s.mu.Unlock()
	item := configMap(testkit.Namespace, testkit.Name(len(s.items)))
	item.APIVersion, item.Kind, item.ResourceVersion = "v1", "ConfigMap", strconv.Itoa(len(s.items)+1)
	s.items = append(s.items, *item)
}

// setFault lets fault answer first. It passes a request on by returning nil twice.
func (s *apiServer) setFault(fault func(*http.Request) (*http.Response, error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// endWatches sends the last events on each open watch, and closes it.
func (s *apiServer) endWatches(last ...watch.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, events := range s.watches {
		for _, event := range last {
			events <- event
		}
		close(events)
	}
	s.watches = nil
}

func (s *apiServer) expire() { s.endWatches(errorEvent(errExpired)) }

// take returns the requests since the last call for which match is true.
func (s *apiServer) take(match func(url.Values) bool) []url.Values {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := slices.DeleteFunc(s.requests, func(query url.Values) bool { return !match(query) })
	s.requests = nil
	return taken
}

func isAny(url.Values) bool            { return true }
func isList(query url.Values) bool     { return !query.Has("watch") }
func isStream(query url.Values) bool   { return query.Has("sendInitialEvents") }
func isFullRead(query url.Values) bool { return isList(query) || isStream(query) }

func (s *apiServer) RoundTrip(r *http.Request) (*http.Response, error) {
	query := r.URL.Query()
	s.mu.Lock()
	fault := s.fault
	s.requests = append(s.requests, query)
	s.mu.Unlock()
	if fault != nil {
		if response, err := fault(r); response != nil || err != nil {
			return response, err
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case isList(query):
		return respond(http.StatusOK, s.page(query)), nil
	case !isStream(query):
		return s.watch(r, number(query, "resourceVersion")), nil
	case s.streams:
		end := &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}}
		end.ResourceVersion, end.Annotations = strconv.Itoa(len(s.items)), map[string]string{metav1.InitialEventsAnnotationKey: "true"}
		return s.watch(r, 0, watch.Event{Type: watch.Bookmark, Object: end}), nil
	}
	return refuse(apierrors.NewBadRequest("sendInitialEvents is forbidden")), nil
}

func (s *apiServer) page(query url.Values) *corev1.ConfigMapList {
	first := number(query, "continue")
	list := &corev1.ConfigMapList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMapList"}, Items: s.items[first:]}
	list.ResourceVersion = strconv.Itoa(len(s.items))
	if limit := number(query, "limit"); limit > 0 && limit < len(list.Items) && query.Get("resourceVersion") != "0" {
		list.Items, list.Continue = list.Items[:limit], strconv.Itoa(first+limit)
	}
	return list
}

// watch sends the objects after a version and then more. It never times out.
func (s *apiServer) watch(r *http.Request, version int, more ...watch.Event) *http.Response {
	events := make(chan watch.Event, len(s.items)+10)
	for _, item := range s.items[version:] {
		events <- watch.Event{Type: watch.Added, Object: item.DeepCopy()}
	}
	for _, event := range more {
		events <- event
	}
	s.watches = append(s.watches, events)

	body, writer := io.Pipe()
	go func() {
		defer func() { writer.CloseWithError(r.Context().Err()) }()
		for {
			select {
			case <-r.Context().Done():
				return
			case event, open := <-events:
				if !open || json.NewEncoder(writer).Encode(onTheWire(event)) != nil {
					return
				}
			}
		}
	}()
	response := respond(http.StatusOK, nil)
	response.Body = body
	return response
}

func number(query url.Values, name string) int {
	return testkit.Must(strconv.Atoi(cmp.Or(query.Get(name), "0")))
}

func onTheWire(event watch.Event) *metav1.WatchEvent {
	return &metav1.WatchEvent{Type: string(event.Type), Object: runtime.RawExtension{Object: event.Object}}
}

func errorEvent(err *apierrors.StatusError) watch.Event {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return watch.Event{Type: watch.Error, Object: &status}
}

func refuse(err *apierrors.StatusError) *http.Response {
	return respond(int(err.Status().Code), errorEvent(err).Object)
}

func respond(code int, body runtime.Object) *http.Response {
	return &http.Response{
		StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(bytes.NewReader(testkit.Must(json.Marshal(body)))),
	}
}

// steadily calls check each second for d.
func steadily(d time.Duration, check func()) {
	for range d / time.Second {
		pass(time.Second)
		check()
	}
}

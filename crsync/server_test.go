package crsync_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/ctrlsync/ctrlsync/fakeserver"
)

// apiServer is a fakeserver behind a gateway.
type apiServer struct {
	*fakeserver.Server
	gateway
	missing atomic.Value // missing is the name of a kind that the operator's mapper does not know.
}

var testKinds = testrestmapper.TestOnlyStaticRESTMapper(testScheme)

func newAPIServer(t *testing.T) *apiServer {
	return &apiServer{Server: fakeserver.New(t, fakeserver.Options{CRDs: []string{"testdata/apps.yaml"}, NoGarbageCollection: true})}
}

// config is the operator's. Its address has a path, as behind some proxies.
func (s *apiServer) config() *rest.Config {
	const prefix = "/behind/a/proxy"
	config := s.Config()
	config.Host += prefix
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			r = r.Clone(r.Context())
			r.URL.Path = strings.TrimPrefix(r.URL.Path, prefix)
			return next.RoundTrip(r)
		})
	})
	config.Wrap(s.before)
	return config
}

// mapper stands in for discovery, which would take most of a short test's CPU.
type mapper struct {
	meta.RESTMapper
	server *apiServer
}

func (m mapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	if m.server.missing.Load() == kind.Kind {
		return nil, &meta.NoKindMatchError{GroupKind: kind, SearchedVersions: versions}
	}
	return m.RESTMapper.RESTMapping(kind, versions...)
}

func (m mapper) RESTMappings(kind schema.GroupKind, versions ...string) ([]*meta.RESTMapping, error) {
	mapping, err := m.RESTMapping(kind, versions...)
	return []*meta.RESTMapping{mapping}, err
}

// gateway stands between the operator and the server. It notes the requests, and
// adds the faults that fakeserver does not have.
type gateway struct {
	mu       sync.Mutex
	requests []request
	refusals []*refusal
	watches  []*watchBody
}

// request is what a test may ask about an HTTP request. The verb is "list", "watch",
// or else the method.
type request struct {
	verb  string
	last  string // last is the end of the path: a resource, a name or a subresource.
	query string
}

type refusal struct {
	verbs  []string
	last   string
	status metav1.Status
}

// refuse answers such requests with err, until the result is called.
func (g *gateway) refuse(last string, err *apierrors.StatusError, verbs ...string) (allow func()) {
	r := &refusal{verbs: verbs, last: last, status: err.ErrStatus}
	r.status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.refusals = append(g.refusals, r)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.refusals = slices.DeleteFunc(g.refusals, func(other *refusal) bool { return other == r })
	}
}

// forbid refuses the lists and watches of a resource, until the result is called.
func (g *gateway) forbid(resource string) (allow func()) {
	return g.refuse(resource, apierrors.NewForbidden(schema.GroupResource{Resource: resource}, "", errors.New("no role allows it")), "list", "watch")
}

// silence makes the open watches of a resource deliver nothing more, as on a
// connection that has died unnoticed. Later watches work.
func (g *gateway) silence(resource string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, w := range g.watches {
		if w.resource == resource {
			w.silent.Store(true)
		}
	}
}

type watchBody struct {
	io.ReadCloser
	resource string
	silent   atomic.Bool
}

func (w *watchBody) Read(p []byte) (int, error) {
	for {
		if n, err := w.ReadCloser.Read(p); !w.silent.Load() {
			return n, err
		} else if err != nil {
			return 0, err
		}
	}
}

// lists returns the query of each list of a resource so far.
func (g *gateway) lists(resource string) (queries []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, r := range g.requests {
		if r.verb == "list" && r.last == resource {
			queries = append(queries, r.query)
		}
	}
	return queries
}

func (g *gateway) before(server http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		seen := request{verb: r.Method, last: path.Base(r.URL.Path), query: r.URL.RawQuery}
		if r.URL.Query().Has("watch") {
			seen.verb = "watch"
		} else if r.Method == http.MethodGet {
			seen.verb = "list"
		}
		if status := g.note(seen); status != nil {
			return &http.Response{
				StatusCode: int(status.Code), Request: r, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}},
				Body: io.NopCloser(bytes.NewReader(must(json.Marshal(status)))),
			}, nil
		}
		response, err := server.RoundTrip(r)
		if err == nil && seen.verb == "watch" {
			body := &watchBody{ReadCloser: response.Body, resource: seen.last}
			response.Body = body
			g.mu.Lock()
			defer g.mu.Unlock()
			g.watches = append(g.watches, body)
		}
		return response, err
	})
}

// note returns the Status that the request is refused with, if it is.
func (g *gateway) note(seen request) *metav1.Status {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.requests = append(g.requests, seen)
	// Every release then lists in the same way, whether or not it would stream.
	if strings.Contains(seen.query, "sendInitialEvents") {
		return &metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusFailure, Code: http.StatusBadRequest}
	}
	for _, r := range g.refusals {
		if r.last == seen.last && slices.Contains(r.verbs, seen.verb) {
			return &r.status
		}
	}
	return nil
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

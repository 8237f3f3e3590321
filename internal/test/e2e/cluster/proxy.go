package cluster

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

// Proxy stands between a client and the API server, on loopback, and injects faults.
type Proxy struct {
	// Config reaches the API server through the proxy.
	Config *rest.Config

	server  *httptest.Server
	forward *httputil.ReverseProxy

	mu        sync.Mutex
	random    *rand.Rand
	errorRate float64
	delay     time.Duration
	injected  map[int32]int
	watches   context.Context
	cut       context.CancelFunc
	release   chan struct{} // nil unless watches are held
}

// NewProxy returns a Proxy that acts with the credentials in upstream.
func NewProxy(t testing.TB, upstream *rest.Config, seed uint64) *Proxy {
	t.Helper()
	target, err := url.Parse(upstream.Host)
	require.NoError(t, err)
	transport, err := rest.TransportFor(upstream)
	require.NoError(t, err)

	p := &Proxy{
		random: rand.New(rand.NewPCG(seed, 0)), injected: map[int32]int{},
		forward: &httputil.ReverseProxy{
			Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
			Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		},
	}
	p.forward.ModifyResponse = func(response *http.Response) error {
		if isWatch(response.Request) && response.StatusCode == http.StatusOK {
			response.Body = delayBody(response.Request.Context(), response.Body, p.watchDelay)
		}
		return nil
	}
	p.watches, p.cut = context.WithCancel(context.Background())
	p.server = httptest.NewServer(p)
	p.Config = &rest.Config{Host: p.server.URL, QPS: -1}
	t.Cleanup(func() {
		p.DropConnections()
		p.server.Close()
	})
	return p
}

// DropConnections closes the clients' connections, and the idle ones to the server.
func (p *Proxy) DropConnections() {
	p.server.CloseClientConnections()
	utilnet.CloseIdleConnectionsFor(p.forward.Transport)
}

// Fail answers this share of requests with 409, 429 or 500.
func (p *Proxy) Fail(share float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.errorRate = share
}

// Injected returns how often the proxy has answered with code.
func (p *Proxy) Injected(code int32) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.injected[code]
}

// DelayWatches makes all that a watch sends from now on arrive this late, in
// order. That includes the objects of a streamed list.
func (p *Proxy) DelayWatches(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = d
}

func (p *Proxy) watchDelay() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.delay
}

func isWatch(r *http.Request) bool { return r.URL.Query().Get("watch") == "true" }

// CutWatches ends the open watches.
func (p *Proxy) CutWatches() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut()
	p.watches, p.cut = context.WithCancel(context.Background())
}

// HoldWatches ends the open watches and makes new ones wait. When expire is
// called they learn that their resourceVersion is gone, and must list again.
func (p *Proxy) HoldWatches() (expire func()) {
	release := make(chan struct{})
	p.mu.Lock()
	p.release = release
	p.mu.Unlock()
	p.CutWatches()
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.release = nil
		close(release)
	}
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	watches, release := p.watches, p.release
	p.mu.Unlock()

	if isWatch(r) && release != nil {
		select {
		case <-release:
			p.refuse(w, apierrors.NewResourceExpired("injected"))
		case <-r.Context().Done():
		}
		return
	}
	if err := p.draw(r.Method); err != nil {
		p.refuse(w, err)
		return
	}
	if isWatch(r) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(watches, cancel)()
		r = r.WithContext(ctx)
	}
	p.forward.ServeHTTP(w, r)
}

func (p *Proxy) draw(method string) *apierrors.StatusError {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.random.Float64() >= p.errorRate {
		return nil
	}
	choices := []*apierrors.StatusError{apierrors.NewTooManyRequests("injected", 1), apierrors.NewInternalError(io.ErrUnexpectedEOF)}
	if method != http.MethodGet {
		choices = append(choices, apierrors.NewConflict(corev1.Resource("injected"), "", io.ErrUnexpectedEOF))
	}
	return choices[p.random.IntN(len(choices))]
}

func (p *Proxy) refuse(w http.ResponseWriter, err *apierrors.StatusError) {
	status := err.Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	p.mu.Lock()
	p.injected[status.Code]++
	p.mu.Unlock()

	w.Header().Set("Content-Type", "application/json")
	if status.Code == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) // the client may have gone
}

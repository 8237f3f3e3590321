package crsync

import (
	"fmt"
	"net/http"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/ctrlsync/ctrlsync/crsync/internal/apiwrite"
)

// apiEndpoint is an API server, and the HTTP client that reaches it.
type apiEndpoint struct {
	client *http.Client
	prefix string // prefix is the path before /api, which a proxy may have.
}

func newAPIEndpoint(config *rest.Config, httpClient *http.Client) (apiEndpoint, error) {
	address, _, err := rest.DefaultServerUrlFor(config)
	if err == nil && httpClient == nil {
		httpClient, err = rest.HTTPClientFor(config)
	}
	if err != nil {
		return apiEndpoint{}, fmt.Errorf("crsync: reach API server %q: %w", config.Host, err)
	}
	return apiEndpoint{client: httpClient, prefix: address.Path}, nil
}

func (a apiEndpoint) transport() http.RoundTripper {
	if a.client.Transport == nil {
		return http.DefaultTransport
	}
	return a.client.Transport
}

// clientWith returns a copy, since the manager shares its client with others.
func (a apiEndpoint) clientWith(transport http.RoundTripper) *http.Client {
	copied := *a.client
	copied.Transport = transport
	return &copied
}

// targetOf reports false for a request that names no resource.
func (a apiEndpoint) targetOf(request *http.Request) (apiwrite.Target, bool) {
	return apiwrite.ParseTarget(strings.TrimPrefix(request.URL.Path, a.prefix))
}

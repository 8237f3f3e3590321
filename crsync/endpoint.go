package crsync

import (
	"fmt"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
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

// apiPath is what the path of a request names. Any part but resource may be empty.
type apiPath struct {
	resource                     schema.GroupResource
	namespace, name, subresource string
}

// parsePath reports false for a path that names no resource, such as discovery's.
func (a apiEndpoint) parsePath(request *http.Request) (apiPath, bool) {
	var path apiPath
	parts := strings.Split(strings.Trim(strings.TrimPrefix(request.URL.Path, a.prefix), "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		path.resource.Group, parts = parts[1], parts[3:]
	default:
		return path, false
	}
	// The two exceptions are subresources of a Namespace itself.
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize" {
		path.namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	path.resource.Resource, path.name, path.subresource = parts[0], parts[1], parts[2]
	return path, true
}

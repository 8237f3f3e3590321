// Package apiwrite reads an HTTP request that writes to the API server, and its
// reply, into plain values. It knows nothing of caches or queues.
package apiwrite

import (
	"io"
	"net/http"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Request is a request that may change what the server has stored.
type Request struct {
	Target
	// Deletes is true for a deletion and for an eviction.
	Deletes bool
}

// ReadRequest reports false for a read and for a dry run.
func (d Decoder) ReadRequest(request *http.Request, target Target) (Request, bool) {
	deletes := request.Method == http.MethodDelete || target.Subresource == "eviction"
	if request.Method == http.MethodGet || request.URL.Query().Has("dryRun") || deletes && d.hasDryRunBody(request) {
		return Request{}, false
	}
	return Request{Target: target, Deletes: deletes}, true
}

// hasDryRunBody reads the DeleteOptions of a deletion or an eviction. If it cannot
// it reports true, since a key would wait in vain for a deletion that was none.
func (d Decoder) hasDryRunBody(request *http.Request) bool {
	if request.Body == nil || request.Body == http.NoBody {
		return false
	}
	if request.GetBody == nil {
		return true
	}
	body, err := request.GetBody()
	if err != nil {
		return true
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	if err != nil {
		return true
	}
	content, err := d.decode(request.Header, data)
	if err != nil {
		return true
	}
	own, _, _ := unstructured.NestedStringSlice(content.Object, "dryRun")
	ofEviction, _, _ := unstructured.NestedStringSlice(content.Object, "deleteOptions", "dryRun")
	return len(own)+len(ofEviction) > 0
}

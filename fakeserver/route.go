package fakeserver

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/apirequest"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/discovery"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/kinds"
)

// checkRoute refuses a request that its kind does not take.
func checkRoute(req *request, malformed error) error {
	kind, inNamespace := req.kind, req.Name.Namespace != ""
	switch {
	case kind.Scope == kinds.ClusterWide && inNamespace, kind.Scope == kinds.Namespaced && !inNamespace && req.Name.Name != "":
		return discovery.ErrNotFound
	case req.Subresource != "" && !slices.Contains(kind.Subresources(), req.Subresource):
		if isOnlyOnRealServer(req) {
			return apirequest.NotImplemented("the subresource %s/%s", req.Resource.Resource, req.Subresource)
		}
		return apierrors.NewNotFound(req.Resource.GroupResource(), req.Name.Name)
	case !slices.Contains(discovery.Verbs(kind, req.Subresource), strings.ReplaceAll(req.Verb, "-", "")):
		return apierrors.NewMethodNotSupported(req.Resource.GroupResource(), req.Verb)
	case kind.Scope == kinds.Namespaced && !inNamespace && req.IsWrite():
		return errNeedsNamespace(req)
	case malformed == nil && req.Fields != nil:
		return kind.CheckSelector(req.Fields)
	}
	return malformed
}

// isOnlyOnRealServer reports whether Kubernetes may have a subresource that is
// missing here. Any other is NotFound there too.
func isOnlyOnRealServer(req *request) bool {
	return !req.kind.Custom && req.Subresource != "status" && (req.Subresource != "scale" || req.Resource.Version != "v1")
}

// errNotServed is the answer for a resource that is not in the catalog.
func errNotServed(req *request) error {
	if req.Resource.GroupResource() == corev1.Resource("bindings") {
		return apirequest.NotImplemented("the resource bindings; use pods/binding")
	}
	return discovery.ErrNotFound
}

// review allows whatever an access review asks about, as there is no RBAC.
func review(req *request) (reply, error) {
	if !strings.HasSuffix(req.kind.Names.Kind, "SubjectAccessReview") {
		return reply{}, apirequest.NotImplemented("%s", req.kind.Names.Kind)
	}
	d := newDraft(req.kind, req.Body)
	d.Object["status"], req.created = map[string]any{"allowed": true}, true
	result, err := d.finish()
	return objectReply(req, result), err
}

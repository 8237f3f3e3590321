package crsync

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/ctrlsync/ctrlsync/crsync/internal/apiwrite"
)

// listTransport carries the requests of the manager's informers. NewInformer is
// not told an informer's namespace or selectors, and working them out again from
// cache.Options would have to follow each release's defaulting. A request has them.
type listTransport struct {
	api    apiEndpoint
	caches *Caches
}

func (t *listTransport) WrappedRoundTripper() http.RoundTripper { return t.api.transport() }

func (t *listTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	inf, fromInformer := request.Context().Value(informerKey{}).(*managedInformer)
	target, ok := t.api.targetOf(request)
	if !fromInformer || !ok {
		return t.api.transport().RoundTrip(request)
	}
	query := request.URL.Query()
	labelSelector, labelErr := labels.Parse(query.Get("labelSelector"))
	fieldSelector, fieldErr := fields.ParseSelector(query.Get("fieldSelector"))
	if labelErr != nil || fieldErr != nil {
		return t.api.transport().RoundTrip(request) // The server will refuse it, and say why.
	}

	written := t.caches.noteList(inf, &watchScope{target.Resource, target.Namespace, labelSelector, fieldSelector})
	if written && query.Get("resourceVersion") == "0" && !query.Has("watch") {
		// Version 0 allows an answer from any time, also from before the write.
		query.Del("resourceVersion")
		request = request.Clone(request.Context())
		request.URL.RawQuery = query.Encode()
	}
	return t.api.transport().RoundTrip(request)
}

// watchScope is the objects that one informer watches.
type watchScope struct {
	resource  schema.GroupResource
	namespace string // namespace is empty for all of them.
	labels    labels.Selector
	fields    fields.Selector
}

func (s *watchScope) covers(target apiwrite.Target) bool {
	return s.resource == target.Resource && (s.namespace == "" || s.namespace == target.Namespace)
}

// membership says whether an object matches an informer's selectors. That of
// several terms is the least of theirs.
type membership uint8

const (
	outside membership = iota
	// The reply does not tell, and the write cannot have brought the object in.
	perhapsStillInside
	// The reply does not tell, and the write may have brought the object in.
	perhapsInside
	inside
)

func (s *watchScope) membershipOf(obj *unstructured.Unstructured, detail apiwrite.Detail) membership {
	result := inside
	switch {
	case s.labels.Empty():
	case detail == apiwrite.IdentityOnly:
		result = perhapsStillInside
	case !s.labels.Matches(labels.Set(obj.GetLabels())):
		return outside
	}
	for _, term := range s.fields.Requirements() {
		result = min(result, membershipByField(obj, detail, term))
	}
	return result
}

// membershipByField takes a selector's field for a path in the object, as nearly
// all are.
func membershipByField(obj *unstructured.Unstructured, detail apiwrite.Detail, term fields.Requirement) membership {
	wantsEqual := term.Operator != selection.NotEquals
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, strings.Split(term.Field, ".")...)
	switch {
	case term.Field == "metadata.namespace":
		value = obj.GetNamespace()
	case term.Field != "metadata.name" && detail != apiwrite.WholeObject:
		return perhapsStillInside
	}
	switch value.(type) {
	case string, bool, int64:
		if (fmt.Sprint(value) == term.Value) == wantsEqual {
			return inside
		}
		return outside
	}
	// The server takes a field that is left out for "", "false" or "0", depending on
	// the kind. A few fields, such as a Job's status.successful, are no path at all.
	if wantsEqual && !slices.Contains([]string{"", "false", "0"}, term.Value) {
		return perhapsStillInside
	}
	return perhapsInside
}

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// restrict makes config refuse what rules do not allow, since fakeserver has no RBAC.
func restrict(config *rest.Config, rules []rbacv1.PolicyRule) *rest.Config {
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return authorizer{next, rules} })
	return config
}

type authorizer struct {
	next  http.RoundTripper
	rules []rbacv1.PolicyRule
}

var resourcePath = regexp.MustCompile(`^/(?:api|apis/([^/]+))/[^/]+(?:/namespaces/[^/]+)?/([^/]+)(/[^/]+)?(/[^/]+)?$`)

func (a authorizer) RoundTrip(r *http.Request) (*http.Response, error) {
	path := resourcePath.FindStringSubmatch(r.URL.Path)
	if path == nil {
		return a.next.RoundTrip(r) // Discovery is open to all.
	}
	group, resource, name := path[1], path[2]+path[4], path[3]
	verb := map[string]string{"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}[r.Method]
	if r.URL.Query().Has("watch") {
		verb = "watch"
	} else if verb == "get" && name == "" {
		verb = "list"
	}
	for _, rule := range a.rules {
		if slices.Contains(rule.APIGroups, group) && slices.Contains(rule.Resources, resource) && slices.Contains(rule.Verbs, verb) {
			return a.next.RoundTrip(r)
		}
	}
	status := apierrors.NewForbidden(schema.GroupResource{Group: group, Resource: resource}, "", fmt.Errorf("the role may not %s it", verb)).Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return &http.Response{
		StatusCode: http.StatusForbidden, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(bytes.NewReader(must(json.Marshal(status)))),
	}, nil
}

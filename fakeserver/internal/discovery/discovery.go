// Package discovery answers the requests that ask what a server serves.
package discovery

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/apirequest"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/kinds"
)

// ErrNotFound is the answer for a group, version or resource that is not served.
var ErrNotFound = apirequest.Error(http.StatusNotFound, "the server could not find the requested resource")

// Answer returns the document at a path that names no resource. It has the form
// from before aggregated discovery, which every client falls back to.
func Answer(path string, served []*kinds.Kind) (document any, _ error) {
	switch parts := strings.Split(strings.Trim(path, "/"), "/"); {
	case path == "/version":
		return version.Info{Major: "1", Minor: "34", GitVersion: "v1.34.0+fakeserver"}, nil
	case parts[0] == "api" && len(parts) == 1:
		return metav1.APIVersions{TypeMeta: metav1.TypeMeta{Kind: "APIVersions"}, Versions: []string{"v1"}}, nil
	case parts[0] == "api" && len(parts) == 2:
		return resourcesOf(schema.GroupVersion{Version: parts[1]}, served)
	case parts[0] != "apis" || len(parts) > 3:
		return nil, apirequest.NotImplemented("the path %s", path)
	case len(parts) == 1:
		return metav1.APIGroupList{TypeMeta: typeMeta("APIGroupList"), Groups: groupsOf(served)}, nil
	case len(parts) == 2:
		for _, group := range groupsOf(served) {
			if group.Name == parts[1] {
				group.TypeMeta = typeMeta("APIGroup")
				return group, nil
			}
		}
		return nil, ErrNotFound
	default:
		return resourcesOf(schema.GroupVersion{Group: parts[1], Version: parts[2]}, served)
	}
}

func typeMeta(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }

// groupsOf puts the most stable version of each group first. The groups are in
// the order in which a client should try them for a name such as "ingresses".
func groupsOf(served []*kinds.Kind) (groups []metav1.APIGroup) {
	rank := func(k *kinds.Kind) int {
		switch {
		case k.Resource.Group == "extensions":
			return 2
		case k.Custom:
			return 1
		}
		return 0
	}
	for _, k := range slices.SortedFunc(slices.Values(served), func(a, b *kinds.Kind) int {
		if order := cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Resource.Group, b.Resource.Group)); order != 0 {
			return order
		}
		return version.CompareKubeAwareVersionStrings(b.Resource.Version, a.Resource.Version)
	}) {
		if k.Resource.Group == "" {
			continue
		}
		entry := metav1.GroupVersionForDiscovery{GroupVersion: k.Resource.GroupVersion().String(), Version: k.Resource.Version}
		if len(groups) == 0 || groups[len(groups)-1].Name != k.Resource.Group {
			groups = append(groups, metav1.APIGroup{Name: k.Resource.Group, PreferredVersion: entry})
		}
		if group := &groups[len(groups)-1]; !slices.Contains(group.Versions, entry) {
			group.Versions = append(group.Versions, entry)
		}
	}
	return groups
}

func resourcesOf(groupVersion schema.GroupVersion, served []*kinds.Kind) (*metav1.APIResourceList, error) {
	list := &metav1.APIResourceList{TypeMeta: typeMeta("APIResourceList"), GroupVersion: groupVersion.String()}
	for _, k := range served {
		if k.Resource.GroupVersion() != groupVersion {
			continue
		}
		resource := metav1.APIResource{
			Name: k.Resource.Resource, SingularName: k.Names.Singular, Kind: k.Names.Kind, Namespaced: k.Scope == kinds.Namespaced,
			ShortNames: k.Names.ShortNames, Categories: k.Names.Categories, Verbs: Verbs(k, ""),
		}
		list.APIResources = append(list.APIResources, resource)
		for _, name := range k.Subresources() {
			body := cmp.Or(bodies[name], schema.GroupVersionKind{Kind: k.Names.Kind})
			list.APIResources = append(list.APIResources, metav1.APIResource{
				Name: resource.Name + "/" + name, Namespaced: resource.Namespaced, Verbs: Verbs(k, name),
				Group: body.Group, Version: body.Version, Kind: body.Kind,
			})
		}
	}
	if len(list.APIResources) == 0 {
		return nil, ErrNotFound
	}
	slices.SortFunc(list.APIResources, func(a, b metav1.APIResource) int { return cmp.Compare(a.Name, b.Name) })
	return list, nil
}

// bodies has the subresources that take another kind than their object's.
var bodies = map[string]schema.GroupVersionKind{
	"binding":  {Kind: "Binding"},
	"eviction": {Group: "policy", Version: "v1", Kind: "Eviction"},
	"scale":    {Group: "autoscaling", Version: "v1", Kind: "Scale"},
}

// Verbs returns what a client may do with a kind, or with one of its subresources.
func Verbs(k *kinds.Kind, subresource string) []string {
	switch {
	case k.Review, subresource == "binding", subresource == "eviction":
		return []string{"create"}
	case subresource == "finalize":
		return []string{"update"}
	case subresource != "":
		return []string{"get", "patch", "update"}
	case k.Is("namespaces"):
		return []string{"create", "delete", "get", "list", "patch", "update", "watch"}
	}
	return []string{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"}
}

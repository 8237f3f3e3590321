package apiwrite

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Target is what the path of a request names. Any part but Resource may be empty.
type Target struct {
	Resource                     schema.GroupResource
	Namespace, Name, Subresource string
}

// ParseTarget takes a path that begins at /api or /apis. It reports false if that
// names no resource, as the paths of discovery do not.
func ParseTarget(path string) (Target, bool) {
	var target Target
	parts := strings.Split(strings.Trim(path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		target.Resource.Group, parts = parts[1], parts[3:]
	default:
		return target, false
	}
	// The two exceptions are subresources of a Namespace itself.
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize" {
		target.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	target.Resource.Resource, target.Name, target.Subresource = parts[0], parts[1], parts[2]
	return target, true
}

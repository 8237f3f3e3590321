package fakeserver

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// rules says how the API server treats one kind.
type rules struct {
	resource schema.GroupResource
	// custom is true for a custom resource, which every unstructured object is
	// taken for.
	custom bool
	// hasStatus is true if the kind has a status subresource.
	hasStatus bool
}

var builtInPackages = []string{"k8s.io/api/", "k8s.io/apiextensions-apiserver/pkg/apis/", "k8s.io/kube-aggregator/", "k8s.io/apimachinery/pkg/apis/meta/v1."}

func rulesFor(resource schema.GroupResource, goType reflect.Type) rules {
	_, hasStatus := goType.FieldByName("Status")
	return rules{
		resource:  resource,
		hasStatus: hasStatus || goType == reflect.TypeFor[unstructured.Unstructured](),
		custom: !slices.ContainsFunc(builtInPackages, func(prefix string) bool {
			return strings.HasPrefix(goType.PkgPath()+".", prefix)
		}),
	}
}

// builtInsWithGeneration lists the built-in resources that have a generation.
var builtInsWithGeneration = []string{
	"cronjobs", "customresourcedefinitions", "daemonsets", "deployments", "deviceclasses", "endpointslices",
	"flowschemas", "ingressclasses", "ingresses", "jobs", "mutatingadmissionpolicies", "mutatingadmissionpolicybindings",
	"mutatingwebhookconfigurations", "networkpolicies", "poddisruptionbudgets", "pods", "podtemplates", "priorityclasses",
	"prioritylevelconfigurations", "replicasets", "replicationcontrollers", "resourceslices", "statefulsets",
	"validatingadmissionpolicies", "validatingadmissionpolicybindings", "validatingwebhookconfigurations",
}

func (k rules) isBuiltIn(resources ...string) bool {
	return !k.custom && slices.Contains(resources, k.resource.Resource)
}

func (k rules) hasGeneration() bool { return k.custom || k.isBuiltIn(builtInsWithGeneration...) }

// raisesGeneration reports whether an update of the object itself, and not of a
// subresource, makes a new generation.
func (k rules) raisesGeneration(old, updated *object) bool {
	switch {
	case !k.hasGeneration(), k.isBuiltIn("priorityclasses"):
		return false
	case k.isBuiltIn("deployments") && !maps.Equal(old.GetAnnotations(), updated.GetAnnotations()),
		k.isBuiltIn("endpointslices") && !maps.Equal(old.GetLabels(), updated.GetLabels()):
		return true
	}
	return !old.sameSpec(updated)
}

// needsVersion reports whether an update must give a resourceVersion.
func (k rules) needsVersion() bool {
	return k.custom || k.isBuiltIn("customresourcedefinitions", "leases", "poddisruptionbudgets")
}

// isHousekeeping reports whether a controller writes to a resource without its
// objects having changed.
func isHousekeeping(resource string) bool { return resource == "events" || resource == "leases" }

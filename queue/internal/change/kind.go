package change

import (
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// builtInPackages hold the Go types of Kubernetes' own kinds.
var builtInPackages = []string{"k8s.io/api/", "k8s.io/apiextensions-apiserver/pkg/apis/", "k8s.io/kube-aggregator/pkg/apis/"}

// builtInGroups are Kubernetes' own groups that have a dot, which a CRD's group must
// have. The suffix cannot tell them apart: gateway.networking.k8s.io is made of CRDs.
var builtInGroups = []string{
	"admissionregistration.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io", "authentication.k8s.io",
	"authorization.k8s.io", "certificates.k8s.io", "coordination.k8s.io", "discovery.k8s.io", "events.k8s.io",
	"flowcontrol.apiserver.k8s.io", "internal.apiserver.k8s.io", "lifecycle.k8s.io", "networking.k8s.io",
	"node.k8s.io", "rbac.authorization.k8s.io", "resource.k8s.io", "scheduling.k8s.io", "storage.k8s.io", "storagemigration.k8s.io",
}

// IsBuiltIn reports whether obj is of a kind that Kubernetes itself defines. It goes
// by the object's group where that is set, and otherwise by its Go type.
func IsBuiltIn(obj metav1.Object) bool {
	if kind := declaredKind(obj); kind.Kind != "" {
		return kind.Version != "" && !strings.Contains(kind.Group, ".") || slices.Contains(builtInGroups, kind.Group)
	}
	path := structType(reflect.TypeOf(obj)).PkgPath()
	return slices.ContainsFunc(builtInPackages, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
}

// KindOf returns the kind of obj, such as "Pod", or "" if it does not tell.
func KindOf(obj metav1.Object) string {
	if kind := declaredKind(obj).Kind; kind != "" {
		return kind
	}
	return KindOfType(reflect.TypeOf(obj))
}

// KindOfType is [KindOf] for a Go type, whose name is by convention its kind.
func KindOfType(t reflect.Type) string {
	t = structType(t)
	if strings.HasPrefix(t.PkgPath(), reflect.TypeFor[metav1.ObjectMeta]().PkgPath()) {
		return "" // Unstructured and PartialObjectMetadata stand for any kind.
	}
	return t.Name()
}

// declaredKind returns what the TypeMeta of obj says, if that names a real kind.
func declaredKind(obj metav1.Object) schema.GroupVersionKind {
	if typed, ok := obj.(runtime.Object); ok {
		if kind := typed.GetObjectKind().GroupVersionKind(); kind.Group != metav1.GroupName {
			return kind
		}
	}
	return schema.GroupVersionKind{}
}

func structType(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

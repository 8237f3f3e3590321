package kinds

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/rest"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/builtin"
)

// Validate returns what is wrong with an object that came from Decode. In a
// creation old is nil.
func (k *Kind) Validate(old, object runtime.Object) field.ErrorList {
	problems := validation.ValidateObjectMetaAccessor(object.(metav1.Object), k.Scope == Namespaced, k.checkName, field.NewPath("metadata"))
	if k.Schema == nil {
		return slices.Concat(problems, k.checkFinalizers(object.(metav1.Object)), builtin.Validate(old, object))
	}
	var oldContent map[string]any
	if old != nil {
		oldContent = old.(*unstructured.Unstructured).Object
	}
	content := object.(*unstructured.Unstructured).Object
	if k.Scale != nil {
		problems = append(problems, k.Scale.Validate(content)...)
	}
	return append(problems, k.Schema.Validate(oldContent, content)...)
}

// checkFinalizers refuses a finalizer with no domain, which a custom resource may have.
func (k *Kind) checkFinalizers(object metav1.Object) (problems field.ErrorList) {
	if !slices.Contains([]string{"", "apps", "batch"}, k.Resource.Group) || k.Is("events") {
		return nil
	}
	standard := []string{"kubernetes", metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents}
	for i, name := range object.GetFinalizers() {
		if !strings.Contains(name, "/") && !slices.Contains(standard, name) {
			problems = append(problems, field.Invalid(field.NewPath("metadata", "finalizers").Index(i), name, "name is neither a standard finalizer name nor is it fully qualified"))
		}
	}
	return problems
}

func (k *Kind) checkName(name string, isPrefix bool) []string {
	if k.Custom {
		return validation.NameIsDNSSubdomain(name, isPrefix)
	}
	switch k.Resource.Resource {
	case "namespaces", "statefulsets":
		return validation.NameIsDNSLabel(name, isPrefix)
	case "services":
		return validation.NameIsDNS1035Label(name, isPrefix)
	case "roles", "rolebindings", "clusterroles", "clusterrolebindings", "events", "poddisruptionbudgets", "apiservices",
		"certificatesigningrequests", "clustertrustbundles", "ipaddresses", "csidrivers", "leasecandidates":
		return rest.ValidatePathSegmentName(name, isPrefix)
	}
	return validation.NameIsDNSSubdomain(name, isPrefix)
}

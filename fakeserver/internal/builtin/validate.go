package builtin

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

var specPath = field.NewPath("spec")

// Validate has the few rules that decide what a controller does next: a field
// cannot change, so the object must be replaced; a selector misses its template;
// or a name is too long. In a creation old is nil.
func Validate(old, object runtime.Object) field.ErrorList {
	problems := validateAlone(object)
	if old != nil {
		problems = append(problems, validateChange(old, object)...)
	}
	return problems
}

func validateAlone(object runtime.Object) field.ErrorList {
	switch object := object.(type) {
	case *appsv1.Deployment:
		return validateTemplate(object.Spec.Selector, &object.Spec.Template)
	case *appsv1.StatefulSet:
		return validateTemplate(object.Spec.Selector, &object.Spec.Template)
	case *appsv1.DaemonSet:
		return validateTemplate(object.Spec.Selector, &object.Spec.Template)
	case *appsv1.ReplicaSet:
		return validateTemplate(object.Spec.Selector, &object.Spec.Template)
	case *batchv1.Job:
		return validateTemplate(object.Spec.Selector, &object.Spec.Template)
	case *batchv1.CronJob:
		if longest := 52; len(object.Name) > longest {
			return field.ErrorList{field.Invalid(field.NewPath("metadata", "name"), object.Name, fmt.Sprintf("must be no more than %d characters", longest))}
		}
	}
	return nil
}

func validateTemplate(selector *metav1.LabelSelector, template *corev1.PodTemplateSpec) field.ErrorList {
	problems := metavalidation.ValidateLabels(template.Labels, specPath.Child("template", "labels"))
	if selector == nil {
		problems = append(problems, field.Required(specPath.Child("selector"), ""))
	}
	if parsed, err := metav1.LabelSelectorAsSelector(selector); err != nil {
		problems = append(problems, field.Invalid(specPath.Child("selector"), selector, err.Error()))
	} else if !parsed.Matches(labels.Set(template.Labels)) {
		problems = append(problems, field.Invalid(specPath.Child("template", "metadata", "labels"), template.Labels, "`selector` does not match template `labels`"))
	}
	return problems
}

func validateChange(old, object runtime.Object) field.ErrorList {
	immutable := validation.ValidateImmutableField
	switch object := object.(type) {
	case *appsv1.Deployment:
		return immutable(object.Spec.Selector, old.(*appsv1.Deployment).Spec.Selector, specPath.Child("selector"))
	case *appsv1.DaemonSet:
		return immutable(object.Spec.Selector, old.(*appsv1.DaemonSet).Spec.Selector, specPath.Child("selector"))
	case *appsv1.ReplicaSet:
		return immutable(object.Spec.Selector, old.(*appsv1.ReplicaSet).Spec.Selector, specPath.Child("selector"))
	case *appsv1.StatefulSet:
		fixed := func(s appsv1.StatefulSetSpec) appsv1.StatefulSetSpec {
			return appsv1.StatefulSetSpec{Selector: s.Selector, ServiceName: s.ServiceName, VolumeClaimTemplates: s.VolumeClaimTemplates, PodManagementPolicy: s.PodManagementPolicy}
		}
		return forbidChange(fixed(object.Spec), fixed(old.(*appsv1.StatefulSet).Spec), specPath,
			"updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', 'updateStrategy', 'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and 'minReadySeconds' are forbidden")
	case *batchv1.Job:
		old := old.(*batchv1.Job)
		problems := immutable(object.Spec.Selector, old.Spec.Selector, specPath.Child("selector"))
		if *old.Spec.Suspend { // Much of the template can then change.
			return problems
		}
		return append(problems, immutable(object.Spec.Template, old.Spec.Template, specPath.Child("template"))...)
	case *corev1.Service:
		if before, after := old.(*corev1.Service).Spec.ClusterIP, object.Spec.ClusterIP; before != "" && after != "" && before != after {
			return field.ErrorList{field.Invalid(specPath.Child("clusterIPs").Index(0), object.Spec.ClusterIPs, "may not change once set")}
		}
	case *corev1.ConfigMap:
		old := old.(*corev1.ConfigMap)
		return slices.Concat(frozen(old.Immutable, object.Immutable, old.Immutable, "immutable"),
			frozen(old.Immutable, object.Data, old.Data, "data"), frozen(old.Immutable, object.BinaryData, old.BinaryData, "binaryData"))
	case *corev1.Secret:
		old := old.(*corev1.Secret)
		return slices.Concat(immutable(object.Type, old.Type, field.NewPath("type")),
			frozen(old.Immutable, object.Immutable, old.Immutable, "immutable"), frozen(old.Immutable, object.Data, old.Data, "data"))
	case *rbacv1.RoleBinding:
		return validateRoleRef(old.(*rbacv1.RoleBinding).RoleRef, object.RoleRef)
	case *rbacv1.ClusterRoleBinding:
		return validateRoleRef(old.(*rbacv1.ClusterRoleBinding).RoleRef, object.RoleRef)
	}
	return nil
}

func validateRoleRef(before, after rbacv1.RoleRef) field.ErrorList {
	if before == after {
		return nil
	}
	return field.ErrorList{field.Invalid(field.NewPath("roleRef"), after, "cannot change roleRef")}
}

func frozen[T any](immutable *bool, after, before T, name string) field.ErrorList {
	if !ptr.Deref(immutable, false) {
		return nil
	}
	return forbidChange(after, before, field.NewPath(name), "field is immutable when `immutable` is set")
}

func forbidChange[T any](after, before T, path *field.Path, message string) field.ErrorList {
	if equality.Semantic.DeepEqual(after, before) {
		return nil
	}
	return field.ErrorList{field.Forbidden(path, message)}
}

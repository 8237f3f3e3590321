package builtin

import (
	"iter"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// Prepare fills in what the server assigns to an object that has its defaults
// and its UID. No manager owns those fields. In a creation old is nil. others are
// the other objects of the kind. It reports whether it may have changed object.
func Prepare(old, object runtime.Object, others iter.Seq[runtime.Object]) (changed bool, _ field.ErrorList) {
	switch object := object.(type) {
	case *corev1.Service:
		if old != nil {
			carryOver(old.(*corev1.Service), object)
		}
		return true, allocate(object, others)
	case *corev1.Namespace:
		if old != nil {
			object.Spec.Finalizers = slices.Clone(old.(*corev1.Namespace).Spec.Finalizers)
		} else if !slices.Contains(object.Spec.Finalizers, corev1.FinalizerKubernetes) {
			object.Spec.Finalizers = append(object.Spec.Finalizers, corev1.FinalizerKubernetes)
		}
	case *corev1.Pod:
		if admitPod(&object.Spec); old == nil {
			object.Status = newPodStatus(&object.Spec)
		}
	case *batchv1.Job:
		if old == nil && !*object.Spec.ManualSelector {
			generateSelector(object)
		}
	case *appsv1.DaemonSet:
		generation := 1
		if old, ok := old.(*appsv1.DaemonSet); ok {
			generation, _ = strconv.Atoi(old.Annotations[appsv1.DeprecatedTemplateGeneration])
			if !equality.Semantic.DeepEqual(old.Spec.Template, object.Spec.Template) {
				generation++
			}
		}
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, appsv1.DeprecatedTemplateGeneration, strconv.Itoa(generation))
	default:
		return false, nil
	}
	return true, nil
}

// admitPod adds what the admission plugins of every cluster do.
func admitPod(spec *corev1.PodSpec) {
	if spec.PriorityClassName == "" {
		fillPointer(&spec.Priority, 0)
		fillPointer(&spec.PreemptionPolicy, corev1.PreemptLowerPriority)
	}
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		if !slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool {
			return (t.Key == taint || t.Key == "") && (t.Effect == corev1.TaintEffectNoExecute || t.Effect == "")
		}) {
			spec.Tolerations = append(spec.Tolerations, corev1.Toleration{
				Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: ptr.To[int64](300),
			})
		}
	}
}

func newPodStatus(spec *corev1.PodSpec) corev1.PodStatus {
	status := corev1.PodStatus{Phase: corev1.PodPending, QOSClass: qosClass(spec)}
	if len(spec.SchedulingGates) > 0 {
		status.Conditions = []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now().Rfc3339Copy(),
			Reason: corev1.PodReasonSchedulingGated, Message: "Scheduling is blocked due to non-empty scheduling gates",
		}}
	}
	return status
}

func qosClass(spec *corev1.PodSpec) corev1.PodQOSClass {
	asksForAny, allAtLimit := false, true
	for _, container := range containersOf(spec) {
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			request, limit := container.Resources.Requests[name], container.Resources.Limits[name]
			asksForAny = asksForAny || !request.IsZero() || !limit.IsZero()
			allAtLimit = allAtLimit && !limit.IsZero() && limit.Equal(request)
		}
	}
	switch {
	case !asksForAny:
		return corev1.PodQOSBestEffort
	case allAtLimit:
		return corev1.PodQOSGuaranteed
	}
	return corev1.PodQOSBurstable
}

// generateSelector makes a Job select only its own Pods.
func generateSelector(job *batchv1.Job) {
	uid := string(job.UID)
	fillMap(&job.Spec.Template.Labels, map[string]string{
		batchv1.JobNameLabel: job.Name, "job-name": job.Name, batchv1.ControllerUidLabel: uid, "controller-uid": uid,
	})
	fillMap(&fillPointer(&job.Spec.Selector, metav1.LabelSelector{}).MatchLabels, map[string]string{batchv1.ControllerUidLabel: uid})
	inherit(&job.Labels, job.Spec.Template.Labels)
}

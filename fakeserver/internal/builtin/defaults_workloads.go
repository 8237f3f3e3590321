package builtin

import (
	"math"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func defaultWorkload(part any) {
	switch p := part.(type) {
	case *appsv1.DeploymentSpec:
		fillPointer(&p.Replicas, 1)
		fillPointer(&p.RevisionHistoryLimit, 10)
		fillPointer(&p.ProgressDeadlineSeconds, 600)
		if fill(&p.Strategy.Type, appsv1.RollingUpdateDeploymentStrategyType); p.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
			rolling := fillPointer(&p.Strategy.RollingUpdate, appsv1.RollingUpdateDeployment{})
			fillPointer(&rolling.MaxUnavailable, intstr.FromString("25%"))
			fillPointer(&rolling.MaxSurge, intstr.FromString("25%"))
		}
	case *appsv1.DaemonSet: // Prepare sets the value, but the writer owns the annotation.
		fillMap(&p.Annotations, map[string]string{appsv1.DeprecatedTemplateGeneration: "0"})
	case *appsv1.DaemonSetSpec:
		fillPointer(&p.RevisionHistoryLimit, 10)
		if fill(&p.UpdateStrategy.Type, appsv1.RollingUpdateDaemonSetStrategyType); p.UpdateStrategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
			rolling := fillPointer(&p.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateDaemonSet{})
			fillPointer(&rolling.MaxUnavailable, intstr.FromInt32(1))
			fillPointer(&rolling.MaxSurge, intstr.FromInt32(0))
		}
	case *appsv1.StatefulSetSpec:
		defaultStatefulSet(p)
	case *appsv1.ReplicaSetSpec:
		fillPointer(&p.Replicas, 1)
	case *corev1.ReplicationController:
		fillPointer(&p.Spec.Replicas, 1)
		if p.Spec.Template != nil {
			inherit(&p.Spec.Selector, p.Spec.Template.Labels)
			inherit(&p.Labels, p.Spec.Template.Labels)
		}
	case *batchv1.Job: // A CronJob's template does not get these.
		inherit(&p.Labels, p.Spec.Template.Labels)
		defaultJob(&p.Spec)
	case *batchv1.PodFailurePolicyOnPodConditionsPattern:
		fill(&p.Status, corev1.ConditionTrue)
	case *batchv1.CronJobSpec:
		fill(&p.ConcurrencyPolicy, batchv1.AllowConcurrent)
		fillPointer(&p.Suspend, false)
		fillPointer(&p.SuccessfulJobsHistoryLimit, 3)
		fillPointer(&p.FailedJobsHistoryLimit, 1)
	}
}

// inherit shares the map, as the API server does. So a Job with no labels of its
// own also gets those that its template is given afterwards.
func inherit(labels *map[string]string, ofTemplate map[string]string) {
	if len(*labels) == 0 {
		*labels = ofTemplate
	}
}

func defaultStatefulSet(spec *appsv1.StatefulSetSpec) {
	fillPointer(&spec.Replicas, 1)
	fillPointer(&spec.RevisionHistoryLimit, 10)
	fill(&spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement)

	// A strategy that names its type gets no partition, unless it has that section.
	strategy := &spec.UpdateStrategy
	if strategy.Type == "" {
		strategy.Type = appsv1.RollingUpdateStatefulSetStrategyType
		fillPointer(&strategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
	}
	if strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType && strategy.RollingUpdate != nil {
		fillPointer(&strategy.RollingUpdate.Partition, 0)
	}

	retention := fillPointer(&spec.PersistentVolumeClaimRetentionPolicy, appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
	fill(&retention.WhenDeleted, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	fill(&retention.WhenScaled, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	for i := range spec.VolumeClaimTemplates {
		spec.VolumeClaimTemplates[i].SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"))
	}
}

func defaultJob(spec *batchv1.JobSpec) {
	if spec.Parallelism == nil {
		fillPointer(&spec.Completions, 1)
	}
	fillPointer(&spec.Parallelism, 1)
	if spec.BackoffLimitPerIndex != nil {
		fillPointer(&spec.BackoffLimit, math.MaxInt32)
	}
	fillPointer(&spec.BackoffLimit, 6)
	if spec.PodFailurePolicy != nil {
		fillPointer(&spec.PodReplacementPolicy, batchv1.Failed)
	}
	fillPointer(&spec.PodReplacementPolicy, batchv1.TerminatingOrFailed)
	fillPointer(&spec.CompletionMode, batchv1.NonIndexedCompletion)
	fillPointer(&spec.Suspend, false)
	fillPointer(&spec.ManualSelector, false)
}

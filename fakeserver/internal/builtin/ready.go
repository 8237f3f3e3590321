package builtin

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
)

// CanBeReady reports whether MakeReady knows the kind of an object.
func CanBeReady(object runtime.Object) bool {
	switch object.(type) {
	case *appsv1.Deployment, *appsv1.StatefulSet, *appsv1.DaemonSet, *appsv1.ReplicaSet, *corev1.Pod:
		return true
	}
	return false
}

// MakeReady gives a workload that has its defaults the status of a finished
// rollout, in a cluster of one node.
func MakeReady(object runtime.Object) {
	now := metav1.Now()
	switch w := object.(type) {
	case *appsv1.Deployment:
		n := *w.Spec.Replicas
		w.Status = appsv1.DeploymentStatus{ObservedGeneration: w.Generation, Replicas: n, UpdatedReplicas: n, ReadyReplicas: n, AvailableReplicas: n, Conditions: w.Status.Conditions}
		for _, want := range []appsv1.DeploymentCondition{
			{Type: appsv1.DeploymentAvailable, Reason: "MinimumReplicasAvailable", Message: "Deployment has minimum availability."},
			{Type: appsv1.DeploymentProgressing, Reason: "NewReplicaSetAvailable", Message: "The ReplicaSet has successfully progressed."},
		} {
			want.Status, want.LastUpdateTime, want.LastTransitionTime = corev1.ConditionTrue, now, now
			setCondition(&w.Status.Conditions, want, func(c appsv1.DeploymentCondition) (bool, bool) { return c.Type == want.Type, c.Status == want.Status })
		}
	case *appsv1.StatefulSet:
		n := *w.Spec.Replicas
		template, _ := json.Marshal(w.Spec.Template) // It came from JSON.
		revision := fmt.Sprintf("%s-%08x", w.Name, crc32.ChecksumIEEE(template))
		w.Status = appsv1.StatefulSetStatus{
			ObservedGeneration: w.Generation, Replicas: n, CurrentReplicas: n, UpdatedReplicas: n, ReadyReplicas: n, AvailableReplicas: n,
			CurrentRevision: revision, UpdateRevision: revision,
		}
	case *appsv1.DaemonSet:
		w.Status = appsv1.DaemonSetStatus{
			ObservedGeneration: w.Generation, DesiredNumberScheduled: 1, CurrentNumberScheduled: 1, UpdatedNumberScheduled: 1, NumberReady: 1, NumberAvailable: 1,
		}
	case *appsv1.ReplicaSet:
		n := *w.Spec.Replicas
		w.Status = appsv1.ReplicaSetStatus{ObservedGeneration: w.Generation, Replicas: n, FullyLabeledReplicas: n, ReadyReplicas: n, AvailableReplicas: n}
	case *corev1.Pod:
		if !HasEnded(w) && len(w.Spec.SchedulingGates) == 0 {
			runPod(w, now)
		}
	}
}

// HasEnded reports whether a Pod has succeeded or failed.
func HasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func runPod(pod *corev1.Pod, now metav1.Time) {
	status := &pod.Status
	status.Phase, status.ObservedGeneration = corev1.PodRunning, pod.Generation
	started := *fillPointer(&status.StartTime, now)
	fill(&status.PodIP, address("10.244", crc32.ChecksumIEEE([]byte(pod.Namespace+"/"+pod.Name))))
	for _, condition := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		SetPodCondition(pod, condition)
	}
	status.ContainerStatuses = nil
	for _, container := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{
			Name: container.Name, Image: container.Image, Ready: true, Started: ptr.To(true),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: started}},
		})
	}
}

// SetPodCondition makes a condition True, unless it is so already.
func SetPodCondition(pod *corev1.Pod, conditionType corev1.PodConditionType) {
	want := corev1.PodCondition{Type: conditionType, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}
	setCondition(&pod.Status.Conditions, want, func(c corev1.PodCondition) (bool, bool) { return c.Type == want.Type, c.Status == want.Status })
}

// setCondition keeps a condition that has the wanted status, and so its times.
func setCondition[C any](conditions *[]C, want C, compare func(C) (sameType, sameStatus bool)) {
	i := slices.IndexFunc(*conditions, func(c C) bool {
		sameType, _ := compare(c)
		return sameType
	})
	if i < 0 {
		*conditions = append(*conditions, want)
	} else if _, sameStatus := compare((*conditions)[i]); !sameStatus {
		(*conditions)[i] = want
	}
}

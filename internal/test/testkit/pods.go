package testkit

import (
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// podsPerWorkload is the mean. As in a cluster, a few workloads have hundreds of
// Pods, and most have about ten.
const podsPerWorkload = 20

// Pod returns running Pod number i of n, with the defaults, the service account
// volume and the status that a cluster gives it. Its managedFields are left to
// the server that it is sent to.
//
// Workloads differ in their containers, settings and volumes. Their Pods differ
// in node, addresses, times and restarts. Neither the numbers nor the names keep
// a workload's Pods together, so they arrive in no order from any list.
func Pod(i, n int) *corev1.Pod {
	ofPod := rand.New(rand.NewPCG(1, uint64(i)))
	workload := int(math.Pow(ofPod.Float64(), 2) * float64(n/podsPerWorkload))
	ofWorkload := rand.New(rand.NewPCG(2, uint64(workload)))

	app := fmt.Sprintf("service-%03d", workload)
	revision := hex("revision", workload)[:10]
	replicaSet := app + "-" + revision
	// Admission names this volume at random, so no two Pods have equal specs.
	token := "kube-api-access-" + hex("token", i)[:5]
	node := ofPod.IntN(250)

	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: Namespace, GenerateName: replicaSet + "-", Name: hex("name", i)[:8] + "-" + replicaSet,
			Labels:      map[string]string{"app.kubernetes.io/name": app, "app.kubernetes.io/part-of": "shop", "pod-template-hash": revision},
			Annotations: map[string]string{"prometheus.io/scrape": "true", "prometheus.io/port": "9090", "checksum/config": hex("config", workload)},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: "apps/v1", Kind: "ReplicaSet", Name: replicaSet, UID: UID("owner", workload),
				Controller: ptr.To(true), BlockOwnerDeletion: ptr.To(true),
			}},
		},
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{appContainer(app, token, ofWorkload)},
			Volumes: []corev1.Volume{
				{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{
					LocalObjectReference: corev1.LocalObjectReference{Name: app}, DefaultMode: ptr.To[int32](0o644),
				}}},
				tokenVolume(token),
			},
			RestartPolicy: corev1.RestartPolicyAlways, DNSPolicy: corev1.DNSClusterFirst, SchedulerName: corev1.DefaultSchedulerName,
			TerminationGracePeriodSeconds: ptr.To[int64](30), EnableServiceLinks: ptr.To(true),
			ServiceAccountName: app, DeprecatedServiceAccount: app, NodeName: fmt.Sprintf("worker-%03d", node),
			SecurityContext: &corev1.PodSecurityContext{RunAsNonRoot: ptr.To(true)},
			Priority:        ptr.To[int32](0), PreemptionPolicy: ptr.To(corev1.PreemptLowerPriority),
		},
	}
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{
			Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: ptr.To[int64](300),
		})
	}
	for _, sidecar := range []string{"proxy", "logs"}[:ofWorkload.IntN(3)] {
		pod.Spec.Containers = append(pod.Spec.Containers, container(sidecar, sidecar, token))
	}
	if ofWorkload.IntN(4) == 0 {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "scratch", VolumeSource: corev1.VolumeSource{
			EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: ptr.To(resource.MustParse("512Mi"))},
		}})
	}
	pod.Status = runningStatus(pod, i, node, ofPod)
	if ofWorkload.IntN(2) == 0 { // as some network plugins do
		pod.Annotations["network.example.com/pod-ip"] = pod.Status.PodIP + "/32"
	}
	return pod
}

func appContainer(app, token string, ofWorkload *rand.Rand) corev1.Container {
	c := container("app", app, token)
	for setting := range ofWorkload.IntN(12) {
		c.Env = append(c.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", setting), Value: hex(app, setting)[:16]})
	}
	c.Resources.Requests[corev1.ResourceCPU] = resource.MustParse(fmt.Sprintf("%dm", 50*(1+ofWorkload.IntN(19))))
	c.Resources.Limits[corev1.ResourceMemory] = resource.MustParse(fmt.Sprintf("%dMi", 128*(1+ofWorkload.IntN(7))))
	return c
}

// UID returns a UID that depends only on its arguments.
func UID(of string, i int) types.UID {
	h := hex(of, i)
	return types.UID(h[:8] + "-" + h[8:12] + "-" + h[12:16] + "-" + h[16:20] + "-" + h[20:32])
}

func hex(of string, i int) string { return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, of, i))) }

func container(name, image, token string) corev1.Container {
	probe := &corev1.Probe{
		ProbeHandler:   corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/healthz", Port: intstr.FromInt32(8080), Scheme: corev1.URISchemeHTTP}},
		TimeoutSeconds: 1, PeriodSeconds: 10, SuccessThreshold: 1, FailureThreshold: 3,
	}
	return corev1.Container{
		Name: name, Image: "registry.example.com/shop/" + image + ":1.4.2", ImagePullPolicy: corev1.PullIfNotPresent,
		Args:  []string{"--config=/etc/config/" + image + ".yaml", "--log-format=json"},
		Ports: []corev1.ContainerPort{{Name: name, ContainerPort: 8080, Protocol: corev1.ProtocolTCP}},
		Env: []corev1.EnvVar{
			{Name: "SERVICE_NAME", Value: image},
			{Name: "LOG_LEVEL", Value: "info"},
			{Name: "POD_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.name"}}},
			{Name: "API_KEY", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
				LocalObjectReference: corev1.LocalObjectReference{Name: image}, Key: "api-key",
			}}},
		},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi")},
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("256Mi")},
		},
		VolumeMounts: []corev1.VolumeMount{
			{Name: "config", MountPath: "/etc/config"},
			{Name: token, ReadOnly: true, MountPath: "/var/run/secrets/kubernetes.io/serviceaccount"},
		},
		LivenessProbe: probe, ReadinessProbe: probe,
		TerminationMessagePath: corev1.TerminationMessagePathDefault, TerminationMessagePolicy: corev1.TerminationMessageReadFile,
	}
}

func tokenVolume(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		DefaultMode: ptr.To[int32](0o644),
		Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{ExpirationSeconds: ptr.To[int64](3607), Path: "token"}},
			{ConfigMap: &corev1.ConfigMapProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"},
				Items:                []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}},
			}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{{
				Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"},
			}}}},
		},
	}}}
}

func runningStatus(pod *corev1.Pod, i, node int, ofPod *rand.Rand) corev1.PodStatus {
	started := metav1.Unix(1_700_000_000+ofPod.Int64N(3_000_000), 0)
	later := func() metav1.Time { return metav1.Unix(started.Unix()+ofPod.Int64N(30), 0) }
	hostIP, podIP := fmt.Sprintf("192.0.2.%d", node+1), fmt.Sprintf("198.18.%d.%d", i/250%250, i%250+1)
	status := corev1.PodStatus{
		Phase: corev1.PodRunning, QOSClass: corev1.PodQOSBurstable, StartTime: &started,
		HostIP: hostIP, HostIPs: []corev1.HostIP{{IP: hostIP}}, PodIP: podIP, PodIPs: []corev1.PodIP{{IP: podIP}},
	}
	for _, condition := range []corev1.PodConditionType{
		corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled,
	} {
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: later()})
	}
	for _, c := range pod.Spec.Containers {
		s := corev1.ContainerStatus{
			Name: c.Name, Ready: true, Started: ptr.To(true), Image: c.Image, ImageID: c.Image + "@sha256:" + hex(c.Image, 0),
			ContainerID: "containerd://" + hex(c.Name, i), State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: later()}},
			AllocatedResources: c.Resources.Requests, Resources: &c.Resources,
		}
		if ofPod.IntN(10) == 0 {
			s.RestartCount = 1 + ofPod.Int32N(5)
			s.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{
				ExitCode: 137, Reason: "OOMKilled", StartedAt: started, FinishedAt: later(), ContainerID: "containerd://" + hex("last "+c.Name, i),
			}
		}
		for _, m := range c.VolumeMounts {
			s.VolumeMounts = append(s.VolumeMounts, corev1.VolumeMountStatus{Name: m.Name, MountPath: m.MountPath, ReadOnly: m.ReadOnly})
		}
		status.ContainerStatuses = append(status.ContainerStatuses, s)
	}
	return status
}

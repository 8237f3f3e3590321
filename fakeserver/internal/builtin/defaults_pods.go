package builtin

import (
	"cmp"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func defaultPodPart(part any) {
	switch p := part.(type) {
	case *corev1.Pod: // A template does not get these.
		fillPointer(&p.Spec.EnableServiceLinks, true)
		for _, container := range containersOf(&p.Spec) {
			fillMap(&container.Resources.Requests, container.Resources.Limits)
			for i := range container.Ports {
				if port := &container.Ports[i]; p.Spec.HostNetwork {
					fill(&port.HostPort, port.ContainerPort)
				}
			}
		}
	case *corev1.PodSpec:
		fill(&p.DNSPolicy, corev1.DNSClusterFirst)
		fill(&p.RestartPolicy, corev1.RestartPolicyAlways)
		fill(&p.SchedulerName, corev1.DefaultSchedulerName)
		fillPointer(&p.SecurityContext, corev1.PodSecurityContext{})
		fillPointer(&p.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
		account := cmp.Or(p.ServiceAccountName, p.DeprecatedServiceAccount)
		p.ServiceAccountName, p.DeprecatedServiceAccount = account, account
	case *corev1.PodStatus:
		if len(p.PodIPs) > 0 {
			fill(&p.PodIP, p.PodIPs[0].IP)
		}
		if p.PodIP != "" && (len(p.PodIPs) == 0 || p.PodIPs[0].IP != p.PodIP) {
			p.PodIPs = []corev1.PodIP{{IP: p.PodIP}}
		}
	case *corev1.EphemeralContainerCommon:
		defaultPodPart((*corev1.Container)(p))
	case *corev1.Container:
		fill(&p.ImagePullPolicy, pullPolicy(p.Image))
		fill(&p.TerminationMessagePath, corev1.TerminationMessagePathDefault)
		fill(&p.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
	case *corev1.ContainerPort:
		fill(&p.Protocol, corev1.ProtocolTCP)
	case *corev1.Probe:
		fill(&p.TimeoutSeconds, 1)
		fill(&p.PeriodSeconds, 10)
		fill(&p.SuccessThreshold, 1)
		fill(&p.FailureThreshold, 3)
	case *corev1.HTTPGetAction:
		fill(&p.Path, "/")
		fill(&p.Scheme, corev1.URISchemeHTTP)
	case *corev1.GRPCAction:
		fillPointer(&p.Service, "")
	case *corev1.ObjectFieldSelector:
		fill(&p.APIVersion, "v1")
	}
}

func containersOf(spec *corev1.PodSpec) (all []*corev1.Container) {
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			all = append(all, &containers[i])
		}
	}
	return all
}

// pullPolicy is Always for the tag "latest", which an image with neither a tag
// nor a digest has.
func pullPolicy(image string) corev1.PullPolicy {
	name, _, hasDigest := strings.Cut(image, "@")
	_, tag, hasTag := strings.Cut(path.Base(name), ":")
	if tag == "latest" || image != "" && !hasTag && !hasDigest {
		return corev1.PullAlways
	}
	return corev1.PullIfNotPresent
}

func roundQuantities(part any) {
	quantities, _ := part.(corev1.ResourceList)
	for name, quantity := range quantities {
		quantity.RoundUp(resource.Milli)
		quantities[name] = quantity
	}
}

func defaultVolume(part any) {
	switch p := part.(type) {
	case *corev1.Volume:
		fill(&p.VolumeSource, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	case *corev1.SecretVolumeSource:
		fillPointer(&p.DefaultMode, corev1.SecretVolumeSourceDefaultMode)
	case *corev1.ConfigMapVolumeSource:
		fillPointer(&p.DefaultMode, corev1.ConfigMapVolumeSourceDefaultMode)
	case *corev1.DownwardAPIVolumeSource:
		fillPointer(&p.DefaultMode, corev1.DownwardAPIVolumeSourceDefaultMode)
	case *corev1.ProjectedVolumeSource:
		fillPointer(&p.DefaultMode, corev1.ProjectedVolumeSourceDefaultMode)
	case *corev1.ServiceAccountTokenProjection:
		fillPointer(&p.ExpirationSeconds, 3600)
	case *corev1.HostPathVolumeSource:
		fillPointer(&p.Type, corev1.HostPathUnset)
	case *corev1.ImageVolumeSource:
		fill(&p.PullPolicy, pullPolicy(p.Reference))
	case *corev1.ISCSIVolumeSource:
		fill(&p.ISCSIInterface, "default")
	case *corev1.ISCSIPersistentVolumeSource:
		fill(&p.ISCSIInterface, "default")
	case *corev1.RBDVolumeSource:
		defaultRBD(&p.RBDPool, &p.RadosUser, &p.Keyring)
	case *corev1.RBDPersistentVolumeSource:
		defaultRBD(&p.RBDPool, &p.RadosUser, &p.Keyring)
	case *corev1.ScaleIOVolumeSource:
		defaultScaleIO(&p.StorageMode, &p.FSType)
	case *corev1.ScaleIOPersistentVolumeSource:
		defaultScaleIO(&p.StorageMode, &p.FSType)
	case *corev1.AzureDiskVolumeSource:
		fillPointer(&p.CachingMode, corev1.AzureDataDiskCachingReadWrite)
		fillPointer(&p.FSType, "ext4")
		fillPointer(&p.ReadOnly, false)
		fillPointer(&p.Kind, corev1.AzureSharedBlobDisk)
	}
}

func defaultRBD(pool, user, keyring *string) {
	fill(pool, "rbd")
	fill(user, "admin")
	fill(keyring, "/etc/ceph/keyring")
}

func defaultScaleIO(mode, fileSystem *string) {
	fill(mode, "ThinProvisioned")
	fill(fileSystem, "xfs")
}

package builtin

import (
	"fmt"
	"hash/crc32"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

func defaultService(service *corev1.Service) {
	spec := &service.Spec
	fill(&spec.Type, corev1.ServiceTypeClusterIP)
	if fill(&spec.SessionAffinity, corev1.ServiceAffinityNone); spec.SessionAffinity == corev1.ServiceAffinityNone {
		spec.SessionAffinityConfig = nil
	} else {
		config := fillPointer(&spec.SessionAffinityConfig, corev1.SessionAffinityConfig{})
		fillPointer(&fillPointer(&config.ClientIP, corev1.ClientIPConfig{}).TimeoutSeconds, corev1.DefaultClientIPServiceAffinitySeconds)
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		fill(&port.Protocol, corev1.ProtocolTCP)
		if port.TargetPort.IntVal == 0 && port.TargetPort.StrVal == "" {
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	}
	if isExternal(spec) {
		fill(&spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
	}
	if hasClusterIP(spec) {
		fillPointer(&spec.InternalTrafficPolicy, corev1.ServiceInternalTrafficPolicyCluster)
	}
	if spec.Type == corev1.ServiceTypeLoadBalancer {
		fillPointer(&spec.AllocateLoadBalancerNodePorts, true)
		for i, ingress := range service.Status.LoadBalancer.Ingress {
			if ingress.IP != "" {
				fillPointer(&service.Status.LoadBalancer.Ingress[i].IPMode, corev1.LoadBalancerIPModeVIP)
			}
		}
	}
}

func hasClusterIP(spec *corev1.ServiceSpec) bool { return spec.Type != corev1.ServiceTypeExternalName }

func hasNodePorts(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeNodePort || spec.Type == corev1.ServiceTypeLoadBalancer
}

func isExternal(spec *corev1.ServiceSpec) bool {
	return hasNodePorts(spec) || hasClusterIP(spec) && len(spec.ExternalIPs) > 0
}

func hasHealthCheck(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeLoadBalancer && spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

// carryOver gives an update the addresses and ports that it leaves out, and takes
// away those that its new type has no use for.
func carryOver(old, service *corev1.Service) {
	before, spec := &old.Spec, &service.Spec
	if hasClusterIP(spec) {
		fill(&spec.ClusterIP, before.ClusterIP)
	} else if spec.ClusterIP == before.ClusterIP {
		spec.ClusterIP, spec.ClusterIPs, spec.IPFamilies, spec.IPFamilyPolicy, spec.InternalTrafficPolicy = "", nil, nil, nil, nil
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		for _, earlier := range before.Ports {
			inUse := slices.ContainsFunc(spec.Ports, func(other corev1.ServicePort) bool { return other.NodePort == earlier.NodePort })
			if hasNodePorts(spec) && port.Name == earlier.Name && !inUse {
				fill(&port.NodePort, earlier.NodePort)
			} else if !hasNodePorts(spec) && port.NodePort == earlier.NodePort {
				port.NodePort = 0
			}
		}
	}
	if hasHealthCheck(spec) {
		fill(&spec.HealthCheckNodePort, before.HealthCheckNodePort)
	} else {
		spec.HealthCheckNodePort = 0
	}
	if !isExternal(spec) {
		spec.ExternalTrafficPolicy = ""
	}
	if spec.Type != corev1.ServiceTypeLoadBalancer && before.Type == corev1.ServiceTypeLoadBalancer {
		spec.AllocateLoadBalancerNodePorts, spec.LoadBalancerClass = nil, nil
		service.Status.LoadBalancer = corev1.LoadBalancerStatus{}
	}
}

// allocate gives a Service the address and ports that it lacks, as a cluster with
// only IPv4 does. They follow from its name and not from the order of creation,
// so that two runs of one test get the same.
func allocate(service *corev1.Service, others iter.Seq[runtime.Object]) (problems field.ErrorList) {
	spec, name := &service.Spec, service.Namespace+"/"+service.Name
	if !hasClusterIP(spec) {
		return nil
	}
	addresses, ports := sets.New[string](), sets.New[int32]()
	for other := range others {
		other := other.(*corev1.Service)
		addresses.Insert(other.Spec.ClusterIP)
		ports.Insert(other.Spec.HealthCheckNodePort)
		for _, port := range other.Spec.Ports {
			ports.Insert(port.NodePort)
		}
	}

	if len(spec.ClusterIPs) > 0 {
		fill(&spec.ClusterIP, spec.ClusterIPs[0])
	}
	if spec.ClusterIP == "" {
		spec.ClusterIP = pickFree(name, addresses, 1<<16, func(n uint32) string { return address("10.96", n) })
	}
	if spec.ClusterIP != corev1.ClusterIPNone && addresses.Has(spec.ClusterIP) {
		problems = append(problems, field.Invalid(specPath.Child("clusterIPs"), spec.ClusterIP, "provided IP is already allocated"))
	}
	spec.ClusterIPs = []string{spec.ClusterIP}
	setFamilies(spec)

	const firstNodePort, nodePorts = 30000, 2768
	for i, port := range spec.Ports {
		if port.NodePort != 0 && ports.Has(port.NodePort) {
			problems = append(problems, field.Invalid(specPath.Child("ports").Index(i).Child("nodePort"), port.NodePort, "provided port is already allocated"))
		}
	}
	for _, port := range spec.Ports {
		ports.Insert(port.NodePort)
	}
	fillPort := func(port *int32) {
		if *port == 0 {
			*port = pickFree(name, ports, nodePorts, func(n uint32) int32 { return int32(firstNodePort + n) })
			ports.Insert(*port)
		}
	}
	for i := range spec.Ports {
		if hasNodePorts(spec) && ptr.Deref(spec.AllocateLoadBalancerNodePorts, true) {
			fillPort(&spec.Ports[i].NodePort)
		}
	}
	if hasHealthCheck(spec) {
		fillPort(&spec.HealthCheckNodePort)
	}
	return problems
}

// setFamilies lets a headless Service with no selector have both families, since
// the cluster assigns it no address of either.
func setFamilies(spec *corev1.ServiceSpec) {
	families := []corev1.IPFamily{corev1.IPv4Protocol}
	if spec.ClusterIP == corev1.ClusterIPNone && len(spec.Selector) == 0 {
		if *fillPointer(&spec.IPFamilyPolicy, corev1.IPFamilyPolicyRequireDualStack) != corev1.IPFamilyPolicySingleStack {
			families = append(families, corev1.IPv6Protocol)
		}
	}
	fillPointer(&spec.IPFamilyPolicy, corev1.IPFamilyPolicySingleStack)
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = families
	}
}

// pickFree returns one of size values that is not taken, or the zero value.
func pickFree[T comparable](name string, taken sets.Set[T], size uint32, nth func(uint32) T) (free T) {
	start := crc32.ChecksumIEEE([]byte(name)) % size
	for i := range size {
		if value := nth((start + i) % size); !taken.Has(value) {
			return value
		}
	}
	return free
}

func address(network string, host uint32) string {
	return fmt.Sprintf("%s.%d.%d", network, uint8(host>>8), uint8(host))
}

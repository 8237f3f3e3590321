package builtin

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func defaultCore(part any) {
	switch p := part.(type) {
	case *corev1.Service:
		defaultService(p)
	case *corev1.EndpointPort:
		fill(&p.Protocol, corev1.ProtocolTCP)
	case *corev1.Secret:
		fill(&p.Type, corev1.SecretTypeOpaque)
		for key, value := range p.StringData {
			delete(p.Data, key)
			fillMap(&p.Data, map[string][]byte{key: []byte(value)})
		}
		p.StringData = nil
	case *corev1.Namespace:
		fill(&p.Status.Phase, corev1.NamespaceActive)
		metav1.SetMetaDataLabel(&p.ObjectMeta, corev1.LabelMetadataName, p.Name)
	case *corev1.PersistentVolumeClaim:
		fill(&p.Status.Phase, corev1.ClaimPending)
	case *corev1.PersistentVolumeClaimSpec:
		fillPointer(&p.VolumeMode, corev1.PersistentVolumeFilesystem)
	case *corev1.PersistentVolume:
		fill(&p.Status.Phase, corev1.VolumePending)
		fill(&p.Spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
		fillPointer(&p.Spec.VolumeMode, corev1.PersistentVolumeFilesystem)
	case *corev1.NodeStatus:
		if p.Allocatable == nil {
			p.Allocatable = p.Capacity.DeepCopy()
		}
	case *corev1.LimitRangeItem:
		if p.Type == corev1.LimitTypeContainer {
			fillMap(&p.Default, p.Max)
			fillMap(&p.DefaultRequest, p.Default)
			fillMap(&p.DefaultRequest, p.Min)
		}
	}
}

// defaultOther covers the other kinds that operators often create.
func defaultOther(part any) {
	switch p := part.(type) {
	case *rbacv1.RoleRef:
		fill(&p.APIGroup, rbacv1.GroupName)
	case *rbacv1.Subject:
		if p.Kind == rbacv1.UserKind || p.Kind == rbacv1.GroupKind {
			fill(&p.APIGroup, rbacv1.GroupName)
		}
	case *networkingv1.NetworkPolicySpec:
		if len(p.PolicyTypes) == 0 {
			if p.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}; len(p.Egress) > 0 {
				p.PolicyTypes = append(p.PolicyTypes, networkingv1.PolicyTypeEgress)
			}
		}
	case *networkingv1.NetworkPolicyPort:
		fillPointer(&p.Protocol, corev1.ProtocolTCP)
	case *discoveryv1.EndpointPort:
		fillPointer(&p.Name, "")
		fillPointer(&p.Protocol, corev1.ProtocolTCP)
	case *autoscalingv1.HorizontalPodAutoscalerSpec:
		fillPointer(&p.MinReplicas, 1)
	case *autoscalingv2.HorizontalPodAutoscalerSpec:
		defaultAutoscaler(p)
	case *schedulingv1.PriorityClass:
		fillPointer(&p.PreemptionPolicy, corev1.PreemptLowerPriority)
	case *storagev1.StorageClass:
		fillPointer(&p.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)
		fillPointer(&p.VolumeBindingMode, storagev1.VolumeBindingImmediate)
	case *admissionv1.ValidatingWebhook:
		defaultWebhook(&p.FailurePolicy, &p.MatchPolicy, &p.NamespaceSelector, &p.ObjectSelector, &p.TimeoutSeconds)
	case *admissionv1.MutatingWebhook:
		defaultWebhook(&p.FailurePolicy, &p.MatchPolicy, &p.NamespaceSelector, &p.ObjectSelector, &p.TimeoutSeconds)
		fillPointer(&p.ReinvocationPolicy, admissionv1.NeverReinvocationPolicy)
	case *admissionv1.Rule:
		fillPointer(&p.Scope, admissionv1.AllScopes)
	case *admissionv1.ServiceReference:
		fillPointer(&p.Port, 443)
	}
}

func defaultWebhook(failure **admissionv1.FailurePolicyType, match **admissionv1.MatchPolicyType, namespaces, objects **metav1.LabelSelector, timeout **int32) {
	fillPointer(failure, admissionv1.Fail)
	fillPointer(match, admissionv1.Equivalent)
	fillPointer(namespaces, metav1.LabelSelector{})
	fillPointer(objects, metav1.LabelSelector{})
	fillPointer(timeout, 10)
}

func defaultAutoscaler(spec *autoscalingv2.HorizontalPodAutoscalerSpec) {
	fillPointer(&spec.MinReplicas, 1)
	if len(spec.Metrics) == 0 {
		target := autoscalingv2.MetricTarget{Type: autoscalingv2.UtilizationMetricType, AverageUtilization: ptr.To[int32](80)}
		spec.Metrics = []autoscalingv2.MetricSpec{{
			Type: autoscalingv2.ResourceMetricSourceType, Resource: &autoscalingv2.ResourceMetricSource{Name: corev1.ResourceCPU, Target: target},
		}}
	}
	if spec.Behavior == nil {
		return
	}
	fillRules := func(field **autoscalingv2.HPAScalingRules, policies ...autoscalingv2.HPAScalingPolicy) {
		rules := fillPointer(field, autoscalingv2.HPAScalingRules{})
		fillPointer(&rules.SelectPolicy, autoscalingv2.MaxChangePolicySelect)
		if rules.Policies == nil {
			rules.Policies = policies
		}
	}
	allPods := autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PercentScalingPolicy, Value: 100, PeriodSeconds: 15}
	fillRules(&spec.Behavior.ScaleDown, allPods)
	fillRules(&spec.Behavior.ScaleUp, autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PodsScalingPolicy, Value: 4, PeriodSeconds: 15}, allPods)
	fillPointer(&spec.Behavior.ScaleUp.StabilizationWindowSeconds, 0)
}

// Package v1 is input for controller-gen, with each spelling of the marker.
//
// +groupName=markers.example.com
package v1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// +kubebuilder:object:root=true
type Gadget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec GadgetSpec `json:"spec"`
}

type GadgetSpec struct {
	// +kubebuilder:default=1
	Replicas int32 `json:"replicas,omitempty"`

	// +schemadefaults:skip
	Template corev1.PodTemplateSpec `json:"template"`

	// + kubebuilder:default:skip=true
	Spaced []corev1.EnvVar `json:"spaced,omitempty"`

	// +kubebuilder:default:skip=true
	Misread corev1.SecretKeySelector `json:"misread"`

	Unmarked *corev1.SecretKeySelector `json:"unmarked,omitempty"`

	Sidecars map[string]Sidecar `json:"sidecars,omitempty"`

	Port *Port `json:"port,omitempty"`
}

type Sidecar struct {
	// +schemadefaults:skip
	corev1.Container `json:",inline"`

	// +kubebuilder:default=true
	Enabled *bool `json:"enabled,omitempty"`
}

type Port struct {
	// +kubebuilder:default:skip=true
	corev1.ContainerPort `json:",inline"`

	// +kubebuilder:default=http
	Scheme string `json:"scheme,omitempty"`
}

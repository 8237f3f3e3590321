package crdupgrade

import (
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/ctrlsync/ctrlsync/schemadefaults/templatehash"
)

// This file is the code that docs/templatehash.md quotes.

const (
	wantedHash = "example.com/wanted-hash" // of the template that you asked for
	storedHash = "example.com/stored-hash" // of what the API server made of it
)

func recordHash(child *metav1.ObjectMeta, key string, value any) error {
	hash, err := templatehash.Of(value)
	metav1.SetMetaDataAnnotation(child, key, hash)
	return err
}

func syncTemplate(ctx context.Context, client appsclient.DeploymentInterface, child *appsv1.Deployment, want corev1.PodTemplateSpec) error {
	unchanged, noHash := templatehash.Matches(child.Annotations[wantedHash], want)
	unedited, _ := templatehash.Matches(child.Annotations[storedHash], child.Spec.Template)
	if unchanged && unedited {
		return nil
	}
	next := child.DeepCopy()
	next.Spec.Template = want
	if unchanged || noHash != nil {
		// Keep what others added: an old hash, or the mark of "kubectl rollout restart".
		next.Spec.Template.Labels = labels.Merge(child.Spec.Template.Labels, want.Labels)
		next.Spec.Template.Annotations = labels.Merge(child.Spec.Template.Annotations, want.Annotations)
	}
	if err := recordHash(&next.ObjectMeta, wantedHash, want); err != nil {
		return err
	}
	next, err := client.Update(ctx, next, metav1.UpdateOptions{})
	if err != nil {
		return err
	}
	if err := recordHash(&next.ObjectMeta, storedHash, next.Spec.Template); err != nil {
		return err
	}
	_, err = client.Update(ctx, next, metav1.UpdateOptions{})
	return err
}

// images returns the part of a Pod's spec that is worth guarding against edits.
func images(pod *corev1.Pod) []string {
	var images []string
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		images = append(images, container.Image)
	}
	return images
}

func podIsCurrent(ctx context.Context, client coreclient.PodInterface, pod *corev1.Pod, want corev1.PodTemplateSpec, rolledOut bool) (bool, error) {
	unchanged, noHash := templatehash.Matches(pod.Annotations[wantedHash], want)
	if noHash != nil {
		unchanged = rolledOut
	}
	if !unchanged {
		return false, nil
	}
	if hash, recorded := pod.Annotations[storedHash]; recorded {
		return templatehash.Matches(hash, images(pod))
	}
	pod = pod.DeepCopy()
	if err := errors.Join(recordHash(&pod.ObjectMeta, wantedHash, want), recordHash(&pod.ObjectMeta, storedHash, images(pod))); err != nil {
		return false, err
	}
	_, err := client.Update(ctx, pod, metav1.UpdateOptions{})
	return true, err
}

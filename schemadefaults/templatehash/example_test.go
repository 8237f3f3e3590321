package templatehash_test

import (
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"

	"github.com/ctrlsync/ctrlsync/schemadefaults/templatehash"
)

const hashLabel = "example.com/template-hash"

func Example() {
	template := corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: "web", Image: "web:1"}},
	}}

	// When making a pod, record what it was made from.
	hash, err := templatehash.Of(template)
	if err != nil {
		log.Fatal(err)
	}
	pod := corev1.Pod{Spec: *template.Spec.DeepCopy()}
	pod.Labels = map[string]string{hashLabel: hash}

	// On a later sync, ask whether the template has changed since.
	template.Spec.Containers[0].Image = "web:2"
	current, err := templatehash.Matches(pod.Labels[hashLabel], template)
	if err != nil {
		log.Fatal(err)
	}

	fmt.Println(hash, current)
	// Output: v1-b60e34ee58722c6e false
}

func ExampleOf_withoutAField() {
	template := corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		Containers:  []corev1.Container{{Name: "web", Image: "web:1"}},
		Tolerations: []corev1.Toleration{{Key: "spot"}},
	}}

	hashed := template.DeepCopy()
	hashed.Spec.Tolerations = nil
	hash, err := templatehash.Of(hashed)

	fmt.Println(hash, err)
	// Output: v1-b60e34ee58722c6e <nil>
}

func ExampleOf_untyped() {
	hash, err := templatehash.Of(map[string]any{
		"metadata": nil,
		"spec":     map[string]any{"containers": []any{map[string]any{"image": "web:1", "name": "web"}}},
	})
	fmt.Println(hash, err)
	// Output: v1-b60e34ee58722c6e <nil>
}

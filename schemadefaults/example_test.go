package schemadefaults_test

import (
	"fmt"
	"log"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/ctrlsync/ctrlsync/schemadefaults"
)

// servers embeds corev1.ContainerPort twice, and has a default of its own.
const servers = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servers.example.com}
spec:
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              replicas: {default: 1}
              metrics:
                properties: {containerPort: {}, hostIP: {}, hostPort: {}, protocol: {default: TCP}}
              ports:
                x-kubernetes-list-map-keys: [containerPort, protocol]
                items:
                  properties: {containerPort: {}, hostIP: {}, hostPort: {}, protocol: {default: TCP}}
`

func ExampleStrip() {
	manifest := []byte(servers)

	stripped, findings, err := schemadefaults.Strip(manifest, schemadefaults.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, f := range findings {
		if f.Removed {
			fmt.Println(f.Path, "went")
		} else {
			fmt.Println(f.Path, "stayed, because", f.Reason)
		}
	}

	fmt.Println(len(manifest)-len(stripped), "bytes less")
	// Output:
	// spec.metrics.protocol went
	// spec.ports[].protocol stayed, because it is a key of its list (x-kubernetes-list-map-keys)
	// 12 bytes less
}

func ExampleStripObject() {
	crd := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(servers), crd); err != nil {
		log.Fatal(err)
	}
	released := []byte(servers)

	findings, err := schemadefaults.StripObject(crd, schemadefaults.Options{
		Paths:    []string{"spec.metrics"},
		Baseline: released,
	})
	if err != nil {
		log.Fatal(err)
	}

	fmt.Printf("%+v\n", findings)
	// Output:
	// [{CRD:servers.example.com Version:v1 Path:spec.metrics.protocol Value:TCP Removed:false Reason:it is in the baseline}]
}

func ExampleCompare() {
	released := []byte(servers)
	manifest := []byte(strings.Replace(servers, "replicas: {default: 1}", "replicas: {default: 3}", 1))

	changes, err := schemadefaults.Compare(released, manifest)
	if err != nil {
		log.Fatal(err)
	}
	for _, c := range changes {
		fmt.Println(c.CRD, c.Version, c.Path, "was", c.Old, "and will be", c.New)
	}
	// Output:
	// servers.example.com v1 spec.replicas was 1 and will be 3
}

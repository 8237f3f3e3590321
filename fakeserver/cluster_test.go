package fakeserver_test

import (
	"context"
	"testing"
	"testing/synctest"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

const gadgetsFile = "testdata/gadgets/gadgets.yaml"

var (
	gadgetsResource     = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "gadgets"}
	definitionsResource = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
)

// testCluster is a server from New, with the controller's clients.
type testCluster struct {
	*fakeserver.Server
	kubernetes.Interface
	dynamic dynamic.Interface
	gadgets dynamic.ResourceInterface
}

// onNew runs test in a bubble, on a server that has the CRD of Gadgets.
func onNew(t *testing.T, opts fakeserver.Options, test func(*testing.T, testCluster)) {
	synctest.Test(t, func(t *testing.T) {
		opts.CRDs = append(opts.CRDs, gadgetsFile)
		s := fakeserver.New(t, opts)
		client := dynamic.NewForConfigOrDie(s.Config())
		test(t, testCluster{s, kubernetes.NewForConfigOrDie(s.Config()), client, client.Resource(gadgetsResource).Namespace(ns)})
	})
}

// watchOf starts a watch that is stopped when the test ends.
func watchOf(t *testing.T, api interface {
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}, opts metav1.ListOptions) watch.Interface {
	w := testkit.Must(api.Watch(t.Context(), opts))
	t.Cleanup(w.Stop)
	return w
}

func fromYAML(text string) *unstructured.Unstructured {
	o := &unstructured.Unstructured{}
	return testkit.Must(o, yaml.Unmarshal([]byte(text), &o.Object))
}

// gadget takes its spec as YAML.
func gadget(name, spec string) *unstructured.Unstructured {
	return fromYAML("{apiVersion: example.com/v1, kind: Gadget, metadata: {name: " + name + "}, spec: " + spec + "}")
}

func podTemplate() corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "web"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web:1"}}},
	}
}

func validDeployment(name string) *appsv1.Deployment {
	d := deployment(name)
	d.Spec = appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: podTemplate().Labels}, Template: podTemplate()}
	return d
}

func settings(name string, owners ...metav1.OwnerReference) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: name, OwnerReferences: owners}}
}

package fakeserver_test

import (
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/utils/ptr"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

const ns = "shop"

var (
	podsResource    = corev1.SchemeGroupVersion.WithResource("pods")
	widgetsResource = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}

	get, list, create = metav1.GetOptions{}, metav1.ListOptions{}, metav1.CreateOptions{}
	put, patch, del   = metav1.UpdateOptions{}, metav1.PatchOptions{}, metav1.DeleteOptions{}
)

func TestMain(m *testing.M) {
	testkit.AllowVirtualTime()
	m.Run()
}

// onBothFakes runs test in a bubble on each of client-go's typed fakes.
func onBothFakes(t *testing.T, test func(*testing.T, *fake.Clientset, *fakeserver.Server), seeded ...kruntime.Object) {
	for name, newFake := range map[string]func(...kruntime.Object) *fake.Clientset{
		"NewClientset":       fake.NewClientset,
		"NewSimpleClientset": fake.NewSimpleClientset,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := newFake(seeded...)
				test(t, client, fakeserver.Serve(t, client))
			})
		})
	}
}

func pod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: name}}
}

func deployment(name string) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: name}, Spec: appsv1.DeploymentSpec{Replicas: ptr.To[int32](1)}}
}

func widget(name string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.com/v1", "kind": "Widget",
		"metadata": map[string]any{"namespace": ns, "name": name},
		"spec":     map[string]any{"size": int64(1)},
	}}
}

// arrived returns the events that are due, as "ADDED web".
func arrived(w watch.Interface) (events []string) {
	for {
		synctest.Wait()
		select {
		case event, open := <-w.ResultChan():
			if !open {
				return append(events, "closed")
			}
			if status, ok := event.Object.(*metav1.Status); ok {
				events = append(events, fmt.Sprint(event.Type, " ", status.Code))
			} else {
				events = append(events, fmt.Sprint(event.Type, " ", event.Object.(metav1.Object).GetName()))
			}
		default:
			return events
		}
	}
}

// failureOf returns the message with which use fails its test, if it does.
func failureOf(t *testing.T, use func(testing.TB)) string {
	recorder, done := &failureRecorder{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		use(recorder)
	}()
	<-done
	return recorder.message
}

type failureRecorder struct {
	testing.TB
	message string
}

func (r *failureRecorder) Fatal(args ...any) { r.Fatalf("%s", fmt.Sprint(args...)) }

func (r *failureRecorder) Fatalf(format string, args ...any) {
	r.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

package stockparity_test

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// world is the rest of the cluster. It counts its own writes, so that they can
// be told from the controller's.
type world struct {
	kubernetes.Interface
	ctx    context.Context
	writes int
}

// write tries until the server, which refuses some writes, has taken this one.
func (w *world) write(try func(context.Context) error) {
	for attempt := 0; ; attempt++ {
		w.writes++
		err := try(w.ctx)
		if err == nil {
			return
		}
		if attempt == 100 {
			panic(err)
		}
	}
}

func (w *world) createDeployment(name string) {
	w.write(func(ctx context.Context) error {
		_, err := w.AppsV1().Deployments(ns).Create(ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		return err
	})
}

func (w *world) scale(name string, replicas int) {
	w.write(func(ctx context.Context) error {
		_, err := w.AppsV1().Deployments(ns).Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas), metav1.PatchOptions{})
		return err
	})
}

func (w *world) createPod(pod *corev1.Pod) {
	w.write(func(ctx context.Context) error {
		_, err := w.CoreV1().Pods(ns).Create(ctx, pod, metav1.CreateOptions{})
		return err
	})
}

func (w *world) patchPod(name, patch string, subresource ...string) {
	w.write(func(ctx context.Context) error {
		_, err := w.CoreV1().Pods(ns).Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
		return err
	})
}

func (w *world) deployment(name string) *appsv1.Deployment {
	return nilIfMissing(w.AppsV1().Deployments(ns).Get(w.ctx, name, metav1.GetOptions{}))
}

func (w *world) pod(name string) *corev1.Pod {
	return nilIfMissing(w.CoreV1().Pods(ns).Get(w.ctx, name, metav1.GetOptions{}))
}

func nilIfMissing[T any](obj *T, err error) *T {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return testkit.Must(obj, err)
}

//go:build bench

package bench_test

import (
	"crypto/rand"
	"fmt"
	"runtime"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// decodeAll decodes each message of wire into a new T, and transforms it.
func decodeAll[T any, P interface {
	*T
	Unmarshal([]byte) error
}](wire [][]byte, transform cache.TransformFunc) []any {
	cached := make([]any, len(wire))
	for i, data := range wire {
		obj := P(new(T))
		check(obj.Unmarshal(data))
		cached[i] = testkit.Must(transform(obj))
	}
	return cached
}

func TestCompactCPU(t *testing.T) {
	var wire [][]byte
	for i := range storedPods {
		pod := testkit.Pod(i, storedPods)
		pod.UID, pod.ResourceVersion = testkit.UID("pod", i), fmt.Sprint(1_000_000+i)
		wire = append(wire, testkit.Must(pod.Marshal()))
	}
	// Neither side keeps its Pods, so that both pay the collector for the same heap.
	cost := func(newTransform func() cache.TransformFunc) func() float64 {
		return func() float64 {
			transform := informer.Chain(newTransform(), func(any) (any, error) { return nil, nil })
			return cpuPer(storedPods, func() { decodeAll[corev1.Pod](wire, transform) }) / 1000
		}
	}

	m := medians(5, cost(informer.Compact), cost(func() cache.TransformFunc { return nil }))
	compact, decode := m[0]-m[1], m[1]
	row{measure: "CPU to compact a Pod", unit: " µs", ours: compact, peer: "decoding it from protobuf", theirs: decode}.print()
}

func TestWhereCompactGainsNothing(t *testing.T) {
	var wire [][]byte
	for i := range 10_000 {
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: testkit.Namespace, Name: testkit.Name(i), UID: testkit.UID("secret", i)},
			Data:       map[string][]byte{"value": make([]byte, 4<<10)},
		}
		testkit.Must(rand.Read(secret.Data["value"]))
		wire = append(wire, testkit.Must(secret.Marshal()))
	}
	heap := func(newTransform func() cache.TransformFunc) float64 {
		before := testkit.Heap()
		transform := informer.Chain(newTransform())
		defer runtime.KeepAlive([]any{wire, transform, decodeAll[corev1.Secret](wire, transform)})
		return float64(testkit.Heap()-before) / mebibyte
	}
	row{
		measure: "Heap for 10,000 Secrets of 4 KiB that all differ, compacted", unit: " MiB", ours: heap(informer.Compact),
		peer: "not compacted", theirs: heap(func() cache.TransformFunc { return nil }),
	}.print()
}

//go:build bench

package bench_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

// restartedPod returns a running Pod before and after a restart of one container, as
// a real server gives them, with their managedFields.
func restartedPod(t *testing.T) (old, updated *corev1.Pod) {
	pods := startServer(t).Admin().CoreV1().Pods(testkit.Namespace)
	old = testkit.Must(createRunning(t.Context(), pods, testkit.Pod(1, storedPods)))
	updated = old.DeepCopy()
	updated.Status.ContainerStatuses[0].RestartCount++
	updated = testkit.Must(pods.UpdateStatus(t.Context(), updated, metav1.UpdateOptions{FieldManager: "kubelet"}))
	require.Len(t, updated.ManagedFields, 2)
	return old, updated
}

// syncOnce takes key from its event to the end of its sync.
func syncOnce(q *queue.Queue[string], key string, cause queue.Cause) {
	q.NoteCause(key, cause)
	q.Add(key)
	q.Get()
	q.NoteResult(key, "Success", "counted the restart", false)
	q.Done(key)
}

func TestRecord(t *testing.T) {
	const events = 10_000
	old, updated := restartedPod(t)

	// Each event is for a new key, so that the record is full and must drop a history.
	record := func() float64 {
		q := queue.New[string](nil, queue.Config{})
		defer q.ShutDown()
		defer func() { require.Contains(t, q.Explain(testkit.Name(events-1)), "restartCount") }()
		return cpuPer(events, func() {
			for i := range events {
				syncOnce(q, testkit.Name(i), queue.CauseOf(old, updated))
			}
		}) / 1000
	}
	decode := func(mediaType string) func() float64 {
		info, _ := apiruntime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
		wire := testkit.Must(apiruntime.Encode(scheme.Codecs.EncoderForVersion(info.Serializer, corev1.SchemeGroupVersion), updated))
		t.Logf("the Pod has %d containers, and takes %d bytes as %s", len(updated.Spec.Containers), len(wire), mediaType)
		return func() float64 {
			return cpuPer(events, func() {
				for range events {
					testkit.Must(apiruntime.Decode(info.Serializer, wire))
				}
			}) / 1000
		}
	}
	m := medians(5, record, decode(apiruntime.ContentTypeJSON), decode(apiruntime.ContentTypeProtobuf))
	const measure = "CPU to queue and record an update of a Pod"
	row{measure: measure, unit: " µs", ours: m[0], peer: "decoding it from JSON", theirs: m[1], wantRatio: 1}.print()
	row{measure: measure, unit: " µs", ours: m[0], peer: "decoding it from protobuf", theirs: m[2]}.print()

	q := queue.New[string](nil, queue.Config{})
	defer q.ShutDown()
	before := testkit.Heap()
	for i := range 1_000_000 {
		// A creation has no fields to compare, which would take a minute here.
		updated.Name = testkit.Name(i)
		syncOnce(q, updated.Name, queue.CauseOf(nil, updated))
	}
	row{measure: "Heap of the record after a million keys", unit: " KiB", ours: float64(testkit.Heap()-before) / 1024, wantAtMost: 1024}.enforce(t)
	runtime.KeepAlive(updated)
}

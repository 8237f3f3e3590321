package e2e_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/record"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

// onEachRecorder runs test with a Policy that writes to each of the two Event APIs.
func onEachRecorder(t *testing.T, test func(*testing.T, *update.Policy[string], *corev1.ConfigMap)) {
	config := rest.CopyConfig(server.Config)
	config.ContentType = "application/json" // stricter than protobuf about a cut rune
	client := kubernetes.NewForConfigOrDie(config)

	for api, newRecorder := range map[string]func(*testing.T) update.Recorder{
		"core": func(t *testing.T) update.Recorder {
			b := record.NewBroadcaster(record.WithContext(t.Context()))
			b.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
			return update.LegacyRecorder(b.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "test"}))
		},
		"events.k8s.io": func(t *testing.T) update.Recorder {
			b := events.NewBroadcaster(&events.EventSinkImpl{Interface: client.EventsV1()})
			t.Cleanup(b.Shutdown)
			require.NoError(t, b.StartRecordingToSinkWithContext(t.Context()))
			return b.NewRecorder(scheme.Scheme, "test")
		},
	} {
		t.Run(api, func(t *testing.T) {
			obj := testkit.Must(client.CoreV1().ConfigMaps(newNamespace(t)).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "web"}}, metav1.CreateOptions{}))
			test(t, testkit.Must(update.NewPolicy[string](update.Options{Recorder: newRecorder(t)})), obj)
		})
	}
}

func TestAnOverlongFatalArrivesAfterAThousandRetries(t *testing.T) {
	onEachRecorder(t, func(t *testing.T, policy *update.Policy[string], obj *corev1.ConfigMap) {
		ctx := testkit.Silent(t.Context())
		for i := range 1000 {
			_, err := policy.Result(ctx, "web", update.Recoverable(fmt.Errorf("request %d failed", i)).For(obj))
			require.Error(t, err)
		}
		testkit.Must(policy.Result(ctx, "web", update.Fatal(errors.New("45% %s"+strings.Repeat("世", 2000))).For(obj)))

		eventually(t, func(t *assert.CollectT) {
			stored := testkit.Must(server.Admin().CoreV1().Events(obj.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "reason=SyncFatalError"})).Items
			require.Len(t, stored, 1)
			assert.Equal(t, "45% %s"+strings.Repeat("世", 339), stored[0].Message)
		})
	})
}

func TestEachRecordedTextIsStored(t *testing.T) {
	onEachRecorder(t, func(t *testing.T, policy *update.Policy[string], obj *corev1.ConfigMap) {
		for _, s := range []update.Status{
			update.Success("made a"),
			update.Join(update.Success("made b"), update.Success("scaled").WithReason("Scaled"), update.Fatal(errors.New("bad image"))),
			update.Fatal(errors.New("bad port")),
		} {
			testkit.Must(policy.Result(testkit.Silent(t.Context()), "web", s.For(obj)))
		}

		eventually(t, func(c *assert.CollectT) {
			var texts []string
			for _, e := range testkit.Must(server.Admin().CoreV1().Events(obj.Namespace).List(t.Context(), metav1.ListOptions{})).Items {
				texts = append(texts, e.Message)
			}
			assert.ElementsMatch(c, []string{"made a", "made b", "scaled", "bad image", "bad port"}, texts)
		})
	})
}

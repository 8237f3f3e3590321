package manual_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/manual/after"
	"github.com/ctrlsync/ctrlsync/internal/test/manual/before"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.AllowVirtualTime()
	m.Run()
}

type runFunc func(context.Context, kubernetes.Interface, record.EventRecorder) error

func TestBothControllersDoTheJobAndOnlyOneIsQuiet(t *testing.T) {
	eventsOf := func(run runFunc) (events []string) {
		synctest.Test(t, func(t *testing.T) {
			valid, invalid := testkit.Settled("valid"), testkit.Settled("invalid")
			valid.Annotations = map[string]string{"port": "80"}
			client, recorder := fake.NewClientset(valid, invalid), record.NewFakeRecorder(1000)
			fakeserver.Serve(t, client)
			go func() { assert.NoError(t, run(testkit.Silent(t.Context()), client, recorder)) }()

			time.Sleep(6 * time.Minute)
			require.NoError(t, client.Tracker().Add(&corev1.Secret{ObjectMeta: valid.ObjectMeta}))
			time.Sleep(20 * time.Minute)

			service, err := client.CoreV1().Services(valid.Namespace).Get(t.Context(), "valid", metav1.GetOptions{})
			require.NoError(t, err)
			assert.Equal(t, "Deployment", metav1.GetControllerOf(service).Kind)
			for range len(recorder.Events) {
				events = append(events, strings.Join(strings.Fields(<-recorder.Events)[:2], " "))
			}
		})
		return events
	}

	stock, ours := eventsOf(before.Run), eventsOf(after.Run)
	assert.Greater(t, len(stock), 30)
	assert.Len(t, ours, 3)
	assert.Equal(t, sets.New(stock...), sets.New(ours...), "the types and reasons of the Events")
}

func TestBothControllersWakeForASecretsDeletionAndNotForItsEdits(t *testing.T) {
	for _, run := range []runFunc{before.Run, after.Run} {
		synctest.Test(t, func(t *testing.T) {
			app := testkit.Settled("web")
			app.Annotations = map[string]string{"port": "80"}
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: app.Namespace, Name: app.Name}}
			client, recorder, log := fake.NewSimpleClientset(app, secret), record.NewFakeRecorder(1000), testkit.NewLog(4)
			fakeserver.Serve(t, client).Lag("*", time.Second)
			go func() { assert.NoError(t, run(log.In(t.Context()), client, recorder)) }()
			time.Sleep(6 * time.Minute)
			// Each sync of the one records an Event, and each of the other logs its key.
			syncs := func() int { return len(recorder.Events) + strings.Count(log.String(), `key="shop/web"`) }
			// Resyncs come at a random phase, so the edit follows one and cannot meet the next.
			beforeResync := syncs()
			require.NoError(t, wait.PollUntilContextTimeout(t.Context(), time.Second, 20*time.Minute, false,
				func(context.Context) (bool, error) { return syncs() > beforeResync, nil }))
			time.Sleep(10 * time.Second)
			atRest := syncs()
			require.Positive(t, atRest)

			secret.Labels = map[string]string{"edited": "true"}
			testkit.Must(client.CoreV1().Secrets(app.Namespace).Update(t.Context(), secret, metav1.UpdateOptions{}))
			time.Sleep(2 * time.Second)
			assert.Equal(t, atRest, syncs())

			require.NoError(t, client.CoreV1().Secrets(app.Namespace).Delete(t.Context(), app.Name, metav1.DeleteOptions{}))
			time.Sleep(2 * time.Second)
			assert.Greater(t, syncs(), atRest)
		})
	}
}

// runDisturbed edits three apps under faults. It returns the port of each
// Service in the end, and how many creations the controller attempted.
func runDisturbed(t *testing.T, run runFunc, seed uint64) (ports map[string]int32, creations int) {
	app := func(name, port string) *appsv1.Deployment {
		d := testkit.Settled(name)
		d.Annotations = map[string]string{"port": port}
		return d
	}
	secret := func(name string) *corev1.Secret {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: app(name, "").Namespace, Name: name}}
	}
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewClientset(app("waiting", "1"), app("mended", "none"), secret("mended"), secret("new"))
		server, tracker, namespace := fakeserver.Serve(t, client), client.Tracker(), secret("").Namespace
		server.Disturb(seed)
		go func() { assert.NoError(t, run(testkit.Silent(t.Context()), client, &record.FakeRecorder{})) }()

		apps := appsv1.SchemeGroupVersion.WithResource("deployments")
		time.Sleep(time.Second)
		require.NoError(t, tracker.Add(app("new", "3")))
		require.NoError(t, tracker.Add(secret("waiting")))
		require.NoError(t, tracker.Update(apps, app("mended", "2"), namespace))
		for replicas := range int32(5) { // a rollout wakes the app again and again
			time.Sleep(500 * time.Millisecond)
			rolling := app("new", "3")
			rolling.Status.ReadyReplicas = replicas
			require.NoError(t, tracker.Update(apps, rolling, namespace))
		}
		time.Sleep(2 * time.Minute)
		require.NoError(t, tracker.Delete(corev1.SchemeGroupVersion.WithResource("services"), namespace, "new"))
		server.Settle()

		ports = map[string]int32{}
		for _, service := range testkit.Must(client.CoreV1().Services(namespace).List(t.Context(), metav1.ListOptions{})).Items {
			ports[metav1.GetControllerOf(&service).Name] = service.Spec.Ports[0].Port
		}
		for _, action := range client.Actions() {
			if action.Matches("create", "services") {
				creations++
			}
		}
	})
	return ports, creations
}

func TestBothControllersEndAlikeUnderFaultsAndOursWritesLess(t *testing.T) {
	var stock, ours int
	for seed := range uint64(20) {
		for total, run := range map[*int]runFunc{&stock: before.Run, &ours: after.Run} {
			ports, creations := runDisturbed(t, run, seed)
			assert.Equal(t, map[string]int32{"waiting": 1, "mended": 2, "new": 3}, ports, "seed %d", seed)
			*total += creations
		}
	}
	t.Logf("creations attempted: %d on client-go alone, %d with ctrlsync", stock, ours)
	assert.Less(t, ours, stock/2)
}

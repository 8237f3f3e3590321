package main

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/update"
)

// startController runs the whole controller until the test ends.
func startController(t *testing.T, client *fake.Clientset, recorder record.EventRecorder) *controller {
	t.Helper()
	c, err := newController(client, update.LegacyRecorder(recorder), time.Minute)
	require.NoError(t, err)
	go func() { assert.NoError(t, c.run(t.Context())) }()
	return c
}

func rendered(t *testing.T, client kubernetes.Interface) string {
	t.Helper()
	child, err := client.CoreV1().Secrets(namespace).Get(t.Context(), "web-rendered", metav1.GetOptions{})
	require.NoError(t, err)
	return string(child.Data["text"])
}

func TestALaggingCacheCausesNoSecondCreation(t *testing.T) {
	fakeserver.Bubble(t, func(t *testing.T) {
		client := fake.NewClientset(login("db"))
		server := fakeserver.Serve(t, client)
		startController(t, client, &record.FakeRecorder{})
		synctest.Wait()

		server.Lag("secrets", 10*time.Second)
		web, err := client.CoreV1().ConfigMaps(namespace).Create(t.Context(), configMap("web", "db", "first"), metav1.CreateOptions{})
		require.NoError(t, err)
		time.Sleep(time.Second) // the child exists, and the cache lacks it
		web.Data["template"] = "second"
		_, err = client.CoreV1().ConfigMaps(namespace).Update(t.Context(), web, metav1.UpdateOptions{})
		require.NoError(t, err)
		client.ClearActions()
		server.Settle()

		assert.False(t, slices.ContainsFunc(client.Actions(), func(a clienttesting.Action) bool { return a.Matches("create", "secrets") }))
		assert.Equal(t, "second", rendered(t, client))
	})
}

func TestTheChildIsCreatedWhenItsSecretAppears(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewClientset(configMap("web", "db", "user={{.user}}"))
		fakeserver.Serve(t, client)
		recorder := record.NewFakeRecorder(100)
		startController(t, client, recorder)
		assert.Equal(t, `Warning SyncIncomplete secret "db" not found`, <-recorder.Events)

		require.NoError(t, client.Tracker().Add(login("db")))
		synctest.Wait() // until the controller has nothing left to do

		assert.Equal(t, "user=app", rendered(t, client))
		assert.Equal(t, "Normal SyncSuccess wrote web-rendered", <-recorder.Events)
	})
}

func TestAnEditedOrDeletedChildIsRepaired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewClientset(login("db"), configMap("web", "db", "user={{.user}}"))
		server := fakeserver.Serve(t, client)
		startController(t, client, &record.FakeRecorder{})
		server.Settle()
		secrets := client.CoreV1().Secrets(namespace)
		repaired := func() *corev1.Secret {
			synctest.Wait()
			child, err := secrets.Get(t.Context(), "web-rendered", metav1.GetOptions{})
			require.NoError(t, err)
			assert.Equal(t, "user=app", string(child.Data["text"]))
			return child
		}

		edited := repaired()
		edited.Data = nil
		_, err := secrets.Update(t.Context(), edited, metav1.UpdateOptions{})
		require.NoError(t, err)
		repaired()

		require.NoError(t, secrets.Delete(t.Context(), "web-rendered", metav1.DeleteOptions{}))
		repaired()
	})
}

func TestWhatCannotBeRenderedIsFailing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewClientset(login("db"), login("taken-rendered"),
			configMap("typo", "db", "{{"), configMap("key", "db", "{{.password}}"), configMap("taken", "db", ""))
		server := fakeserver.Serve(t, client)
		recorder := record.NewFakeRecorder(100)
		c := startController(t, client, recorder)
		server.Settle()

		kinds := map[string]update.Kind{}
		for _, f := range c.policy.Failing() {
			kinds[f.Key.Name] = f.Kind
		}
		assert.Equal(t, map[string]update.Kind{"typo": update.KindFatal, "key": update.KindIncomplete, "taken": update.KindIncomplete}, kinds)
		assert.Len(t, recorder.Events, 3, "one each, however many retries")
	})
}

func TestTheDemonstrationShowsEveryResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		began := time.Now()
		require.NoError(t, demonstrate(t.Context(), &out))
		assert.Less(t, time.Since(began), 10*time.Second)

		first, restart, _ := strings.Cut(out.String(), "The controller restarts")
		for _, row := range []string{
			`web +Success +Normal SyncSuccess +-`, `web +Noop +- +-`, `typo +Fatal +Warning SyncFatalError +-`,
			`cart +Recoverable +Warning SyncRecoverableError +with backoff`, `cart +Recoverable +- +with backoff`, `cart +Success`,
			`mail +Incomplete +Warning SyncIncomplete +in 5s`, `mail +Success`,
		} {
			assert.Regexp(t, row, first)
		}
		assert.Regexp(t, `2\.5\ds +urgent +Success`, restart)
		assert.Regexp(t, `(?s)shop/urgent: idle.*Success after.*woken by the creation of ConfigMap shop/urgent\s+wrote Secret shop/urgent-rendered\n$`, restart)
		assert.Regexp(t, `(?s) 3\.\d\ds .* 4\.\d\ds |(?s) [34]\.\d\ds .* 5\.\d\ds `, restart)
	})
}

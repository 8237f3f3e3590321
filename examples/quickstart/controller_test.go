package main

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"

	"github.com/ctrlsync/ctrlsync/update"
)

func TestMain(m *testing.M) {
	// The last handler throttles by the real clock, and would stall a bubble.
	utilruntime.ErrorHandlers = utilruntime.ErrorHandlers[:1]
	m.Run()
}

// startController runs the whole controller on a fake until the test ends.
func startController(t *testing.T, objects ...runtime.Object) (*fake.Clientset, *record.FakeRecorder, *controller) {
	t.Helper()
	client, recorder := fake.NewClientset(objects...), record.NewFakeRecorder(100)
	c, err := newController(client, update.LegacyRecorder(recorder), time.Minute)
	require.NoError(t, err)
	go func() { assert.NoError(t, c.run(t.Context())) }()
	time.Sleep(2 * time.Minute) // virtual time: the restart's spread is over at once
	return client, recorder, c
}

func TestTheChildIsCreatedWhenItsSecretAppears(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, recorder, _ := startController(t, owned("web", "db", "user={{.user}}"))
		assert.Equal(t, `Warning SyncIncomplete secret "db" not found`, <-recorder.Events)

		require.NoError(t, client.Tracker().Add(login("db")))
		synctest.Wait() // until the controller has nothing left to do

		child, err := client.CoreV1().Secrets(namespace).Get(t.Context(), "web-rendered", metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, "user=app", string(child.Data["text"]))
		assert.Equal(t, "Normal SyncSuccess wrote web-rendered", <-recorder.Events)
	})
}

func TestAnEditedOrDeletedChildIsRepaired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _, _ := startController(t, login("db"), owned("web", "db", "user={{.user}}"))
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
		_, recorder, c := startController(t, login("db"), login("taken-rendered"),
			owned("typo", "db", "{{"), owned("key", "db", "{{.password}}"), owned("taken", "db", ""))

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
		assert.Regexp(t, `(?s) 3\.\d\ds .* 4\.\d\ds |(?s) [34]\.\d\ds .* 5\.\d\ds `, restart)
	})
}

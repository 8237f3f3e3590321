package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/ctrlsync/ctrlsync/fakeserver"
)

func TestTheLastEditWinsWhateverTheFaults(t *testing.T) {
	fakeserver.Explore(t, fakeserver.Scenario{
		Run: runWith,
		Script: func(t *testing.T, s *fakeserver.Server) {
			ctx, admin := t.Context(), kubernetes.NewForConfigOrDie(s.AdminConfig()).CoreV1()
			_, err := admin.Secrets(namespace).Create(ctx, login("db"), metav1.CreateOptions{})
			require.NoError(t, err)
			for _, name := range []string{"web", "brief"} {
				_, err = admin.ConfigMaps(namespace).Create(ctx, configMap(name, "db", "first"), metav1.CreateOptions{})
				require.NoError(t, err)
			}
			for _, template := range []string{"second", "first", "user={{.user}}"} {
				time.Sleep(time.Second)
				_, err = admin.ConfigMaps(namespace).Update(ctx, configMap("web", "db", template), metav1.UpdateOptions{})
				require.NoError(t, err)
			}
			require.NoError(t, admin.ConfigMaps(namespace).Delete(ctx, "brief", metav1.DeleteOptions{}))
		},
		Check: func(t *testing.T, s *fakeserver.Server) {
			assert.Equal(t, "user=app", rendered(t, kubernetes.NewForConfigOrDie(s.AdminConfig())))
		},
	})
}

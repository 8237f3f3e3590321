package fakeserver_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"k8s.io/utils/ptr"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

func TestThePagesOfAListShowOneMoment(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		api := c.CoreV1().ConfigMaps(ns)
		for _, name := range []string{"a", "b", "d"} {
			c.add(t, settings(name))
		}
		first := testkit.Must(api.List(t.Context(), metav1.ListOptions{Limit: 2}))
		assert.Equal(t, ptr.To[int64](1), first.RemainingItemCount)
		c.add(t, settings("c"))
		require.NoError(t, api.Delete(t.Context(), "d", del))

		next := metav1.ListOptions{Limit: 2, Continue: first.Continue}
		second := testkit.Must(api.List(t.Context(), next))
		assert.Equal(t, metav1.ListMeta{ResourceVersion: first.ResourceVersion}, second.ListMeta)
		require.Len(t, second.Items, 1)
		assert.Equal(t, "d", second.Items[0].Name)

		c.Expire("configmaps")
		_, err := api.List(t.Context(), next)
		assert.True(t, apierrors.IsResourceExpired(err), err)
		_, err = api.List(t.Context(), metav1.ListOptions{ResourceVersion: "1000"})
		assert.True(t, apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge), err)
	})
}

func TestAStreamedListDoesNotLagAndMarksItsEnd(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		c.Lag("configmaps", time.Minute)
		c.add(t, settings("a"))
		w := watchOf(t, c.CoreV1().ConfigMaps(ns), metav1.ListOptions{
			SendInitialEvents: ptr.To(true), AllowWatchBookmarks: true, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
		})
		began := time.Now()
		c.add(t, settings("b"))

		added, end := <-w.ResultChan(), <-w.ResultChan()
		assert.Less(t, time.Since(began), time.Second)
		assert.Equal(t, watch.Bookmark, end.Type)
		assert.Equal(t, metav1.ObjectMeta{
			ResourceVersion: added.Object.(*corev1.ConfigMap).ResourceVersion, Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
		}, end.Object.(*corev1.ConfigMap).ObjectMeta)
		assert.Empty(t, arrived(w))
	})
}

func TestAWatchGetsBookmarksAndTimesOut(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		w := watchOf(t, c.CoreV1().Secrets(ns), metav1.ListOptions{AllowWatchBookmarks: true, TimeoutSeconds: ptr.To[int64](150)})
		c.add(t, settings("a"))
		time.Sleep(149 * time.Second)
		assert.Equal(t, []string{"BOOKMARK "}, arrived(w))
		time.Sleep(time.Second)
		assert.Equal(t, []string{"closed"}, arrived(w))
	})
}

func TestAMetadataClientGetsOnlyMetadata(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		api := metadata.NewForConfigOrDie(c.Config()).Resource(gadgetsResource).Namespace(ns)
		w := watchOf(t, api, list)
		uid := testkit.Must(c.gadgets.Create(t.Context(), gadget("a", "{}"), create)).GetUID()

		assert.Equal(t, uid, testkit.Must(api.Get(t.Context(), "a", get)).UID)
		assert.Equal(t, uid, testkit.Must(api.List(t.Context(), list)).Items[0].UID)
		assert.Equal(t, uid, (<-w.ResultChan()).Object.(*metav1.PartialObjectMetadata).UID)
		assert.NoError(t, api.Delete(t.Context(), "a", del))
	})
}

func TestAFieldSelectorMustNameASelectableField(t *testing.T) {
	onNew(t, fakeserver.Options{}, func(t *testing.T, c testCluster) {
		testkit.Must(c.gadgets.Create(t.Context(), gadget("a", "{color: red}"), create))
		testkit.Must(c.gadgets.Create(t.Context(), gadget("b", "{}"), create))
		assert.Len(t, testkit.Must(c.gadgets.List(t.Context(), metav1.ListOptions{FieldSelector: "spec.color=red"})).Items, 1)
		_, err := c.gadgets.List(t.Context(), metav1.ListOptions{FieldSelector: "spec.host=a"})
		assert.ErrorContains(t, err, "field label not supported: spec.host")
	})
}

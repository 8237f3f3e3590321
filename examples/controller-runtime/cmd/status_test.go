package main

import (
	"context"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/ctrlsync/ctrlsync/fakeserver"
)

func TestACRDWithNoStatusSubresourceGetsAWarning(t *testing.T) {
	onServer(t, fakeserver.Options{ReadyAfter: time.Second}, func(t *testing.T) {
		crd := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}}
		crd.SetName("apps.example.com")
		check(admin.Patch(t.Context(), crd, client.RawPatch(types.JSONPatchType, []byte(`[{"op":"remove","path":"/spec/versions/0/subresources"}]`))))
		startManager(t, settings{})
		app := newApp("web")
		check(admin.Create(t.Context(), app))

		time.Sleep(11 * time.Minute)
		awaitEvents(t, app.Namespace, "Normal SyncSuccess", "Warning SyncRecoverableError")
	})
}

func TestAReconcileThatTimesOutSaysSoInTheStatus(t *testing.T) {
	onServer(t, fakeserver.Options{ReadyAfter: time.Second}, func(t *testing.T) {
		var s settings
		s.manager.Controller.ReconciliationTimeout = 5 * time.Second
		s.manager.NewClient = func(config *rest.Config, opts client.Options) (client.Client, error) {
			return interceptor.NewClient(must(client.NewWithWatch(config, opts)), interceptor.Funcs{
				Update: func(ctx context.Context, _ client.WithWatch, _ client.Object, _ ...client.UpdateOption) error {
					<-ctx.Done() // The child's update gets no answer.
					return ctx.Err()
				},
			}), nil
		}
		startManager(t, s)
		app := newApp("web")
		check(admin.Create(t.Context(), app))
		awaitReason(t, app, "Synced")

		app.Spec.Replicas = new(int32(7))
		check(admin.Update(t.Context(), app))
		awaitReason(t, app, "SyncRecoverableError")
	})
}

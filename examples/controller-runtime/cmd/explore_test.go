package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlsync/ctrlsync/fakeserver"
)

// scenario creates two Apps, gives one a new image, and deletes the other.
func scenario(s settings) fakeserver.Scenario {
	return fakeserver.Scenario{
		Server: fakeserver.Options{CRDs: crds, ReadyAfter: 5 * time.Second},
		Run:    func(ctx context.Context, config *rest.Config) error { return run(ctx, config, forTests(s)) },
		Script: func(t *testing.T, s *fakeserver.Server) {
			admin, web, brief := must(client.New(s.AdminConfig(), client.Options{})), newApp("web"), newApp("brief")
			require.NoError(t, admin.Create(t.Context(), web))
			require.NoError(t, admin.Create(t.Context(), brief))
			time.Sleep(time.Minute)

			edit := client.MergeFrom(web.DeepCopy())
			web.Spec.Template.Spec.Containers[0].Image = "web:2"
			require.NoError(t, admin.Patch(t.Context(), web, edit))
			require.NoError(t, admin.Delete(t.Context(), brief))
		},
		Check: func(t *testing.T, s *fakeserver.Server) {
			admin, web, children := must(client.New(s.AdminConfig(), client.Options{})), newApp("web"), &appsv1.DeploymentList{}
			require.NoError(t, admin.Get(t.Context(), client.ObjectKeyFromObject(web), web))
			assert.True(t, meta.IsStatusConditionTrue(web.Status.Conditions, "Ready"))
			require.NoError(t, admin.List(t.Context(), children))
			require.Len(t, children.Items, 1)
			assert.Equal(t, "web:2", children.Items[0].Spec.Template.Spec.Containers[0].Image)
		},
	}
}

func TestNoCrashOrLagChangesTheOutcome(t *testing.T) {
	fakeserver.Explore(t, scenario(settings{window: 5 * time.Minute}))
}

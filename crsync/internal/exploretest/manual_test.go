package exploretest_test

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/subprocess"
)

// ShopReconciler is the operator of docs/testing.md, with the bug that the page shows.
type ShopReconciler struct{ client.Client }

func (r *ShopReconciler) SetupWithManager(mgr ctrl.Manager) error {
	steps := &reconciler{Client: r.Client, bug: rollsOnlyAfterItsOwnWrite}
	return ctrl.NewControllerManagedBy(mgr).For(&Shop{}).Complete(reconcile.AsReconciler(r.Client, deployer{steps}))
}

type deployer struct{ steps *reconciler }

func (d deployer) Reconcile(ctx context.Context, shop *Shop) (ctrl.Result, error) {
	return ctrl.Result{}, d.steps.deploy(ctx, shop)
}

func exploreShops(t *testing.T) {
	fakeserver.Explore(t, fakeserver.Scenario{
		Server: fakeserver.Options{CRDs: []string{"testdata/shops.yaml"}},
		Run: func(ctx context.Context, config *rest.Config) error {
			options := ctrl.Options{Scheme: scheme}
			options.Metrics.BindAddress = "0"
			options.Controller.SkipNameValidation = ptr.To(true)
			mgr, err := ctrl.NewManager(config, options)
			if err != nil {
				return err
			}
			if err := (&ShopReconciler{Client: mgr.GetClient()}).SetupWithManager(mgr); err != nil {
				return err
			}
			return mgr.Start(ctx)
		},
		Script: func(t *testing.T, s *fakeserver.Server) {
			admin, err := client.New(s.AdminConfig(), client.Options{Scheme: scheme})
			require.NoError(t, err)
			shop := &Shop{ObjectMeta: metav1.ObjectMeta{Namespace: "mall", Name: "web"}, Spec: ShopSpec{Greeting: "hello"}}
			require.NoError(t, admin.Create(t.Context(), shop))
			time.Sleep(time.Minute)
			edit := client.MergeFrom(shop.DeepCopy())
			shop.Spec.Greeting = "welcome"
			require.NoError(t, admin.Patch(t.Context(), shop, edit))
		},
	})
}

// The manual shows this test's report, and so its name.
func TestShops(t *testing.T) {
	report := subprocess.Failure(t, exploreShops)

	page, err := os.ReadFile("../../../docs/testing.md")
	if os.IsNotExist(err) {
		t.Skip("the manual is in another module, which a download leaves out")
	}
	require.NoError(t, err)
	quoted := regexp.MustCompile("(?s)```text\r?\n(.*?)```").FindSubmatch(page)
	require.NotNil(t, quoted)
	withoutFigures := func(text string) string {
		return strings.Join(strings.Fields(regexp.MustCompile(`\d+`).ReplaceAllString(text, "")), " ")
	}
	assert.Contains(t, withoutFigures(report), withoutFigures(string(quoted[1])))
}

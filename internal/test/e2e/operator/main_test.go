package operator_test

import (
	"context"
	"errors"
	"log"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/crsync"
	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

var (
	server *cluster.Cluster
	admin  client.Client
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(klog.Logger{})
	var err error
	if server, err = cluster.Start(); err != nil {
		log.Fatal(err)
	}
	admin = testkit.Must(client.New(server.Config, client.Options{}))
	m.Run()
	if err := server.Stop(); err != nil {
		log.Fatal(err)
	}
}

// sideBySide runs one test on stock controller-runtime, and again with crsync.
func sideBySide(t *testing.T, test func(t *testing.T, adapted bool)) {
	t.Run("stock", func(t *testing.T) { test(t, false) })
	t.Run("crsync", func(t *testing.T) { test(t, true) })
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, time.Minute, 50*time.Millisecond)
}

// operator is a manager with one controller.
type operator struct {
	ctrl.Manager
	caches *crsync.Caches // caches is nil in stock.
}

func newOperator(config *rest.Config, options ctrl.Options, adapted bool) *operator {
	options.Metrics.BindAddress = "0"
	options.Controller.SkipNameValidation = new(true)
	o := &operator{}
	if adapted {
		o.caches = testkit.Must(crsync.Install(&options, crsync.CacheOptions{}))
	}
	o.Manager = testkit.Must(ctrl.NewManager(config, options))
	return o
}

func (o *operator) control(t *testing.T, primary client.Object, watches func(*builder.Builder) *builder.Builder, run reconcile.Func) {
	var reconciler reconcile.Reconciler = run
	options := controller.Options{MaxConcurrentReconciles: 4}
	if o.caches != nil {
		c := testkit.Must(crsync.New(o, primary, crsync.Options{}))
		options, reconciler = c.Options(options), c.Wrap(run)
	}
	require.NoError(t, watches(ctrl.NewControllerManagedBy(o).For(primary)).WithOptions(options).Complete(reconciler))
}

func (o *operator) run(ctx context.Context) error {
	err := o.Start(ctx)
	if o.caches != nil && err != nil {
		err = errors.Join(err, o.caches.Check())
	}
	return err
}

// start returns once the kinds have synced, and stops the manager with the test.
func (o *operator) start(t *testing.T, kinds ...client.Object) {
	for _, kind := range kinds {
		testkit.Must(o.GetCache().GetInformer(t.Context(), kind))
	}
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, o.run(t.Context())) })
	t.Cleanup(running.Wait)
	require.True(t, o.GetCache().WaitForCacheSync(t.Context()))
}

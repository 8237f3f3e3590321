package main

import (
	"context"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/yaml"

	examplev1 "github.com/ctrlsync/ctrlsync/examples/controller-runtime/api/v1"
	"github.com/ctrlsync/ctrlsync/fakeserver"
)

var crds = []string{"../config/crd/bases"}

// These belong to the test that is running under onServer.
var (
	server *fakeserver.Server
	admin  client.Client
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(klog.Logger{})
	klog.SetLogger(klog.Logger{})
	check(examplev1.AddToScheme(scheme.Scheme))
	m.Run()
}

// onServer runs test in virtual time, on a server of its own that has the CRD.
func onServer(t *testing.T, opts fakeserver.Options, test func(*testing.T)) {
	fakeserver.Bubble(t, func(t *testing.T) {
		opts.CRDs = crds
		server = fakeserver.New(t, opts)
		admin = must(client.New(server.AdminConfig(), client.Options{}))
		test(t)
	})
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func eventually(t *testing.T, condition func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, condition, time.Minute, 200*time.Millisecond)
}

// forTests returns s with what a manager needs to run many times in one process, with no sockets.
func forTests(s settings) settings {
	s.manager.Metrics.BindAddress = "0"
	s.manager.Controller.SkipNameValidation = new(true)
	s.manager.LeaderElectionNamespace = metav1.NamespaceDefault
	return s
}

// startManager runs a replica, under leader election and with only the generated
// role, until stop or the test's end.
func startManager(t *testing.T, s settings) (mgr ctrl.Manager, stop func()) {
	s.manager.LeaderElection = true
	role := &rbacv1.ClusterRole{}
	check(yaml.Unmarshal(must(os.ReadFile("../config/rbac/role.yaml")), role))
	mgr, _, err := newManager(restrict(server.Config(), role.Rules), forTests(s))
	require.NoError(t, err)

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, mgr.Start(ctx)) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return mgr, stop
}

func newApp(name string) *examplev1.App {
	app := &examplev1.App{}
	check(yaml.UnmarshalStrict(must(os.ReadFile("../config/samples/app.yaml")), app))
	app.Namespace, app.Name = "shop", name
	return app
}

// setRollout stands in for Kubernetes' controller, which the server lacks.
func setRollout(t *testing.T, app *examplev1.App, change func(*appsv1.DeploymentStatus)) {
	t.Helper()
	child := &appsv1.Deployment{}
	check(admin.Get(t.Context(), client.ObjectKeyFromObject(app), child))
	n := *child.Spec.Replicas
	child.Status = appsv1.DeploymentStatus{ObservedGeneration: child.Generation, Replicas: n, UpdatedReplicas: n, ReadyReplicas: n, AvailableReplicas: n}
	change(&child.Status)
	check(admin.Status().Update(t.Context(), child))
}

// finishRollout waits for a rollout, ends it, and waits until the App is ready.
func finishRollout(t *testing.T, app *examplev1.App) {
	t.Helper()
	awaitReason(t, app, "RollingOut")
	setRollout(t, app, func(*appsv1.DeploymentStatus) {})
	awaitReason(t, app, "Synced")
}

// awaitReason waits until the Ready condition has this reason for the App's generation.
func awaitReason(t *testing.T, app *examplev1.App, reason string) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		check(admin.Get(t.Context(), client.ObjectKeyFromObject(app), app))
		ready := meta.FindStatusCondition(app.Status.Conditions, "Ready")
		require.NotNil(c, ready)
		assert.Equal(c, reason, ready.Reason)
		assert.Equal(c, reason == "Synced", ready.Status == metav1.ConditionTrue)
		assert.Equal(c, app.Generation, ready.ObservedGeneration)
		assert.Equal(c, app.Generation, app.Status.ObservedGeneration)
	})
}

// counter returns a function that tells how far a metric has risen since now.
// An empty label value matches all of the metric's series.
func counter(name, labelValue string) func() float64 {
	read := func() (sum float64) {
		for _, family := range must(metrics.Registry.Gather()) {
			for _, series := range family.GetMetric() {
				matches := labelValue == ""
				for _, label := range series.GetLabel() {
					matches = matches || label.GetValue() == labelValue
				}
				if matches && family.GetName() == name {
					sum += series.GetCounter().GetValue()
				}
			}
		}
		return sum
	}
	before := read()
	return func() float64 { return read() - before }
}

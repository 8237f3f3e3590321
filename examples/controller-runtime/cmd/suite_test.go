package main

import (
	"context"
	"io"
	"log"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/yaml"

	examplev1 "github.com/ctrlsync/ctrlsync/examples/controller-runtime/api/v1"
)

var (
	admin         client.Client
	managerConfig *rest.Config // has only the generated role
	nobodyConfig  *rest.Config // has no role
	kubectl       func(args ...string) (stdout, stderr io.Reader, err error)
)

func TestMain(m *testing.M) {
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		log.Fatal("KUBEBUILDER_ASSETS is not set; run these tests with: make test")
	}
	ctrl.SetLogger(klog.Logger{})
	env := &envtest.Environment{
		CRDDirectoryPaths: []string{"../config/crd/bases"}, ErrorIfCRDPathMissing: true,
		UseExistingCluster: new(false), ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: 2 * time.Minute,
	}
	env.ControlPlane.GetAPIServer().Configure().
		Set("bind-address", "127.0.0.1").Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")
	defer func() { check(env.Stop()) }()
	config := must(env.Start())

	check(examplev1.AddToScheme(scheme.Scheme))
	admin = must(client.New(config, client.Options{}))
	role := &rbacv1.ClusterRole{}
	check(yaml.Unmarshal(must(os.ReadFile("../config/rbac/role.yaml")), role))
	check(admin.Create(context.Background(), role))
	check(admin.Create(context.Background(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "manager"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "manager"}},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
	}))
	managerConfig = must(env.AddUser(envtest.User{Name: "manager"}, &rest.Config{QPS: -1})).Config()
	nobodyConfig = must(env.AddUser(envtest.User{Name: "nobody"}, &rest.Config{QPS: -1})).Config()
	kubectl = must(must(env.AddUser(envtest.User{Name: "admin", Groups: []string{"system:masters"}}, nil)).Kubectl()).Run
	m.Run()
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
	require.EventuallyWithT(t, condition, time.Minute, 20*time.Millisecond)
}

// startManager runs a replica, under leader election, until stop or the test's end.
func startManager(t *testing.T, s settings) (mgr ctrl.Manager, stop func()) {
	return startManagerWith(t, managerConfig, s)
}

func startManagerWith(t *testing.T, config *rest.Config, s settings) (mgr ctrl.Manager, stop func()) {
	s.manager.LeaderElection, s.manager.LeaderElectionNamespace = true, metav1.NamespaceDefault
	s.manager.Metrics.BindAddress = "0"
	s.manager.Controller.SkipNameValidation = new(true)
	mgr, _, err := newManager(config, s)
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

// newNamespace returns a namespace whose Apps go when the test ends.
func newNamespace(t *testing.T) string {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	check(admin.Create(t.Context(), namespace))
	t.Cleanup(func() {
		check(admin.DeleteAllOf(context.Background(), &examplev1.App{}, client.InNamespace(namespace.Name)))
		check(admin.DeleteAllOf(context.Background(), &appsv1.Deployment{}, client.InNamespace(namespace.Name)))
	})
	return namespace.Name
}

func newApp(namespace, name string) *examplev1.App {
	app := &examplev1.App{}
	check(yaml.UnmarshalStrict(must(os.ReadFile("../config/samples/app.yaml")), app))
	app.Namespace, app.Name = namespace, name
	return app
}

// setRollout stands in for Kubernetes' controller, which the test cluster lacks.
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

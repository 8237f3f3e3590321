package crsync_test

import (
	"context"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/crsync"
	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// cacheTest is a manager with real discovery, on a server that has no CRD at first.
// Set options, call install or makeManager, add controllers, and call start.
type cacheTest struct {
	*testing.T
	gateway
	server  *fakeserver.Server
	admin   client.Client
	log     testkit.Log
	options manager.Options

	intercept func(*http.Request) error // intercept may delay a request, or fail it.

	manager manager.Manager
	client  client.Client
	caches  *crsync.Caches

	sentMu sync.Mutex
	sent   []string // sent has the method and URL of each request, less its random timeout.
}

func withCaches(t *testing.T, test func(*cacheTest)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cacheTest{T: t, server: fakeserver.New(t, fakeserver.Options{NoGarbageCollection: true}), log: testkit.NewLog(0)}
		c.admin = must(client.New(c.server.AdminConfig(), client.Options{Scheme: testScheme}))
		c.options.Scheme, c.options.Logger, c.options.Metrics.BindAddress = testScheme, c.log.Logger, "0"
		c.options.Controller.SkipNameValidation = ptr.To(true)
		test(c)
	})
}

func (c *cacheTest) install(opts crsync.CacheOptions) {
	c.caches = must(crsync.Install(&c.options, opts))
	c.makeManager()
}

func (c *cacheTest) makeManager() {
	config := c.server.Config()
	config.Wrap(c.before)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			url, query := *r.URL, r.URL.Query()
			query.Del("timeoutSeconds")
			query.Del("timeout")
			url.RawQuery = query.Encode()
			c.sentMu.Lock()
			c.sent = append(c.sent, r.Method+" "+url.RequestURI())
			c.sentMu.Unlock()
			if c.intercept != nil {
				if err := c.intercept(r); err != nil {
					return nil, err
				}
			}
			return next.RoundTrip(r)
		})
	})
	c.manager = must(manager.New(config, c.options))
	c.client = c.manager.GetClient()
}

// takeSent returns the requests since the last call that contain part.
func (c *cacheTest) takeSent(part string) []string {
	c.sentMu.Lock()
	defer c.sentMu.Unlock()
	sent := slices.DeleteFunc(c.sent, func(request string) bool { return !strings.Contains(request, part) })
	c.sent = nil
	return sent
}

// control adds a controller for primary. With opts it is adapted by crsync.
func (c *cacheTest) control(primary client.Object, opts *crsync.Options, watches func(*builder.Builder) *builder.Builder, run func(context.Context, client.ObjectKey) error) {
	var reconciler reconcile.Reconciler = reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, run(ctx, request.NamespacedName)
	})
	var options controller.Options
	if opts != nil {
		adapter := must(crsync.New(c.manager, primary, *opts))
		options, reconciler = adapter.Options(options), adapter.Wrap(reconciler)
	}
	b := builder.ControllerManagedBy(c.manager).WithOptions(options)
	if watches == nil {
		b = b.For(primary)
	} else {
		b = watches(b)
	}
	require.NoError(c, b.Complete(reconciler))
}

func (c *cacheTest) start() {
	ctx, cancel := context.WithCancel(testkit.Silent(context.Background()))
	ended := make(chan error, 1)
	go func() { ended <- c.manager.Start(ctx) }()
	c.Cleanup(func() {
		cancel()
		assert.NoError(c, <-ended)
		time.Sleep(time.Minute) // Some of controller-runtime's goroutines end only at their next tick.
	})
	pass(time.Second)
}

func (c *cacheTest) create(objects ...client.Object) {
	for _, obj := range objects {
		require.NoError(c, c.admin.Create(c.Context(), obj))
	}
}

// appCRD returns the CRD of appv1.App.
func appCRD() *unstructured.Unstructured {
	crd := &unstructured.Unstructured{}
	must(0, yaml.Unmarshal(must(os.ReadFile("testdata/apps.yaml")), &crd.Object))
	return crd
}

func secretWith(namespace, name, password string, labels map[string]string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels},
		Data:       map[string][]byte{"password": []byte(password)},
	}
}

// journal is a list that reconcilers add to.
type journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

func (j *journal[T]) add(entry T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

func (j *journal[T]) take() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	entries := j.entries
	j.entries = nil
	return entries
}

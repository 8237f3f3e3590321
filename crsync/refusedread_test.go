package crsync_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlsync/ctrlsync/crsync"
	"github.com/ctrlsync/ctrlsync/crsync/internal/test/appv1"
)

// reading starts a controller with one object, whose reconcile is read. It returns read's results.
func (c *cacheTest) reading(opts *crsync.Options, read func(context.Context) error) *journal[error] {
	results := &journal[error]{}
	c.create(configMapNamed("web"), secretWith("shop", "db", "", nil))
	c.control(&corev1.ConfigMap{}, opts, nil, func(ctx context.Context, _ client.ObjectKey) error {
		err := read(ctx)
		results.add(err)
		return err
	})
	c.start()
	return results
}

func (c *cacheTest) getSecret(ctx context.Context) error {
	return c.client.Get(ctx, dbKey, &corev1.Secret{})
}

// This relies on the manager's cache ending its wait for a sync with the read's
// context, which upstream does not document.
func TestARefusedReadHangsAReconcileOnlyOnStock(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		c.forbid("secrets")
		c.makeManager()
		results := c.reading(nil, c.getSecret)
		pass(time.Hour)
		assert.Empty(t, results.take())
	})
	for name, tt := range map[string]struct {
		caches  crsync.CacheOptions
		adapter *crsync.Options
		read    func(*cacheTest, context.Context) error
	}{
		"a Get":                  {adapter: &crsync.Options{}, read: (*cacheTest).getSecret},
		"a reconciler as it was": {read: (*cacheTest).getSecret},
		"an on-demand kind":      {caches: secretsOnDemand, read: (*cacheTest).getSecret},
		"a List":                 {read: func(c *cacheTest, ctx context.Context) error { return c.client.List(ctx, &corev1.SecretList{}) }},
		"an on-demand List":      {caches: secretsOnDemand, read: func(c *cacheTest, ctx context.Context) error { return c.client.List(ctx, &corev1.SecretList{}) }},
		"an Unstructured, cached": {read: func(c *cacheTest, ctx context.Context) error {
			return c.manager.GetCache().Get(ctx, dbKey, unstructuredSecret())
		}},
	} {
		t.Run(name, func(t *testing.T) {
			withCaches(t, func(c *cacheTest) {
				allow := c.forbid("secrets")
				c.install(tt.caches)
				results := c.reading(tt.adapter, func(ctx context.Context) error { return tt.read(c, ctx) })
				refused := results.take()
				require.NotEmpty(t, refused, "within a second")
				assert.True(t, apierrors.IsForbidden(refused[0]), refused[0])
				require.ErrorContains(t, refused[0], "read Secret v1")

				allow()
				pass(time.Minute)
				later := results.take()
				require.NoError(t, later[len(later)-1])
			})
		})
	}
}

func TestARefusedReadIsNeverNotFound(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		c.refuse("secrets", apierrors.NewNotFound(corev1.Resource("secrets"), ""), "list", "watch")
		c.install(crsync.CacheOptions{})
		err := c.reading(nil, c.getSecret).take()[0]
		require.ErrorContains(t, err, "cannot list it")
		assert.False(t, apierrors.IsNotFound(err))
	})
}

func TestAReadWaitsOutAFailureThatPassesByItself(t *testing.T) {
	for _, failure := range []*apierrors.StatusError{apierrors.NewTooManyRequests("busy", 0), apierrors.NewServiceUnavailable("down")} {
		withCaches(t, func(c *cacheTest) {
			time.AfterFunc(time.Minute, c.refuse("secrets", failure, "list", "watch"))
			c.install(crsync.CacheOptions{})
			results := c.reading(nil, c.getSecret)
			pass(3 * time.Minute)
			assert.Equal(t, []error{nil}, results.take())
		})
	}
}

func TestOutsideAReconcileARefusedReadWaits(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		allow := c.forbid("secrets")
		c.install(crsync.CacheOptions{})
		var results journal[error]
		c.reading(&crsync.Options{}, func(ctx context.Context) error {
			time.AfterFunc(time.Second, func() { results.add(c.getSecret(context.WithoutCancel(ctx))) })
			go func() { results.add(c.getSecret(context.WithoutCancel(ctx))) }() // It begins inside the reconcile.
			time.Sleep(time.Millisecond)
			return nil
		})
		go func() { results.add(c.getSecret(c.Context())) }()
		pass(time.Minute)
		assert.Empty(t, results.take())
		allow()
		pass(time.Minute)
		assert.Equal(t, []error{nil, nil, nil}, results.take())
	})
}

func TestOneNamespacesRefusalFailsOnlyTheReadsThatNeedIt(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		c.options.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Secret{}: {Namespaces: map[string]cache.Config{"shop": {}, "blog": {}}}}
		c.intercept = func(r *http.Request) error {
			if strings.HasSuffix(r.URL.Path, "/blog/secrets") {
				return apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no role in blog"))
			}
			if strings.HasSuffix(r.URL.Path, "/shop/secrets") {
				time.Sleep(2 * time.Second)
			}
			return nil
		}
		c.install(crsync.CacheOptions{})
		results := c.reading(nil, func(ctx context.Context) error {
			assert.True(c, apierrors.IsForbidden(c.client.Get(ctx, client.ObjectKey{Namespace: "blog", Name: "db"}, &corev1.Secret{})))
			err := c.getSecret(ctx)
			assert.True(c, apierrors.IsForbidden(c.client.List(ctx, &corev1.SecretList{})))
			return err
		})
		pass(10 * time.Second)
		assert.Equal(t, []error{nil}, results.take())
	})
}

func TestARefusedReadReturnsAlsoOutsideTheNamespaceThatASelectorNames(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		c.options.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Secret{}: {Field: fields.OneTermEqualSelector("metadata.namespace", "blog")}}
		c.forbid("secrets")
		c.install(crsync.CacheOptions{})
		results := c.reading(nil, c.getSecret).take()
		require.NotEmpty(t, results)
		assert.True(t, apierrors.IsForbidden(results[0]))
	})
}

func TestWithNeitherOptionAnOperatorSendsTheRequestsOfStock(t *testing.T) {
	requestsOf := func(adapter *crsync.Options) (sent []string) {
		withCaches(t, func(c *cacheTest) {
			if adapter != nil {
				c.install(crsync.CacheOptions{})
			} else {
				c.makeManager()
			}
			c.create(configMapNamed("web"), secretWith("shop", "db", "", nil))
			c.control(&corev1.ConfigMap{}, adapter, func(b *builder.Builder) *builder.Builder {
				return b.For(&corev1.ConfigMap{}).Owns(&appsv1.Deployment{}, builder.OnlyMetadata)
			}, func(ctx context.Context, _ client.ObjectKey) error {
				secret := &corev1.Secret{}
				assert.True(c, meta.IsNoMatchError(c.client.Get(ctx, dbKey, &appv1.App{})))
				return errors.Join(
					c.client.Get(ctx, dbKey, secret), c.client.List(ctx, &corev1.SecretList{}), c.client.Get(ctx, dbKey, unstructuredSecret()),
					c.client.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: secret.Name}}),
				)
			})
			c.start()
			pass(4 * time.Minute)
			sent = c.takeSent("")
		})
		return sent
	}
	stock := requestsOf(nil)
	require.Contains(t, stock, "POST /api/v1/namespaces/shop/serviceaccounts")
	assert.ElementsMatch(t, stock, requestsOf(&crsync.Options{}))
}

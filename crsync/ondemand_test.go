package crsync_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"reflect"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlsync/ctrlsync/crsync"
	"github.com/ctrlsync/ctrlsync/crsync/internal/test/appv1"
)

var (
	secretsOnDemand = crsync.CacheOptions{OnDemand: []client.Object{&corev1.Secret{}}}
	managedLabels   = labels.Set{"managed": "true"}
	dbKey           = client.ObjectKey{Namespace: "shop", Name: "db"}
)

func secretMetadata() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
}

func unstructuredSecret() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret"}}
}

func TestOnDemandReadsGiveWhatStocksDo(t *testing.T) {
	answersOf := func(onDemand bool) (answers []string) {
		withCaches(t, func(c *cacheTest) {
			stamp := func(with string) toolscache.TransformFunc {
				return func(obj any) (any, error) {
					if secret, ok := obj.(*corev1.Secret); ok {
						secret.Data["stamp"] = []byte(with)
					} else {
						assert.IsType(t, &unstructured.Unstructured{}, obj, "a transform gets no metadata")
						obj.(client.Object).SetGenerateName(with)
					}
					return obj, nil
				}
			}
			c.options.Client.Cache = &client.CacheOptions{Unstructured: true}
			c.options.Cache.DefaultTransform = stamp("default")
			c.options.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Secret{}: {Namespaces: map[string]cache.Config{
				"shop": {}, "blog": {LabelSelector: managedLabels.AsSelector(), Transform: stamp("blog")},
			}}}
			c.create(
				secretWith("shop", "db", "1", managedLabels), secretWith("shop", "tls", "2", nil),
				secretWith("blog", "db", "3", managedLabels), secretWith("blog", "tls", "4", nil), secretWith("other", "db", "5", managedLabels),
			)
			if onDemand {
				c.install(secretsOnDemand)
			} else {
				c.makeManager()
			}
			c.start()

			for _, namespace := range []string{"shop", "blog", "other"} {
				for _, name := range []string{"db", "tls", "missing"} {
					key, typed, untyped := client.ObjectKey{Namespace: namespace, Name: name}, &corev1.Secret{}, unstructuredSecret()
					typedErr, untypedErr := c.client.Get(c.Context(), key, typed), c.client.Get(c.Context(), key, untyped)
					answers = append(answers, fmt.Sprint(key, typed.Kind, typed.Data, typedErr), fmt.Sprint(key, untyped.Object["data"], untyped.GetGenerateName(), untypedErr))
					clear(typed.Data) // It is the caller's own.
				}
			}
			for i, opts := range [][]client.ListOption{nil, {client.InNamespace("blog")}, {client.MatchingLabels(managedLabels)}, {client.InNamespace("other")}} {
				list := &corev1.SecretList{}
				answers = append(answers, fmt.Sprint("list ", i, c.client.List(c.Context(), list, opts...)))
				for _, item := range list.Items {
					answers = append(answers, fmt.Sprint("list ", i, client.ObjectKeyFromObject(&item), item.Kind, item.Data))
				}
			}
		})
		return answers
	}
	stock := answersOf(false)
	require.Len(t, stock, 28)
	assert.ElementsMatch(t, stock, answersOf(true))
}

func TestOnDemandFetchesOnlyWhatIsReadAndHasChanged(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		db := secretWith("shop", "db", "one", managedLabels)
		c.create(db, secretWith("shop", "tls", "unread", nil))
		c.install(secretsOnDemand)
		require.NoError(t, c.manager.GetFieldIndexer().IndexField(c.Context(), secretMetadata(), "name", func(obj client.Object) []string { return []string{obj.GetName()} }))
		c.start()
		c.takeSent("")
		read := func() string {
			secret, list := &corev1.Secret{}, &corev1.SecretList{}
			require.NoError(t, c.client.Get(c.Context(), dbKey, secret))
			require.NoError(t, c.client.List(c.Context(), list, client.MatchingFields{"name": "db"}))
			require.Equal(t, []corev1.Secret{*secret}, list.Items)
			require.True(t, apierrors.IsNotFound(c.client.Get(c.Context(), client.ObjectKey{Namespace: "shop", Name: "missing"}, secret)))
			return string(secret.Data["password"])
		}

		assert.Equal(t, []string{"one", "one"}, []string{read(), read()})
		assert.Equal(t, []string{"GET /api/v1/namespaces/shop/secrets/db"}, c.takeSent("secrets"))

		db.Data["password"] = []byte("two")
		require.NoError(t, c.admin.Update(c.Context(), db))
		pass(time.Second)
		allow := c.refuse("db", apierrors.NewForbidden(corev1.Resource("secrets"), "db", errors.New("no get")), "list")
		assert.True(t, apierrors.IsForbidden(c.client.Get(c.Context(), dbKey, &corev1.Secret{})))
		assert.True(t, apierrors.IsForbidden(c.client.List(c.Context(), &corev1.SecretList{})), "and not a shorter list")
		allow()
		assert.Equal(t, "two", read())
		require.NoError(t, c.caches.Check())
	})
}

func TestAnOnDemandListLeavesOutWhatHasGoneOrNoLongerMatches(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		c.options.Cache.DefaultLabelSelector = managedLabels.AsSelector()
		web := labels.Merge(managedLabels, labels.Set{"app": "web"})
		gone, disowned, moved := secretWith("shop", "gone", "", web), secretWith("shop", "disowned", "", web), secretWith("shop", "moved", "", web)
		c.create(gone, disowned, moved, secretWith("shop", "stays", "", web))
		c.install(secretsOnDemand)
		must(c.manager.GetCache().GetInformer(c.Context(), secretMetadata()))
		c.start()

		c.server.Lag("secrets", time.Minute)
		disowned.Labels, moved.Labels = map[string]string{"app": "web"}, managedLabels
		require.NoError(t, errors.Join(c.admin.Delete(c.Context(), gone), c.admin.Update(c.Context(), disowned), c.admin.Update(c.Context(), moved)))
		list := &corev1.SecretList{}
		require.NoError(t, c.client.List(c.Context(), list, client.MatchingLabels{"app": "web"}))
		require.Len(t, list.Items, 1)
		assert.Equal(t, "stays", list.Items[0].Name)
	})
}

func TestOnDemandTakesOnlyA404ThatNamesTheObjectForItsDeletion(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		c.create(secretWith("shop", "db", "", nil))
		c.install(secretsOnDemand)
		c.start()
		c.refuse("db", answer(http.StatusNotFound), "list")

		for _, err := range []error{
			c.getSecret(c.Context()), c.client.List(c.Context(), &corev1.SecretList{}), c.manager.GetCache().Get(c.Context(), dbKey, unstructuredSecret()),
		} {
			require.ErrorContains(t, err, "could not find the requested resource")
			assert.False(t, apierrors.IsNotFound(err))
		}
	})
}

func TestAWatchOrIndexOnTheWholeOnDemandKindSaysWhatToDo(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		c.install(secretsOnDemand)
		informers := c.manager.GetCache()
		_, typed := informers.GetInformer(c.Context(), &corev1.Secret{})
		_, untyped := informers.GetInformer(c.Context(), unstructuredSecret())
		_, byKind := informers.GetInformerForKind(c.Context(), corev1.SchemeGroupVersion.WithKind("Secret"))
		for _, err := range []error{typed, untyped, byKind, informers.IndexField(c.Context(), &corev1.Secret{}, "type", nil), c.caches.Check()} {
			require.ErrorContains(t, err, "Secret v1")
			require.ErrorContains(t, err, "builder.OnlyMetadata")
		}
	})
}

// The controller copies a password into the annotation of its Secret. Each reconcile
// checks that it reads no body older than the metadata, or than its own last write.
func TestOnDemandNeverServesABodyOlderThanTheMetadata(t *testing.T) {
	version := func(obj client.Object) int { return must(strconv.Atoi(obj.GetResourceVersion())) }
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			withCaches(t, func(c *cacheTest) {
				c.options.Cache.DefaultNamespaces = map[string]cache.Config{"shop": {}, "blog": {}}
				c.options.Cache.DefaultLabelSelector = managedLabels.AsSelector()
				c.install(secretsOnDemand)
				var written sync.Map
				c.control(secretMetadata(), &crsync.Options{}, func(b *builder.Builder) *builder.Builder {
					return b.Named("signer").Watches(&corev1.Secret{}, &handler.EnqueueRequestForObject{}, builder.OnlyMetadata)
				}, func(ctx context.Context, key client.ObjectKey) error {
					shown, secret := secretMetadata(), &corev1.Secret{}
					if err := errors.Join(c.client.Get(ctx, key, shown), c.client.Get(ctx, key, secret)); err != nil {
						return client.IgnoreNotFound(err)
					}
					own, _ := written.LoadOrStore(key, 0)
					assert.GreaterOrEqual(c, version(secret), max(version(shown), own.(int)))
					assert.Equal(c, managedLabels, labels.Set(secret.Labels))
					if secret.Annotations["signed"] == string(secret.Data["password"]) {
						return nil
					}
					secret.Annotations = map[string]string{"signed": string(secret.Data["password"])}
					if err := c.client.Update(ctx, secret); err != nil {
						return err
					}
					written.Store(key, version(secret))
					return nil
				})
				c.start()
				c.server.Disturb(seed)

				random := rand.New(rand.NewPCG(seed, 0))
				for step := range 120 {
					secret := secretWith([]string{"shop", "blog", "other"}[random.IntN(3)], fmt.Sprint("s", random.IntN(2)), fmt.Sprint(step), managedLabels)
					switch random.IntN(10) {
					case 0:
						secret.Labels = nil
					case 1, 2:
						require.NoError(t, client.IgnoreNotFound(c.admin.Delete(c.Context(), secret)))
					case 3:
						time.AfterFunc(3*time.Second, c.refuse(secret.Name, apierrors.NewServiceUnavailable("down"), "list"))
					}
					if c.admin.Update(c.Context(), secret) != nil {
						c.create(secret)
					}
					pass(time.Duration(random.IntN(3000)) * time.Millisecond)
				}
				c.server.Settle()

				stored := &corev1.SecretList{}
				require.NoError(t, c.admin.List(c.Context(), stored, client.MatchingLabels(managedLabels)))
				require.NotEmpty(t, stored.Items)
				for _, secret := range stored.Items {
					assert.Equal(t, secret.Namespace != "other", secret.Annotations["signed"] == string(secret.Data["password"]), client.ObjectKeyFromObject(&secret))
				}
			})
		})
	}
}

func TestInstallNamesAKindThatCannotWork(t *testing.T) {
	secret := []client.Object{&corev1.Secret{}}
	ownInformers := manager.Options{Cache: cache.Options{NewInformer: toolscache.NewSharedIndexInformer}}
	withClient := func(opts client.CacheOptions) manager.Options {
		return manager.Options{Client: client.Options{Cache: &opts}}
	}
	type test struct {
		options manager.Options
		caches  crsync.CacheOptions
	}
	tests := map[string]test{
		"OnDemand[0] is <nil>":                              {caches: crsync.CacheOptions{OnDemand: []client.Object{nil}}},
		"Optional[0] is (*v1.Secret)(nil)":                  {caches: crsync.CacheOptions{Optional: []client.Object{(*corev1.Secret)(nil)}}},
		"OnDemand[0]: find kind of *appv1.App":              {caches: crsync.CacheOptions{OnDemand: []client.Object{&appv1.App{}}}},
		"Optional[1]: find kind of *appv1.App":              {caches: crsync.CacheOptions{Optional: []client.Object{&corev1.Pod{}, &appv1.App{}}}},
		"find kind of *unstructured.Unstructured":           {caches: crsync.CacheOptions{Optional: []client.Object{&unstructured.Unstructured{}}}},
		"OnDemand has Secret v1, but it is listed twice":    {caches: crsync.CacheOptions{OnDemand: []client.Object{&corev1.Secret{}, &corev1.Secret{}}}},
		"OnDemand has Secret v1, but as a PartialObject":    {caches: crsync.CacheOptions{OnDemand: []client.Object{secretMetadata()}}},
		"OnDemand has Secret v1, but as an Unstructured":    {caches: crsync.CacheOptions{OnDemand: []client.Object{unstructuredSecret()}}},
		"OnDemand has Secret v1, but Client.Cache.DisableF": {withClient(client.CacheOptions{DisableFor: secret}), secretsOnDemand},
		"OnDemand has Secret v1, but Cache.NewInformer":     {ownInformers, secretsOnDemand},
		"Optional has Secret v1, but Cache.NewInformer":     {ownInformers, crsync.CacheOptions{Optional: secret}},
	}
	var consistent client.CacheOptions
	if field := reflect.ValueOf(&consistent).Elem().FieldByName("EnableReadYourWritesConsistency"); field.IsValid() {
		field.Set(reflect.ValueOf(ptr.To(true)))
		tests["OnDemand has Secret v1, but Client.Cache.EnableReadYourWrites"] = test{withClient(consistent), secretsOnDemand}
	}
	for want, tt := range tests {
		_, err := crsync.Install(&tt.options, tt.caches)
		require.ErrorContains(t, err, want)
	}
}

func TestASettingMadeAfterInstallThatDefeatsOnDemandFailsTheManager(t *testing.T) {
	for want, set := range map[string]func(*manager.Options){
		"DisableFor":  func(o *manager.Options) { o.Client.Cache = &client.CacheOptions{DisableFor: secretsOnDemand.OnDemand} },
		"NewInformer": func(o *manager.Options) { o.Cache.NewInformer = toolscache.NewSharedIndexInformer },
	} {
		withCaches(t, func(c *cacheTest) {
			must(crsync.Install(&c.options, secretsOnDemand))
			set(&c.options)
			_, err := manager.New(c.server.Config(), c.options)
			require.ErrorContains(t, err, want)
		})
	}
}

func TestAKindWithNoGoTypeCanBeOptionalAndOnDemand(t *testing.T) {
	withCaches(t, func(c *cacheTest) {
		app := &unstructured.Unstructured{}
		app.SetGroupVersionKind(appv1.GroupVersion.WithKind("App"))
		c.options.Scheme, c.options.Client.Cache = runtime.NewScheme(), &client.CacheOptions{Unstructured: true}
		c.install(crsync.CacheOptions{OnDemand: []client.Object{app}, Optional: []client.Object{app}})
		c.start()
		require.ErrorContains(t, c.client.Get(c.Context(), dbKey, app), "no matches for")

		c.create(appCRD(), &appv1.App{ObjectMeta: named("db"), Spec: appv1.Spec{Image: "postgres"}})
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(appv1.GroupVersion.WithKind("AppList"))
		require.NoError(t, errors.Join(c.client.Get(c.Context(), dbKey, app), c.client.List(c.Context(), list)))
		assert.Equal(t, map[string]any{"image": "postgres"}, app.Object["spec"])
		assert.Equal(t, []unstructured.Unstructured{*app}, list.Items)
		assert.Len(t, c.takeSent("apps/db"), 1)
	})
}

package informer_test

import (
	"flag"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// With Type, it is also a pflag.Value.
var _ interface {
	flag.Value
	Type() string
} = &informer.Resync{}

func TestResyncFlag(t *testing.T) {
	for _, values := range [][]string{
		{"10m,Pod=0,Deployment.apps=1h,*.example.com=5m,Widget.example.com=1m"},
		{" 10m , pod = 0s,\tDEPLOYMENT.Apps=60m,", "", "*.example.com=5m,widget.example.com=1m\r\n"},
		{"1h,Pod=1h,Widget.example.com=1m", "10m,POD=0,Deployment.apps=1h,*.example.com=5m"},
	} {
		var r, again informer.Resync
		for _, value := range values {
			require.NoError(t, r.Set(value))
		}
		for name, want := range map[string]time.Duration{
			"Secret": 10 * time.Minute, "Pod": 0, "Deployment.apps": time.Hour,
			"Gadget.example.com": 5 * time.Minute, "Widget.example.com": time.Minute, "Gadget.sub.example.com": 10 * time.Minute,
		} {
			assert.Equal(t, want, r.Period(schema.ParseGroupKind(name)), "%s in %q", name, values)
		}
		require.NoError(t, again.Set(r.String()))
		assert.Equal(t, r, again)
		newFactory(t, informer.Options{Resync: r})
	}
	assert.Empty(t, (*informer.Resync)(nil).String())
}

func TestABadFlagChangesNothing(t *testing.T) {
	for entry, want := range map[string]string{
		"Pod": "like Deployment.apps=1h", "Pod=": "invalid duration", "30": "missing unit", "-1m": "-1m0s", "Pod=10ms": "at least 1s",
		"*=1m": `bare "*"`, "=1m": "not a kind", "apps/v1.Deployment=1m": "not a kind", "Pod=1m;Node=1m": "unknown unit",
	} {
		r := informer.Resync{Default: time.Hour, Kinds: periods{widgetKind: time.Hour}}
		err := r.Set("1m,Secret=1m," + entry)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, entry)
		assert.Equal(t, "1h0m0s,Widget.example.com=1h0m0s", r.String())
	}
}

func TestNewFactoryRefusesWhatCannotWork(t *testing.T) {
	named := func(name string) informer.Options {
		return informer.Options{Resync: informer.Resync{Kinds: periods{schema.ParseGroupKind(name): time.Minute}}}
	}
	with := func(o informer.KindOptions) informer.Options {
		return informer.Options{Kinds: kindOptions{configMapKind: o}}
	}
	for want, opts := range map[string]informer.Options{
		"Options.Resync.Default: the period is -1s":                          {Resync: informer.Resync{Default: -time.Second}},
		`Options.Resync.Kinds["ConfigMap"]: the period is 1ms`:               {Resync: informer.Resync{Kinds: periods{configMapKind: time.Millisecond}}},
		`"ConfigMap" names the same kind`:                                    {Resync: informer.Resync{Kinds: periods{configMapKind: 0, {Kind: "configmap"}: 0}}},
		`["*"]: a bare`:                                                      named("*"),
		`["pods"]: there is no such kind; did you mean Pod?`:                 named("pods"),
		`["Pod.v1"]: there is no such kind; did you mean Pod?`:               named("Pod.v1"),
		`["Pod.core"]: there is no such kind; did you mean Pod?`:             named("Pod.core"),
		`["Deployment"]: there is no such kind; did you mean Deployment.app`: named("Deployment"),
		`.v1.apps"]: there is no such kind; did you mean Deployment.apps?`:   named("Deployment.v1.apps"),
		"did you mean NetworkPolicy.networking.k8s.io?":                      named("networkpolicies.networking.k8s.io"),
		`Options.Kinds["secrets"]: there is no such kind`:                    {Kinds: kindOptions{{Kind: "secrets"}: {}}},
		"put the group in the Group field":                                   {Kinds: kindOptions{{Kind: "Deployment.apps"}: {}}},
		`"*" works only in Resync`:                                           {Kinds: kindOptions{{Group: "apps", Kind: "*"}: {}}},
		"Options.PageSize is -1":                                             {PageSize: -1},
		`Options.Namespace is "a,b"`:                                         {Namespace: "a,b"},
		`Options.Kinds["ConfigMap"]: Namespace is "Shop"`:                    with(informer.KindOptions{Namespace: "Shop"}),
		"Labels matches nothing":                                             with(informer.KindOptions{Labels: labels.Nothing()}),
		"Fields matches nothing":                                             with(informer.KindOptions{Fields: fields.Nothing()}),
		`Labels is "a=b c"`:                                                  with(informer.KindOptions{Labels: labels.ValidatedSetSelector{"a": "b c"}}),
	} {
		_, err := informer.NewFactory(scheme.Scheme, opts)
		require.ErrorContains(t, err, want)
	}
	_, err := informer.NewFactory(nil, informer.Options{})
	require.ErrorContains(t, err, "scheme is nil")

	custom := runtime.NewScheme()
	custom.AddKnownTypeWithName(schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Service"}, &corev1.Service{})
	testkit.Must(informer.NewFactory(custom, named("Service")))
	newFactory(t, named("Service.serving.example.com"))
	newFactory(t, with(informer.KindOptions{Labels: labels.Everything(), Fields: fields.Everything()}))
}

func TestANameThatNoInformerUsesIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := testkit.NewLog(0)
		f := newFactory(t, informer.Options{
			Resync: informer.Resync{Kinds: periods{{Group: "apps", Kind: "*"}: 0, {Group: "example.com", Kind: "Wigdet"}: 0}},
			Kinds:  kindOptions{{Group: "apps", Kind: " deployment "}: {}, configMapKind: {}},
		})
		testkit.Must(informer.For(f, fake.NewClientset().AppsV1().Deployments))
		f.Start(t.Context())
		require.NoError(t, f.WaitForSync(log.In(t.Context())))
		require.NoError(t, f.WaitForSync(log.In(t.Context())))

		assert.Len(t, log.Entries(), 2)
		assert.Contains(t, log.String(), "Wigdet.example.com")
		assert.Contains(t, log.String(), "ConfigMap")
	})
}

func TestConfigHasOneEntryForEachType(t *testing.T) {
	var r informer.Resync
	require.NoError(t, r.Set("10m,pod=0,*.apps=1h"))
	config, err := r.Config(scheme.Scheme)
	require.NoError(t, err)

	byType := map[reflect.Type]time.Duration{}
	for obj, period := range config {
		byType[reflect.TypeOf(obj)] = period
	}
	assert.Len(t, byType, len(config))
	assert.Subset(t, byType, map[reflect.Type]time.Duration{
		reflect.TypeFor[*corev1.Pod](): 0, reflect.TypeFor[*corev1.Secret](): 10 * time.Minute, reflect.TypeFor[*appsv1.DaemonSet](): time.Hour,
	})
}

func TestConfigRefusesWhatItCannotExpress(t *testing.T) {
	twice := runtime.NewScheme()
	twice.AddKnownTypeWithName(configMapKind.WithVersion("v1"), &corev1.ConfigMap{})
	twice.AddKnownTypeWithName(widgetKind.WithVersion("v1"), &corev1.ConfigMap{})
	for want, kinds := range map[string]periods{
		`["Pod"]: the scheme has no such kind`:    {{Kind: "Pod"}: 0},
		`["*.apps"]: the scheme has no such kind`: {{Group: "apps", Kind: "*"}: 0},
		"give them one period":                    {configMapKind: 0, widgetKind: time.Hour},
		"the period is -1s":                       {configMapKind: -time.Second},
	} {
		_, err := informer.Resync{Kinds: kinds}.Config(twice)
		require.ErrorContains(t, err, want)
	}
}

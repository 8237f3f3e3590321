package serverparity_test

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// The real server of these tests runs no controllers, as in envtest.
var asInEnvtest = fakeserver.Options{NoGarbageCollection: true}

func TestEachKindHasTheRealDefaultsAndStrategy(t *testing.T) {
	samples := parse("%s", testkit.Must(os.ReadFile("testdata/objects.yaml"))).Object
	for _, key := range slices.Sorted(maps.Keys(samples)) {
		t.Run(path.Base(key), func(t *testing.T) {
			collection, _, _ := strings.Cut(key, "#")
			answers := compare(t, asInEnvtest, func(s *session) {
				sample := func(name string) *object {
					o := (&object{Object: samples[key].(map[string]any)}).DeepCopy()
					o.SetName(name)
					return o
				}
				name := "a-" + s.namespace
				url := collection + "/" + name
				for _, odd := range []string{"Not_a_domain", "a.a", "1a"} {
					if strings.HasSuffix(key, "jobs#indexed") {
						break // Its name must also suit the host names of its Pods, which New does not check.
					}
					s.note("whether a name may be "+odd, s.quietly(func() *object { return s.post(collection+"?dryRun=All", sample(odd)) }) != nil)
				}
				if group := path.Dir(path.Dir(collection)); slices.Contains([]string{"/api/v1", "/apis/apps/v1", "/apis/batch/v1", "/apis/example.com/v1"}, group) {
					held := sample(name)
					held.SetFinalizers(append(held.GetFinalizers(), "no-domain"))
					s.note("whether a finalizer may lack a domain", s.quietly(func() *object { return s.post(collection+"?dryRun=All", held) }) != nil)
				}
				s.post(collection, sample(name))
				s.put(collection+"/b-"+s.namespace, sample("b-"+s.namespace))

				// The real server adds a few defaults only when it reads an object back,
				// and so stores them with the first update. A new label hides that.
				s.merge(url, `{metadata: {labels: {l: "0"}}}`)
				current := s.get(url)
				s.put(url, current)
				current.SetResourceVersion("")
				s.put(url, current)
				if !strings.HasPrefix(path.Base(key), "jobs") { // Its selector cannot be left out.
					again := sample(name)
					again.SetResourceVersion(s.peek(url).GetResourceVersion())
					s.put(url, again)
				}

				s.merge(url, `{metadata: {labels: {l: "1"}}}`)
				s.merge(url, `{metadata: {annotations: {a: "1"}}}`)
				s.merge(url+"/status", `{metadata: {labels: {l: "2"}, annotations: {a: "2"}}}`)
				s.merge(url+"/status", `{metadata: {uid: 00000000-0000-0000-0000-000000000000}}`)
				s.delete(url, nil)
				s.get(url)
			})
			assert.Contains(t, answers, "201\n", "the sample is valid")
		})
	}
}

func TestDiscoveryAgreesOnEachResourceOfTheRealServer(t *testing.T) {
	resourcesOf := func(config *rest.Config) map[string]metav1.APIResource {
		resources := map[string]metav1.APIResource{}
		client := discovery.NewDiscoveryClientForConfigOrDie(config)
		client.UseLegacyDiscovery = true
		_, lists, err := client.ServerGroupsAndResources()
		for _, list := range testkit.Must(lists, err) {
			for _, resource := range list.APIResources {
				resources[list.GroupVersion+"/"+resource.Name] = resource
			}
		}
		return resources
	}
	describe := func(r metav1.APIResource) string {
		return fmt.Sprintln(r.Group, r.Version, r.Kind, r.SingularName, r.Namespaced, slices.Sorted(slices.Values(r.Verbs)))
	}
	got := resourcesOf(fakeserver.New(t, fakeserver.Options{CRDs: crds}).Config())
	var missing []string
	for name, want := range resourcesOf(server.Config) {
		if _, ok := got[name]; !ok {
			missing = append(missing, name)
		} else if name != "v1/componentstatuses" {
			assert.Equal(t, describe(want), describe(got[name]), name)
		}
	}
	assert.ElementsMatch(t, []string{
		"v1/bindings", "v1/nodes/proxy", "v1/services/proxy", "v1/serviceaccounts/token", "v1/pods/attach", "v1/pods/ephemeralcontainers",
		"v1/pods/exec", "v1/pods/log", "v1/pods/portforward", "v1/pods/proxy", "v1/pods/resize",
	}, missing)
}

package serverparity_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// quietTime is longer than a step of either collector.
const quietTime = 3 * time.Second

func TestGarbageIsCollectedAsByKubeControllerManager(t *testing.T) {
	server.RunControllers(t, "garbage-collector-controller", "namespace-controller")

	t.Run("a Job orphans its dependents by default", func(t *testing.T) {
		compare(t, fakeserver.Options{}, func(s *session) {
			const jobs = "/apis/batch/v1/~/jobs"
			job := s.post(jobs, `{metadata: {name: a}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}`)
			s.post(configMaps, ownedBy(parse(`{metadata: {name: a}}`), true, job))
			s.delete(jobs+"/a", nil)
			s.awaitGone(jobs + "/a") // This also waits for the controllers to start.
			s.get(configMaps + "/a")
		})
	})

	t.Run("in a seeded graph of owners", func(t *testing.T) {
		answers := compare(t, fakeserver.Options{}, collectInGraph)
		assert.Contains(t, answers, "foregroundDeletion", "the script reaches it")
	})

	t.Run("owners in a circle", func(t *testing.T) {
		compare(t, fakeserver.Options{}, func(s *session) {
			a := s.post(configMaps, `{metadata: {name: a}}`)
			b := s.post(configMaps, ownedBy(parse(`{metadata: {name: b}}`), true, a))
			s.put(configMaps+"/a", ownedBy(a, true, b))
			time.Sleep(time.Second) // The real collector must have seen the circle.
			s.delete(configMaps+"/a", `{propagationPolicy: Foreground}`)
			s.awaitGone(configMaps + "/a")
			s.awaitGone(configMaps + "/b")
		})
	})

	t.Run("a Namespace is emptied", func(t *testing.T) {
		compare(t, fakeserver.Options{}, func(s *session) {
			s.post(configMaps, `{metadata: {name: a, finalizers: [example.com/a]}}`)
			s.post(gadgets, gadget("a", `{}`))
			s.quietly(func() *object {
				s.post("/api/v1/namespaces", parse(`{metadata: {name: %s}}`, s.namespace)) // The real server has it already.
				return s.delete("/api/v1/~", nil)
			})
			s.awaitGone(gadgets + "/a")
			s.noteWhenQuiet(configMaps)
			s.note("the namespace waits", s.peek("/api/v1/~").GetKind())
			s.merge(configMaps+"/a", `{metadata: {finalizers: null}}`)
			s.awaitGone("/api/v1/~")
		})
	})
}

// collectInGraph makes several trees of owners, and deletes one object of each. A
// second owner is never deleted, since the real collector's workers would race.
func collectInGraph(s *session) {
	const groups, size = 12, 6
	random := rand.New(rand.NewPCG(1, 0))
	lasting := s.post(configMaps, `{metadata: {name: lasting}}`)
	var urls [groups][]string
	for group := range groups {
		var earlier []*object
		for i := range size {
			name := fmt.Sprint("g", group, "-", i)
			collection, o := configMaps, parse(`{metadata: {name: %s}}`, name)
			if random.IntN(2) == 0 {
				collection, o = gadgets, gadget(name, `{}`)
			}
			if i > 0 {
				ownedBy(o, random.IntN(3) > 0, pick(random, earlier...))
			}
			if i > 1 && random.IntN(4) == 0 {
				ownedBy(o, true, lasting)
			}
			o.SetFinalizers(pick(random, nil, nil, []string{"example.com/a"}))
			earlier = append(earlier, s.quietly(func() *object { return s.post(collection, o) }))
			urls[group] = append(urls[group], collection+"/"+name)
		}
	}
	s.noteWhenQuiet(configMaps, gadgets)
	for group := range groups {
		s.delete(urls[group][random.IntN(2)], parse(`{propagationPolicy: %s}`, []string{"Background", "Foreground", "Orphan"}[group%3]))
	}
	s.noteWhenQuiet(configMaps, gadgets)
	for _, url := range slices.Concat(urls[:]...) {
		if o := s.peek(url); slices.Contains(o.GetFinalizers(), "example.com/a") {
			read(s.open(http.MethodPatch, url, http.Header{"Content-Type": {"application/json-patch+json"}}, `[{op: remove, path: /metadata/finalizers/0}]`))
		}
	}
	s.noteWhenQuiet(configMaps, gadgets)
}

func ownedBy(o *object, blocks bool, owner *object) *object {
	o.SetOwnerReferences(append(o.GetOwnerReferences(), metav1.OwnerReference{
		APIVersion: owner.GetAPIVersion(), Kind: owner.GetKind(), Name: owner.GetName(), UID: owner.GetUID(), BlockOwnerDeletion: &blocks,
	}))
	return o
}

func (s *session) awaitGone(url string) {
	assert.Eventually(s.t, func() bool { return s.peek(url).GetKind() == "Status" }, 2*time.Minute, 100*time.Millisecond, url)
}

// noteWhenQuiet notes the owners and finalizers of all objects once they stop changing.
func (s *session) noteWhenQuiet(collections ...string) {
	var before string
	for {
		var lines []string
		for _, collection := range collections {
			for _, o := range testkit.Must(s.peek(collection).ToList()).Items {
				var owners []string
				for _, owner := range o.GetOwnerReferences() {
					owners = append(owners, owner.Name)
				}
				lines = append(lines, fmt.Sprintln(o.GetName(), owners, o.GetFinalizers(), "deleting:", o.GetDeletionTimestamp() != nil))
			}
		}
		now := strings.Join(lines, "")
		if now == before {
			s.note("what the collector left", now)
			return
		}
		before = now
		time.Sleep(quietTime)
	}
}

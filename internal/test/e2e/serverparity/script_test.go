package serverparity_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

const scriptSteps = 300

// scriptKind has what a script may write to the objects of one kind.
type scriptKind struct {
	collection, base string
	// values has some right and some wrong values, as YAML, for each path.
	values map[string][]string
}

var metadataValues = map[string][]string{
	"metadata.labels":      {`{tier: "0"}`, `{tier: "1", other: a}`},
	"metadata.annotations": {`{note: a}`, `{note: b}`},
	"metadata.finalizers":  {`[example.com/a]`, `[example.com/b]`, `[]`},
	"spec.replicas":        {`0`, `2`, `3`},
	"status.replicas":      {`1`, `2`},
}

var scriptKinds = map[string]scriptKind{
	"a custom resource": {"/apis/example.com/v1/~/gadgets", `{apiVersion: example.com/v1, kind: Gadget}`, map[string][]string{
		"spec.color":    {`red`, `green`, `blue`, `null`},
		"spec.host":     {`abc`, `abc`, `ABC`, `muchtoolong`},
		"spec.since":    {`"2001-01-01T00:00:00Z"`, `yesterday`},
		"spec.ratio":    {`1.5`, `2`},
		"spec.note":     {`null`, `a`},
		"spec.limit":    {`1`, `"10%"`},
		"spec.tags":     {`[a]`, `[b, c]`, `[a, b, c, d]`},
		"spec.ports":    {`[{name: a}]`, `[{name: b, protocol: UDP}]`, `[{name: a}, {name: c}]`},
		"spec.zones":    {`{east: {}}`, `{west: {weight: 1}}`},
		"spec.free":     {`{a: {b: 1}}`, `{c: [1], strict: {}}`},
		"spec.embedded": {`{apiVersion: v1, kind: Thing, metadata: {name: a}, a: b}`},
	}},
	"a Deployment": {"/apis/apps/v1/~/deployments", `{apiVersion: apps/v1, kind: Deployment,
		spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}}`, map[string][]string{
		"spec.paused":                   {`true`, `false`},
		"spec.template.spec.containers": {`[{name: a, image: "a:1"}]`, `[{name: a, image: a, ports: [{containerPort: 80}]}]`, `[{name: b, image: b}]`},
		"spec.template.spec.volumes":    {`[{name: a}]`, `[{name: b, secret: {secretName: b}}]`},
	}},
}

func TestASeededScriptGivesTheSameObjectsErrorsAndEvents(t *testing.T) {
	for name, kind := range scriptKinds {
		maps.Copy(kind.values, metadataValues)
		for seed := range uint64(2) {
			t.Run(fmt.Sprint(name, ", seed ", seed), func(t *testing.T) {
				answers := compare(t, asInEnvtest, func(s *session) { (&script{s, kind, rand.New(rand.NewPCG(seed, 0))}).run() })
				for _, outcome := range []string{"NotFound", "AlreadyExists", "409 Conflict[]", "FieldManagerConflict", "Invalid", "deletionTimestamp", "DELETED", "kind: Scale"} {
					assert.Positive(t, strings.Count(answers, outcome), "the script reaches %s", outcome)
				}
			})
		}
	}
}

// script makes random writes, as several managers, to two objects.
type script struct {
	*session
	scriptKind
	random *rand.Rand
}

func (s *script) run() {
	all := s.watch(s.collection+"?watch=true&resourceVersion=0", nil)
	selected := s.watch(s.collection+"?watch=true&resourceVersion=0&labelSelector=tier%3D0", nil)
	stale := map[string]*object{}
	for range scriptSteps {
		name := pick(s.random, "a", "b")
		if current := s.peek(s.collection + "/" + name); current.GetKind() != "Status" && (stale[name] == nil || !s.oneIn(4)) {
			stale[name] = current
		}
		s.write(name, stale[name])
	}
	last := s.newObject("last")
	last.SetLabels(map[string]string{"tier": "0"})
	s.post(s.collection, last)
	isLast := func(_ string, o *object) bool { return o.GetName() == "last" }
	all(isLast)
	selected(isLast)
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (s *script) oneIn(n int) bool { return s.random.IntN(n) == 0 }

func (s *script) newObject(name string) *object {
	o := parse("%s", strings.ReplaceAll(s.base, "\t", " "))
	o.SetName(name)
	return o
}

// edit sets up to three fields.
func (s *script) edit(o *object) *object {
	for range s.random.IntN(4) {
		path := pick(s.random, slices.Sorted(maps.Keys(s.values))...)
		value := parse("value: %s", pick(s.random, s.values[path]...)).Object["value"]
		assert.NoError(s.t, unstructured.SetNestedField(o.Object, value, strings.Split(path, ".")...))
	}
	return o
}

// write may base an update on read, which is nil if the object was never seen.
func (s *script) write(name string, read *object) {
	query := "?fieldManager=" + pick(s.random, "x", "y", "z") + pick(s.random, "", "", "", "", "", "", "", "&dryRun=All")
	force := pick(s.random, "", "&force=true")
	url := s.collection + "/" + name
	target := url + pick(s.random, "", "", "/status") + query
	if read == nil {
		read = s.newObject(name)
	}
	// A Scale that changes nothing makes the real server mix up the owners of other fields.
	newReplicas := 10 + len(s.notes)
	scale := parse(`{apiVersion: autoscaling/v1, kind: Scale, metadata: {name: %s}, spec: {replicas: %d}}`, name, pick(s.random, newReplicas, newReplicas, newReplicas, -1))
	switch s.random.IntN(14) {
	case 0, 1:
		s.post(s.collection+query, s.edit(s.newObject(name)))
	case 2, 3, 4:
		s.put(target, s.edit(read.DeepCopy()))
	case 5:
		s.merge(target, s.edit(parse(`{}`)))
	case 6:
		s.patch(target, types.StrategicMergePatchType, s.edit(parse(`{}`)))
	case 7:
		s.patch(url+query, types.JSONPatchType, fmt.Sprintf(`[{op: test, path: /metadata/uid, value: %q}, {op: add, path: /metadata/finalizers, value: []}]`, read.GetUID()))
	case 8, 9, 10:
		s.patch(target+force, types.ApplyPatchType, s.edit(s.newObject(name)))
	case 11:
		scale.SetResourceVersion(pick(s.random, "", read.GetResourceVersion()))
		s.put(url+"/scale"+query, scale)
		s.get(url + "/scale")
	case 12:
		// The real server fails an apply to the scale of a custom resource with a 500.
		if s.oneIn(2) || s.collection == gadgets {
			s.merge(url+"/scale"+query, scale)
		} else {
			s.patch(url+"/scale"+query+force, types.ApplyPatchType, scale)
		}
	case 13:
		s.delete(url, pick(s.random, `{}`, `{dryRun: [All]}`, fmt.Sprintf(`{preconditions: {resourceVersion: %q}}`, read.GetResourceVersion())))
	}
}

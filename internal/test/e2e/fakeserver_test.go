package e2e_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

const (
	scriptSeed  = 1
	scriptSteps = 500
	lastObject  = "last"
)

func TestOneScriptGivesTheSameOnFakeserverAsOnARealServer(t *testing.T) {
	for name, pair := range serverPairs(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			namespace := newNamespace(t)
			want := runScript(t, pair.kind, pair.real(namespace))
			got := runScript(t, pair.kind, pair.fake(t, namespace))
			for i := range min(len(want), len(got)) {
				if want[i] != got[i] {
					t.Fatalf("after\n%s\nthe real server gave\n%s\nand fakeserver\n%s", strings.Join(want[max(0, i-8):i], "\n"), want[i], got[i])
				}
			}
			assert.Len(t, got, len(want))
			for _, outcome := range []string{"NotFound", "AlreadyExists", "Conflict", "Invalid", "deleting=true", "selected DELETED", "MODIFIED"} {
				assert.Contains(t, strings.Join(want, "\n"), outcome, "the script reaches it")
			}
		})
	}
}

// script makes random writes to a few objects of one kind.
type script struct {
	t      *testing.T
	kind   scriptKind
	api    scriptAPI
	random *rand.Rand
	step   int
	// read has each object as it was last read, which later writes make stale.
	read map[string]*unstructured.Unstructured
	// ordinals replaces UIDs and resourceVersions by the order of their appearance.
	ordinals map[string]int
}

// runScript returns a line for each reply, and then one for each watch event.
func runScript(t *testing.T, kind scriptKind, api scriptAPI) (transcript []string) {
	s := &script{
		t: t, kind: kind, api: api, random: rand.New(rand.NewPCG(scriptSeed, 0)),
		read: map[string]*unstructured.Unstructured{}, ordinals: map[string]int{},
	}
	all, selected := s.follow("all", ""), s.follow("selected", "tier=0")
	for s.step = 1; s.step <= scriptSteps; s.step++ {
		name := strconv.Itoa(s.random.IntN(3))
		verb, reply, err := s.write(name)
		outcome := fmt.Sprint(apierrors.ReasonForError(err))
		if err == nil {
			outcome = s.describe(reply)
		}
		transcript = append(transcript, fmt.Sprintf("%d: %s %s: %s", s.step, verb, name, outcome))
	}
	last := kind.newObject(lastObject, 0)
	last.SetLabels(map[string]string{"tier": "0"})
	testkit.Must(api.create(last, metav1.CreateOptions{}))
	return append(append(transcript, all()...), selected()...)
}

// follow opens a watch. Its result returns the events up to the last object.
func (s *script) follow(name, selector string) func() []string {
	w, done := testkit.Must(s.api.watch(metav1.ListOptions{LabelSelector: selector, ResourceVersion: "0"})), make(chan []watch.Event, 1)
	go func() {
		defer w.Stop()
		var events []watch.Event
		for event := range w.ResultChan() {
			if events = append(events, event); toUnstructured(event.Object).GetName() == lastObject {
				break
			}
		}
		done <- events
	}()
	return func() (lines []string) {
		select {
		case events := <-done:
			for _, event := range events {
				lines = append(lines, fmt.Sprint(name, " ", event.Type, " ", s.describe(toUnstructured(event.Object))))
			}
		case <-time.After(time.Minute):
			s.t.Fatal("the watch did not show the last object")
		}
		return lines
	}
}

func (s *script) describe(o *unstructured.Unstructured) string {
	if o == nil {
		return "done"
	}
	ordinal := func(value string) int {
		if s.ordinals[value] == 0 {
			s.ordinals[value] = len(s.ordinals) + 1
		}
		return s.ordinals[value]
	}
	spec, _, _ := unstructured.NestedFieldNoCopy(o.Object, s.kind.specField...)
	status, _, _ := unstructured.NestedInt64(o.Object, "status", s.kind.statusField)
	return fmt.Sprintf("%s uid=%d version=%d generation=%d spec=%v status=%d labels=%v annotations=%v finalizers=%v deleting=%t",
		o.GetName(), ordinal(string(o.GetUID())), ordinal(o.GetResourceVersion()), o.GetGeneration(), spec, status,
		o.GetLabels(), o.GetAnnotations(), o.GetFinalizers(), o.GetDeletionTimestamp() != nil)
}

func (s *script) oneIn(n int) bool { return s.random.IntN(n) == 0 }

// edit changes some of the parts of an object, or none.
func (s *script) edit(o *unstructured.Unstructured, subresource ...string) *unstructured.Unstructured {
	// The first write of an empty status is a change on the real server.
	if status, _, _ := unstructured.NestedInt64(o.Object, "status", s.kind.statusField); s.oneIn(5) && (len(subresource) == 0 || status > 0) {
		return o
	}
	if s.oneIn(3) {
		s.kind.setSpec(o, s.random.Int64N(3))
	}
	// A status write that changes only what it may not can still change
	// managedFields on the real server, so each one gets a new status too.
	if len(subresource) > 0 || s.oneIn(3) && s.kind.statusField != "" {
		require.NoError(s.t, unstructured.SetNestedField(o.Object, int64(s.step), "status", s.kind.statusField))
	}
	if s.oneIn(3) {
		o.SetLabels(map[string]string{"tier": strconv.Itoa(s.random.IntN(2))})
	}
	if s.oneIn(6) {
		o.SetAnnotations(map[string]string{"note": strconv.Itoa(s.random.IntN(2))})
	}
	if s.oneIn(3) {
		o.SetFinalizers([]string{"example.com/a", "example.com/b"}[:s.random.IntN(3)])
	}
	return o
}

// base returns the object to update: mostly a fresh one, and sometimes a stale
// one or one that was never read.
func (s *script) base(name string) *unstructured.Unstructured {
	if !s.oneIn(4) {
		if fresh, err := s.api.get(name); err == nil {
			s.read[name] = fresh
		}
	}
	if s.read[name] == nil {
		return s.kind.newObject(name, 0)
	}
	o := s.read[name].DeepCopy()
	if s.oneIn(10) {
		o.SetResourceVersion("")
	}
	return o
}

func (s *script) write(name string) (verb string, reply *unstructured.Unstructured, err error) {
	var dryRun, subresource []string
	if s.oneIn(10) {
		dryRun = []string{metav1.DryRunAll}
	}
	if s.oneIn(3) && s.kind.statusField != "" {
		subresource = []string{"status"}
	}
	patchOptions := metav1.PatchOptions{DryRun: dryRun}

	verb = []string{"create", "create", "update", "update", "update", "merge", "strategic", "json", "apply", "delete"}[s.random.IntN(10)]
	switch verb {
	case "create":
		reply, err = s.api.create(s.edit(s.kind.newObject(name, 0)), metav1.CreateOptions{DryRun: dryRun})
	case "update":
		reply, err = s.api.update(s.edit(s.base(name), subresource...), metav1.UpdateOptions{DryRun: dryRun}, subresource...)
	case "merge", "strategic":
		changes := s.edit(&unstructured.Unstructured{Object: map[string]any{}}, subresource...)
		if s.oneIn(3) {
			changes.SetResourceVersion(s.base(name).GetResourceVersion())
		}
		patchType := map[string]types.PatchType{"merge": types.MergePatchType, "strategic": types.StrategicMergePatchType}[verb]
		reply, err = s.api.patch(name, patchType, testkit.Must(changes.MarshalJSON()), patchOptions, subresource...)
	case "json":
		patch := fmt.Sprintf(`[{"op":"test","path":"/metadata/uid","value":%q},{"op":"add","path":"/metadata/finalizers","value":[]}]`, s.base(name).GetUID())
		reply, err = s.api.patch(name, types.JSONPatchType, []byte(patch), patchOptions)
	case "apply":
		reply, err = s.apply(name, patchOptions, subresource)
	case "delete":
		options := metav1.DeleteOptions{DryRun: dryRun}
		if base := s.base(name); s.oneIn(2) && base.GetResourceVersion() != "" {
			options.Preconditions = &metav1.Preconditions{UID: new(base.GetUID()), ResourceVersion: new(base.GetResourceVersion())}
		}
		err = s.api.delete(name, options)
	}
	return fmt.Sprint(verb, subresource, dryRun), reply, err
}

// apply applies new values twice, so that the second time changes nothing. A
// fake that does not know who owns a field is matched only by a forced apply.
func (s *script) apply(name string, options metav1.PatchOptions, subresource []string) (*unstructured.Unstructured, error) {
	config := s.kind.newObject(name, int64(10+s.step))
	if s.kind.statusField != "" {
		config.Object["status"] = map[string]any{s.kind.statusField: int64(10 + s.step)}
	}
	options.FieldManager, options.Force = "script", new(!s.kind.knowsOwners || s.oneIn(2))
	body := testkit.Must(config.MarshalJSON())
	if _, err := s.api.patch(name, types.ApplyPatchType, body, options, subresource...); err != nil {
		return nil, err
	}
	return s.api.patch(name, types.ApplyPatchType, body, options, subresource...)
}

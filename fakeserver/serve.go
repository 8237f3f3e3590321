package fakeserver

import (
	"reflect"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
)

// Clientset is a generated fake clientset, or the dynamic fake.
type Clientset interface {
	PrependReactor(verb, resource string, reaction clienttesting.ReactionFunc)
	PrependWatchReactor(resource string, reaction clienttesting.WatchReactionFunc)
	Tracker() clienttesting.ObjectTracker
}

// Serve takes over the clientsets until the test ends. Call it before any
// informer starts, and inside the synctest bubble if there is one. Reactors
// that are prepended afterwards come before the server; earlier ones are hidden
// by it. The clientsets share the Server's faults, but each keeps its own objects.
//
// # What it does
//
// It follows the strategy that kube-apiserver 1.34 has for each kind:
//
//   - It sets UIDs, creation times, resourceVersions and generations, and stores
//     times in whole seconds. A write that changes nothing is not stored.
//   - It honours generateName, finalizers, preconditions and dry runs, and answers
//     a stale update with Conflict. Some kinds need a resourceVersion in an update,
//     and an update creates some others, such as a Role.
//   - It keeps status and spec apart. A custom resource has no status until one is
//     written, and takes no strategic merge patch.
//   - It refuses to create a namespaced built-in object with no namespace, and
//     clears that of a cluster-wide one. It stores a repeated owner once, and
//     refuses an apply that names no field manager.
//   - It applies label and field selectors. A watch starts at the version that it
//     asks for, and holds any number of unread events.
//   - Pods can be bound, and evicted within their disruption budget. A deleted
//     Namespace is Terminating for as long as it has finalizers.
//
// A write straight to a clientset's Tracker, like a seeded object, keeps its status
// and any UID, creation time and generation that it has. It gets a version and an
// event, and is never refused. A deletion there ignores finalizers.
//
// # Where it differs
//
// [New] has none of these differences.
//
//   - There is no defaulting, validation, garbage collection or grace period, so
//     that a test can compare whole objects. A Secret's stringData stays as it is.
//   - Every unstructured object, and every Go type that is not Kubernetes' own, is
//     taken for a custom resource. It has a status subresource if it is unstructured
//     or has a Status field. The versions of a kind are separate resources.
//   - Apply knows who owns a field only on a NewClientset, and there managedFields
//     begin with an object's first apply, or first write that names a manager.
//     Elsewhere apply creates or merges: it never conflicts, and removes no field.
//   - The scale subresource is an error, and a review is stored like any object.
//   - Lists are neither paged nor streamed, watches have no bookmarks or timeouts,
//     and a field selector may name any field.
//   - On client-go v0.34 the dynamic fake drops the options of a create, update,
//     patch or DeleteCollection, and so their dry run.
func Serve(t testing.TB, clientsets ...Clientset) *Server {
	t.Helper()
	if len(clientsets) == 0 {
		t.Fatal("fakeserver: Serve was given no clientset")
	}
	s := newServer(t)
	for _, clientset := range clientsets {
		if isServed(clientset) {
			t.Fatalf("fakeserver: this %T is served already; keep the Server from the first call of Serve", clientset)
		}
		clientset.PrependReactor(servedVerb, "*", func(clienttesting.Action) (running bool, _ runtime.Object, _ error) {
			s.locked(func() { running = !s.ended })
			return running, nil, nil
		})
		b, err := newBackend(s, clientset.Tracker())
		if err != nil {
			t.Fatalf("fakeserver: serve %T: %v", clientset, err)
		}
		clientset.PrependReactor("*", "*", b.react)
		clientset.PrependWatchReactor("*", b.reactToWatch)
	}
	return s
}

// servedVerb marks the reactor that tells whether a clientset's Server is still
// running. No request has this verb.
const servedVerb = "fakeserver"

// isServed keeps two Servers off one Tracker, where each would take the other's
// writes for the test's and store them again, for ever.
func isServed(clientset Clientset) bool {
	chain := fieldOf(reflect.ValueOf(clientset), "ReactionChain")
	if !chain.IsValid() {
		return false
	}
	return slices.ContainsFunc(chain.Interface().([]clienttesting.Reactor), func(reactor clienttesting.Reactor) (running bool) {
		if marker, ok := reactor.(*clienttesting.SimpleReactor); ok && marker.Verb == servedVerb {
			running, _, _ = marker.React(nil)
		}
		return running
	})
}

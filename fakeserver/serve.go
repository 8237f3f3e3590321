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
// by it.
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

package fakeserver

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	clienttesting "k8s.io/client-go/testing"
)

const everything = "*"

// Lag makes the watch events of a resource, such as "pods", arrive d after
// their writes, in order. It also applies to events on their way, so a lag of
// zero releases them. The resource "*" sets the lag of all. Gets and lists never
// lag.
func (s *Server) Lag(resource string, d time.Duration) {
	s.t.Helper()
	s.checkResource("Lag", resource)
	if d < 0 {
		s.t.Fatalf("fakeserver: Lag of %s is %v; use a positive duration, or zero for none", resource, d)
	}
	s.setLag(resource, d)
}

// setLag also takes a resource whose CRD does not exist yet.
func (s *Server) setLag(resource string, d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if resource == everything {
		clear(s.lags)
	}
	s.lags[resource] = d
	s.reportFault(injected{kind: faultLag, resource: resource, lag: d})
	s.wakeWatchers()
}

// Expire loses the events of a resource that are on their way, and ends its
// watches with 410 Gone, so that informers must list again. They do so after
// their own backoff of a second or more. The resource "*" expires all.
func (s *Server) Expire(resource string) {
	s.t.Helper()
	s.checkResource("Expire", resource)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reportFault(injected{kind: faultExpiry, resource: resource})
	for _, r := range s.resources {
		if resource == everything || resource == r.name.Resource {
			r.fake.absorbOrFail()
			r.expire()
		}
	}
}

// LoseReply makes the next such write that succeeds answer with a timeout,
// although it is stored. Each call loses one reply. The verb is "create",
// "update", "patch" (which includes apply), "delete" or "delete-collection".
// The resource may name a subresource, as in "pods/status". Either may be "*".
func (s *Server) LoseReply(verb, resource string) {
	s.t.Helper()
	plural, subresource, _ := strings.Cut(resource, "/")
	s.checkResource("LoseReply", plural)
	if subresource != strings.ToLower(subresource) {
		s.t.Fatalf(`fakeserver: LoseReply of resource %q; use lower case, such as "pods/status"`, resource)
	}
	if verbs := []string{"create", "update", "patch", "delete", "delete-collection", everything}; !slices.Contains(verbs, verb) {
		s.t.Fatalf("fakeserver: LoseReply of verb %q; use one of %q", verb, verbs)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lostReplies = append(s.lostReplies, clienttesting.SimpleReactor{Verb: verb, Resource: resource})
}

// checkResource catches a kind or a qualified name, which would match nothing
// and so leave the test without its fault. A server from New knows its resources,
// and so catches any wrong name.
func (s *Server) checkResource(method, resource string) {
	s.t.Helper()
	if resource == "" || resource != strings.ToLower(resource) || strings.ContainsAny(resource, "./ ") {
		s.t.Fatalf(`fakeserver: %s of resource %q; use the plural in lower case, such as "pods", or "*"`, method, resource)
	}
	if s.cluster != nil && resource != everything && !s.serves(resource) {
		s.t.Fatalf(`fakeserver: %s of resource %q, which the server does not have; use the plural, such as "pods", once its CRD exists`, method, resource)
	}
}

func (s *Server) takeLostReply(req *request) bool {
	action := clienttesting.ActionImpl{Verb: req.Verb, Resource: req.Resource, Subresource: req.Subresource}
	for i, lost := range s.lostReplies {
		if lost.Handles(action) {
			s.lostReplies = slices.Delete(s.lostReplies, i, i+1)
			return true
		}
	}
	return false
}

func (s *Server) lagOf(resource string) time.Duration {
	lag, ok := s.lags[resource]
	if !ok {
		lag = s.lags[everything]
	}
	return max(lag, s.disturbance.lag(resource))
}

// wakeWatchers makes each watcher work out again when its next event is due.
func (s *Server) wakeWatchers() {
	for _, r := range s.resources {
		for _, w := range r.watchers {
			w.wakeUp()
		}
	}
}

func (s *Server) endFaults() {
	s.disturbance.stop()
	s.disturbance, s.lostReplies = nil, nil
	clear(s.lags)
	s.wakeWatchers()
}

// isHousekeeping reports whether a controller writes to a resource without its
// objects having changed. A custom resource may have the same plural.
func isHousekeeping(resource schema.GroupResource) bool {
	return slices.Contains([]string{"events", "events.events.k8s.io", "leases.coordination.k8s.io"}, resource.String())
}

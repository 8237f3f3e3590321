package fakeserver

import (
	"sync"
	"testing"
	"time"

	clienttesting "k8s.io/client-go/testing"
)

// Server is an API server for one test, from [New] or [Serve]. Its methods are safe for concurrent use,
// except that Settle belongs to the test's own goroutine.
type Server struct {
	t testing.TB

	// mu guards what follows, and every resource and watcher. Nothing sleeps
	// while holding it, since a wait for a mutex stops virtual time.
	mu          sync.Mutex
	ended       bool
	version     uint64 // the latest resourceVersion, which all resources share as in etcd
	resources   []*resource
	lags        map[string]time.Duration
	lostReplies []clienttesting.SimpleReactor // used only to match a verb and resource
	disturbance *disturbance                  // nil unless Disturb is in effect
	observers   []*observer
	cluster     *cluster // nil unless the Server came from New
	timeline    timeline
	run         *run // nil unless the Server belongs to a run of Explore
}

func newServer(t testing.TB) *Server {
	s := &Server{t: t, version: 1, lags: map[string]time.Duration{}}
	t.Cleanup(s.end)
	s.keepTimeline()
	return s
}

func (s *Server) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// end stops every goroutine and timer, as a synctest bubble requires. Requests
// are still answered, because a controller may take a moment to stop.
func (s *Server) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	s.endFaults()
	s.cluster.stop()
	for _, r := range s.resources {
		r.stop()
	}
}

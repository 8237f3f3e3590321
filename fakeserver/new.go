package fakeserver

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/crd"
)

// Options configures [New]. The zero value serves Kubernetes' own kinds, and
// collects garbage.
type Options struct {
	// CRDs are files or folders, as envtest takes them. Each must hold at least one
	// CustomResourceDefinition. Other kinds are skipped, and so are subfolders.
	CRDs []string

	// ReadyAfter makes Deployments, StatefulSets, DaemonSets, ReplicaSets and Pods
	// report themselves ready this long after each new generation. It only writes
	// their status, and creates no Pods. Zero means never.
	ReadyAfter time.Duration

	// NoGarbageCollection leaves deletions as they are in envtest. Dependents stay.
	// So does a deleted Namespace, a Pod that is bound to a node, and an object that
	// is deleted in the foreground or by orphaning, as a Job is by default.
	NoGarbageCollection bool

	// Admit stands in for webhooks. It is called for each create, update, patch and
	// apply of any kind, after defaulting and before validation, and may change obj.
	// In a create, old is nil. It is not called for subresources or deletions.
	//
	// An error refuses the write: as it is if it is an API error, and otherwise as
	// Forbidden. Admit may send requests, and may be called concurrently or twice
	// for one write.
	Admit func(old, obj *unstructured.Unstructured) error
}

// New starts an API server that lasts until the test ends.
func New(t testing.TB, opts Options) *Server {
	t.Helper()
	if opts.ReadyAfter < 0 {
		t.Fatalf("fakeserver: Options.ReadyAfter is %v; use a positive duration, or zero for never", opts.ReadyAfter)
	}
	var definitions []*crd.Definition
	for _, path := range opts.CRDs {
		loaded, err := crd.Load(path)
		if err != nil {
			t.Fatalf("fakeserver: Options.CRDs has %q: %v", path, err)
		}
		definitions = append(definitions, loaded...)
	}
	s := newServer(t)
	var err error
	if s.locked(func() { err = s.startCluster(opts, definitions) }); err != nil {
		t.Fatalf("fakeserver: start: %v", err)
	}
	return s
}

// Config returns a new configuration for the controller under test. Its requests
// meet the server's faults. It asks for JSON, and has no rate limit.
func (s *Server) Config() *rest.Config {
	s.t.Helper()
	return s.configFor("Config", byController)
}

// AdminConfig returns a new configuration for the test itself. Its watches never
// lag or expire, its writes are never refused by a fault, and it loses no reply.
func (s *Server) AdminConfig() *rest.Config {
	s.t.Helper()
	return s.configFor("AdminConfig", byTest)
}

func (s *Server) configFor(method string, sender sender) *rest.Config {
	s.t.Helper()
	if s.cluster == nil {
		s.t.Fatalf("fakeserver: %s needs a Server from New; one from Serve answers only its fake clientsets", method)
	}
	return configOf(&transport{server: func() *Server { return s }, sender: sender})
}

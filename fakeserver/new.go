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

// New starts an API server that lasts until the test ends, and needs no binary or
// socket. Reach it through [Server.Config] and [Server.AdminConfig]. Call it inside
// the synctest bubble if there is one. In real time it stands in for envtest; in a
// Ginkgo suite, pass it GinkgoTB(). A CRD path that is missing or holds no valid
// CRD fails the test.
//
// # What it does
//
// It follows kube-apiserver 1.34, with all the rules that [Serve] lists, and these:
//
//   - It serves discovery, every kind of your version of client-go, and CRDs, also
//     those that are created, changed or deleted later.
//   - It serves pages, streamed lists, bookmarks, metadata-only requests, every
//     patch type, strict field validation, and the subresources status, scale,
//     binding, eviction, approval and finalize. It answers in JSON.
//   - It records the owners of fields. Apply merges a custom resource by its schema.
//   - It sets the defaults of pod specs, workloads, Services, Secrets, claims,
//     volumes, Namespaces, RBAC, autoscalers, network policies and webhook
//     configurations. It gives a Job its selector, and a Service an address and node
//     ports that follow from its name.
//   - It prunes, defaults and validates a custom resource by its schema, and checks
//     the name and metadata of every object.
//   - About a second after a deletion it collects the dependents: in the background,
//     in the foreground or by orphaning. It empties a deleted Namespace, and ends the
//     grace period of a deleted Pod. Each further step takes another second.
//
// # Time
//
// A write takes 3 ms and a watch event at least 1 ms, so that a loop cannot stop a
// virtual clock. Reads, and writes of Events, take no time. A lost reply takes a
// second. Virtual time cannot pass while a goroutine waits for a [sync.Mutex], so
// a bubble hangs if one worker holds a mutex during a write and another wants it.
// Run such a controller with one worker, or in real time.
//
// # Where it differs
//
//   - It evaluates no CEL, calls no webhook (see Options.Admit), and has no RBAC,
//     quotas or size limits. Access reviews allow everything. It sends no warnings.
//   - Of the validation of built-in kinds it has only this: a workload's selector
//     must match its template, a cluster IP or node port must be free, and the
//     immutable fields of workloads, Services, ConfigMaps, Secrets and role bindings
//     cannot change. Pods and claims can be changed freely.
//   - Built-in kinds that are not named above get no defaults, and alpha and beta
//     versions only those of their pod specs. Those versions are served even if a
//     real server has removed them. Pods get no service account, nor a priority from
//     their class, and claims get no protecting finalizer.
//   - It converts between versions only by changing apiVersion, except for Events.
//     It keeps an object in the version in which it was last written.
//   - A namespace need not exist. An object whose owner never existed is left alone.
//   - No other controller runs, so a Deployment makes no Pods. See Options.ReadyAfter.
//   - The field owners of an Event or a Lease begin with its first apply, and a field
//     that Admit sets in a create or update belongs to the writer.
//   - An update that changes nothing is never stored. A real server stores the first
//     one of a claim, or of a Job with no labels.
//   - A 429 or 5xx has no Retry-After header, so the controller sees each one.
//     Errors have the real codes and reasons, but not always the same words.
//
// Anything else gets an error that says "not implemented": OpenAPI documents,
// tables, other subresources such as log, exec and token, other reviews, and a
// conversion that would need a webhook or Kubernetes' own code to keep a field.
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

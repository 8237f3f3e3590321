package fakeserver

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// sender says who made a request.
type sender string

const (
	byController sender = "controller" // a fake clientset, Config, or a life's config
	byTest       sender = "test"       // AdminConfig, or a write straight to a Tracker
	byCluster    sender = "cluster"    // garbage collection and ReadyAfter
)

// effect says what a request did to the store.
type effect int

const (
	effectRead      effect = iota // a get, list or watch, which may have failed, or a dry run
	effectStored                  // a write that changed an object
	effectUnchanged               // a write that succeeded and changed nothing
	effectRefused                 // a write that failed
)

type faultKind string

const (
	faultLag       faultKind = "lag"
	faultExpiry    faultKind = "expiry"
	faultRefusal   faultKind = "refusal"
	faultLostReply faultKind = "lost reply"
	faultCrash     faultKind = "crash"
)

// exchange is one request and its answer. A request that changes several objects
// gives one for each. Discovery gives none.
type exchange struct {
	at          time.Time
	sender      sender
	life        *life // nil unless a life's config sent it
	verb        string
	resource    schema.GroupResource
	subresource string
	name        objectName
	err         error // what the client was told
	effect      effect
	// old and updated are shared with the store. A stored creation has no old, and
	// a removal no updated. After a write that changed nothing they are the same.
	old, updated  *unstructured.Unstructured
	generatedName bool
	fault         faultKind // the one that hit this request, if any
}

// code returns the HTTP status of the answer.
func (e exchange) code() int {
	if e.err == nil {
		return http.StatusOK
	}
	return int(statusOf(e.err).Code)
}

// injected is a fault that belongs to no request: a new lag, or an expiry.
type injected struct {
	at       time.Time
	kind     faultKind
	resource string // a plural, or "*"
	lag      time.Duration
}

// observer follows a Server. Any of its functions may be nil. They run with the
// server's lock held, so they must not block.
type observer struct {
	request func(exchange)
	fault   func(injected)
	// afterWrite is asked about each change that the controller stores, before
	// request is told. It returns faultLostReply, faultCrash or nothing.
	afterWrite func(exchange) faultKind
}

func (s *Server) observe(o observer) (stop func()) {
	s.locked(func() { s.observers = append(s.observers, &o) })
	return func() { s.locked(func() { s.observers = without(s.observers, &o) }) }
}

func (s *Server) reportFault(fault injected) {
	fault.at = time.Now()
	for _, o := range s.observers {
		if o.fault != nil {
			o.fault(fault)
		}
	}
}

// report tells the observers how a request ended.
func (r *resource) report(req *request, err error) {
	for _, e := range r.exchanges(req, err) {
		for _, o := range r.server.observers {
			if o.request != nil {
				o.request(e)
			}
		}
	}
}

func (r *resource) faultAfterWrite(req *request) (fault faultKind) {
	for _, e := range r.exchanges(req, nil) {
		for _, o := range r.server.observers {
			if o.afterWrite != nil && e.effect == effectStored {
				fault = cmp.Or(fault, o.afterWrite(e))
			}
		}
	}
	return fault
}

func (r *resource) exchanges(req *request, err error) (all []exchange) {
	e := exchange{
		at: time.Now(), sender: req.sender, life: req.life, verb: req.Verb, resource: r.name, subresource: req.Subresource,
		name: req.Name, err: err, generatedName: req.generatedName, fault: req.fault,
	}
	for _, c := range req.stored {
		e.effect, e.name, e.old, e.updated = effectStored, c.name(), c.old.asUnstructured(), c.updated.asUnstructured()
		all = append(all, e)
	}
	switch {
	case len(all) > 0:
		return all
	case !req.IsWrite() || req.DryRun:
		e.effect = effectRead
	case err != nil && req.fault != faultLostReply:
		e.effect = effectRefused
	default:
		stored := r.objects[req.Name].asUnstructured()
		e.effect, e.old, e.updated = effectUnchanged, stored, stored
	}
	return []exchange{e}
}

// storedObject is shared with the store, and must not be changed.
type storedObject struct {
	resource schema.GroupResource
	object   *unstructured.Unstructured
}

// storedObjects returns all objects, in the order of their resources and names.
func (s *Server) storedObjects() (all []storedObject) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range slices.SortedStableFunc(slices.Values(s.resources), func(a, b *resource) int { return cmp.Compare(a.name.String(), b.name.String()) }) {
		for _, name := range sortedNames(r.objects) {
			all = append(all, storedObject{r.name, r.objects[name].asUnstructured()})
		}
	}
	return all
}

// serves reports whether a Server from New has a resource, which is named by its
// plural, or by its plural and group. One whose CRD has been deleted still counts,
// since a controller may still watch it.
func (s *Server) serves(resource string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	names := slices.Collect(maps.Keys(s.cluster.resources))
	for _, kind := range s.cluster.catalog.All() {
		names = append(names, kind.Resource.GroupResource())
	}
	return slices.ContainsFunc(names, func(name schema.GroupResource) bool { return resource == name.Resource || resource == name.String() })
}

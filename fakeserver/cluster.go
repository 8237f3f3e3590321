package fakeserver

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/apirequest"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/builtin"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/crd"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/kinds"
)

// cluster is what a Server from New has besides the store: the kinds that it
// serves, and stand-ins for Kubernetes' own controllers. The server's lock guards
// it. The methods that the store calls do nothing on a nil cluster.
type cluster struct {
	server    *Server
	options   Options
	catalog   kinds.Catalog
	resources map[schema.GroupResource]*resource
	collector *collector
	timers    map[*time.Timer]bool
}

var (
	namespacesResource = corev1.SchemeGroupVersion.WithResource("namespaces")
	lastingNamespaces  = []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic}
)

// startCluster stores the first objects with no request, and so with no field
// owners. Those would cost more than all the rest of a start.
func (s *Server) startCluster(options Options, definitions []*crd.Definition) error {
	c := &cluster{server: s, options: options, resources: map[schema.GroupResource]*resource{}, timers: map[*time.Timer]bool{}}
	s.cluster, c.collector = c, newCollector(c)
	add := func(o *object) {
		fillIdentity(nil, o)
		c.resource(o.kind.Storage()).store(&request{}, o)
	}
	for _, name := range slices.Concat(lastingNamespaces, []string{corev1.NamespaceNodeLease}) {
		namespace, err := newDraft(c.catalog.Find(namespacesResource), map[string]any{
			"metadata": map[string]any{"name": name}, "spec": map[string]any{"finalizers": []any{string(corev1.FinalizerKubernetes)}},
		}).finish()
		if err != nil {
			return err
		}
		add(namespace)
	}
	for _, definition := range definitions {
		content := definition.Object()
		definition.Establish(content.Object)
		add(&object{Unstructured: *content, typed: content, kind: c.catalog.Find(kinds.Definitions), definition: definition})
	}
	return nil
}

func (c *cluster) resource(name schema.GroupResource) *resource {
	if c.resources[name] == nil {
		c.resources[name] = c.server.addResource(name, nil)
	}
	return c.resources[name]
}

// location says where an object is stored.
type location struct {
	resource schema.GroupResource
	name     objectName
}

// in returns the object, or nil.
func (k location) in(c *cluster) *object {
	if r := c.resources[k.resource]; r != nil {
		return r.objects[k.name]
	}
	return nil
}

func compareLocations(a, b location) int {
	return cmp.Or(cmp.Compare(a.resource.String(), b.resource.String()), compareNames(a.name, b.name))
}

func namespaceOf(name objectName) location {
	return location{namespacesResource.GroupResource(), objectName{Name: name.Namespace}}
}

func definitionOf(resource schema.GroupResource) location {
	return location{kinds.Definitions.GroupResource(), objectName{Name: resource.String()}}
}

// follow reacts to a change that has just been stored.
func (c *cluster) follow(r *resource, stored change) {
	if c == nil {
		return
	}
	key := location{r.name, stored.name()}
	if r.name == kinds.Definitions.GroupResource() {
		c.followDefinition(schema.ParseGroupResource(key.name.Name), stored.updated)
	}
	c.collector.follow(key, stored)
	if o := stored.updated; c.options.ReadyAfter > 0 && builtin.CanBeReady(o.asTyped()) && (stored.old == nil || stored.old.GetGeneration() != o.GetGeneration()) {
		c.after(c.options.ReadyAfter, func() error { return c.makeReady(key, o) })
	}
}

func (c *cluster) followDefinition(resource schema.GroupResource, updated *object) {
	switch {
	case updated == nil:
		c.catalog.Remove(resource)
	case updated.definition != nil:
		c.catalog.Define(updated.definition)
	default:
		return
	}
	c.resource(resource).closeWatches()
}

// makeReady leaves a workload alone that has a newer generation than seen.
func (c *cluster) makeReady(key location, seen *object) error {
	o := key.in(c)
	if o == nil || o.isDeleting() || o.GetUID() != seen.GetUID() || o.GetGeneration() != seen.GetGeneration() {
		return nil
	}
	ready := o.reply()
	builtin.MakeReady(ready)
	return c.resource(key.resource).updateAsCluster(o, "status", ready)
}

// after runs work with the server's lock held, unless the test ends first.
func (c *cluster) after(d time.Duration, work func() error) {
	s := c.server
	if s.ended {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if delete(c.timers, timer); s.ended {
			return
		}
		if err := work(); err != nil {
			s.t.Errorf("fakeserver: a write of the server's own failed: %v", err)
		}
	})
	c.timers[timer] = true
}

func (c *cluster) stop() {
	if c != nil {
		for timer := range c.timers {
			timer.Stop()
		}
	}
}

// updateAsCluster writes as one of Kubernetes' own controllers.
func (r *resource) updateAsCluster(old *object, subresource string, updated runtime.Object) error {
	d, err := draftOf(old.kind, updated)
	if err != nil {
		return err
	}
	req := clusterRequest(apirequest.Update, old)
	if req.Subresource = subresource; old.kind.Complete {
		req.Manager = "kube-controller-manager"
	}
	_, err = r.update(req, old, d)
	r.report(req, err)
	return err
}

func (r *resource) deleteAsCluster(old *object, options metav1.DeleteOptions) error {
	req := clusterRequest(apirequest.Delete, old)
	req.DeleteOptions = options
	_, err := r.deleteObject(req, old)
	r.report(req, err)
	return err
}

func clusterRequest(verb string, o *object) *request {
	return &request{Request: apirequest.Request{Verb: verb, Resource: o.kind.Resource, Name: o.name()}, sender: byCluster, kind: o.kind}
}

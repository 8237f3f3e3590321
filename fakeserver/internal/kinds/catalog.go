package kinds

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/crd"
)

// Catalog has the kinds that one server serves. Its zero value has the built-in
// ones. It is not safe for concurrent use.
type Catalog struct {
	custom map[schema.GroupVersionResource]*Kind
}

// Find returns nil for a resource that is not served.
func (c *Catalog) Find(resource schema.GroupVersionResource) *Kind {
	if k := builtIn()[resource]; k != nil {
		return k
	}
	return c.custom[resource]
}

// All returns every kind, in no order.
func (c *Catalog) All() []*Kind {
	return slices.AppendSeq(slices.Collect(maps.Values(builtIn())), maps.Values(c.custom))
}

// Define serves the versions of a CRD, in place of any that it had before.
func (c *Catalog) Define(d *crd.Definition) {
	resource := schema.GroupResource{Group: d.Spec.Group, Resource: d.Spec.Names.Plural}
	c.Remove(resource)
	if c.custom == nil {
		c.custom = map[schema.GroupVersionResource]*Kind{}
	}
	for _, version := range d.Spec.Versions {
		if !version.Served {
			continue
		}
		k := &Kind{
			Strategy: customStrategy, Resource: resource.WithVersion(version.Name), Names: d.Spec.Names,
			GoType: unstructuredType, Scope: ClusterWide, Complete: true, Custom: true,
			HasStatus: version.Subresources.Status != nil, Scale: version.Subresources.Scale,
			Schema: version.Schema(), needsWebhook: d.Spec.Conversion.Strategy == "Webhook",
			selectable: map[string]selectableField{},
		}
		if d.Spec.Scope == "Namespaced" {
			k.Scope = Namespaced
		}
		for _, field := range version.SelectableFields {
			k.selectable[strings.TrimPrefix(field.JSONPath, ".")] = selectableField{}
		}
		c.custom[k.Resource] = k
	}
}

// Remove stops serving the versions of a CRD.
func (c *Catalog) Remove(resource schema.GroupResource) {
	maps.DeleteFunc(c.custom, func(served schema.GroupVersionResource, _ *Kind) bool { return served.GroupResource() == resource })
}

// Definitions is the resource of the CRDs themselves.
var Definitions = crd.GroupVersionKind.GroupVersion().WithResource("customresourcedefinitions")

// builtIn reads the kinds from the interfaces of the clientset, such as
// CoreV1().Pods(namespace). Unlike the scheme they tell the scope and the
// subresources, and unlike a table they follow the user's version of client-go.
var builtIn = sync.OnceValue(func() map[schema.GroupVersionResource]*Kind {
	all := map[schema.GroupVersionResource]*Kind{}
	for _, group := range methodsOf(reflect.TypeFor[kubernetes.Interface]()) {
		for _, getter := range methodsOf(group.Out(0)) {
			if k := kindOfGetter(getter); k != nil {
				all[k.Resource] = k
			}
		}
	}
	// Every cluster has these two, although client-go has no types for them.
	for _, name := range []schema.GroupVersionKind{crd.GroupVersionKind, {Group: "apiregistration.k8s.io", Version: "v1", Kind: "APIService"}} {
		k := newBuiltIn(name, unstructuredType)
		k.HasStatus = true
		all[k.Resource] = k
	}
	return all
})

// methodsOf returns the methods of an interface that return one interface.
func methodsOf(t reflect.Type) (methods []reflect.Type) {
	for i := range t.NumMethod() {
		if method := t.Method(i).Type; method.NumOut() == 1 && method.Out(0).Kind() == reflect.Interface {
			methods = append(methods, method)
		}
	}
	return methods
}

// kindOfGetter returns nil if getter does not return the client of a kind.
func kindOfGetter(getter reflect.Type) *Kind {
	has := func(method string) bool {
		_, ok := getter.Out(0).MethodByName(method)
		return ok
	}
	create, ok := getter.Out(0).MethodByName("Create")
	if !ok {
		return nil
	}
	goType := create.Type.Out(0).Elem()
	names, _, err := scheme.Scheme.ObjectKinds(reflect.New(goType).Interface().(runtime.Object))
	if err != nil {
		return nil
	}
	k := newBuiltIn(names[0], goType)
	k.HasStatus, k.Review = has("UpdateStatus"), !has("Get")
	if takesNamespace := getter.NumIn() == 1; takesNamespace {
		k.Scope = Namespaced
	}
	if has("GetScale") && k.Resource.Version == "v1" { // The beta versions have other types of Scale.
		k.Scale = &crd.Scale{SpecReplicasPath: ".spec.replicas", StatusReplicasPath: ".status.replicas", LabelSelectorPath: ".spec.selector"}
	}
	return k
}

func newBuiltIn(name schema.GroupVersionKind, goType reflect.Type) *Kind {
	plural, singular := meta.UnsafeGuessKindToResource(name)
	return &Kind{
		Strategy: strategies[plural.Resource], Resource: plural, GoType: goType, Scope: ClusterWide, Complete: true,
		Names:      crd.Names{Kind: name.Kind, ListKind: name.Kind + "List", Plural: plural.Resource, Singular: singular.Resource},
		selectable: selectableFields[plural.GroupResource().String()],
	}
}

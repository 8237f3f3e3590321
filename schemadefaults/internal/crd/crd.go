// Package crd finds the CustomResourceDefinitions in a manifest, and gives
// their schemas as trees of fields.
package crd

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
)

// Kind is the kind of a CRD.
const Kind = "CustomResourceDefinition"

// CRD is a CustomResourceDefinition of apiextensions.k8s.io/v1 or v1beta1.
type CRD struct {
	Name, Group, Kind string
	Versions          []Version

	// Schemaless names the versions that have no schema, and so are not in Versions.
	Schemaless []string

	// Storage names the version in which objects are written. It is empty if the
	// text does not say, as in a patch or behind a Helm directive.
	Storage string

	// Templated is set if Helm directives may add to the text.
	Templated bool

	// ConvertsByWebhook is set if a field may have another path in another version.
	ConvertsByWebhook bool

	// PreservesUnknownFields is set if the API server stores fields that the schema
	// lacks. That is what a v1beta1 CRD gets unless it asks otherwise.
	PreservesUnknownFields bool
}

// Root returns the schema of the named version, or nil.
func (c CRD) Root(version string) *Schema {
	for _, v := range c.Versions {
		if slices.Contains(v.Names, version) {
			return v.Root
		}
	}
	return nil
}

// VersionNames returns the names of all versions, with a schema or without.
func (c CRD) VersionNames() []string {
	var names []string
	for _, v := range c.Versions {
		names = append(names, v.Names...)
	}
	return append(names, c.Schemaless...)
}

// Defines reports whether c says what an object of the named version can hold. Only
// a CRD that does not prune can do so without a schema. Any other is a patch, or a
// template whose schema comes from an include.
func (c CRD) Defines(version string) bool {
	return c.Root(version) != nil || c.PreservesUnknownFields && slices.Contains(c.Schemaless, version)
}

// IsPatch reports whether c defines none of its versions.
func (c CRD) IsPatch() bool { return !slices.ContainsFunc(c.VersionNames(), c.Defines) }

// Version is a schema and the API versions that it serves.
type Version struct {
	Names         []string // Only the common schema of a v1beta1 CRD has several.
	Root          *Schema
	ReplicasPaths []string // Each is the specReplicasPath of a scale subresource.
	Keys          []string // These keys and indexes lead from the CRD to Root.
}

// Find returns the CRDs in doc, those inside lists included. It leaves out
// those that name no version, which are patches.
func Find(doc *manifest.Document) ([]CRD, error) {
	r := reader{templated: doc.Templated}
	for _, root := range doc.Roots {
		r.object(root, false)
	}
	return r.crds, r.err
}

// ReadAll returns the CRDs in all documents of a manifest.
func ReadAll(src []byte) ([]CRD, error) {
	var all []CRD
	_, err := manifest.Rewrite(src, func(doc *manifest.Document) error {
		crds, err := Find(doc)
		all = append(all, crds...)
		return err
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// Read returns the CRD in node, whatever kind it claims to be.
func Read(node *manifest.Node) ([]CRD, error) {
	var r reader
	r.crd(node)
	return r.crds, r.err
}

type reader struct {
	templated bool // A directive can stand for any value, so nothing in a template is an error.
	crds      []CRD
	err       error // Only the first error is kept.
}

func (r *reader) fail(at *manifest.Node, format string, args ...any) {
	if r.err == nil && !r.templated {
		r.err = manifest.Errorf(at.Line, format, args...)
	}
}

// get returns the value of key if it has the given kind. Null counts as absent.
func (r *reader) get(node *manifest.Node, key string, kind manifest.Kind) *manifest.Node {
	return r.expect(node.Get(key), key, kind)
}

func (r *reader) expect(value *manifest.Node, name string, kind manifest.Kind) *manifest.Node {
	if value.Is(kind) {
		return value
	}
	if !value.Is(manifest.Null) {
		r.fail(value, "%s must be %s, not %s", name, kind, value.Kind)
	}
	return nil
}

func (r *reader) object(node *manifest.Node, inCRDList bool) {
	kind, apiVersion := node.Get("kind").Scalar(), node.Get("apiVersion").Scalar()
	switch {
	case kind == Kind || kind == "" && inCRDList:
		if apiVersion == "" || strings.HasPrefix(apiVersion, "apiextensions.k8s.io/") || strings.Contains(apiVersion, "{{") {
			r.crd(node)
		}
	case strings.HasSuffix(kind, "List"):
		for _, item := range node.Get("items").Children(manifest.List) {
			r.object(item.Value, kind == Kind+"List")
		}
	}
}

func (r *reader) crd(node *manifest.Node) {
	spec := r.get(node, "spec", manifest.Map)
	crd := CRD{
		Name:  node.Get("metadata", "name").Scalar(),
		Group: spec.Get("group").Scalar(),
		Kind:  spec.Get("names", "kind").Scalar(),

		Templated:         r.templated,
		ConvertsByWebhook: spec.Get("conversion", "strategy").Scalar() == "Webhook",
	}
	preserves := spec.Get("preserveUnknownFields").Scalar()
	crd.PreservesUnknownFields = preserves == "true" || preserves == "" && strings.HasSuffix(node.Get("apiVersion").Scalar(), "/v1beta1")
	common := Version{Keys: []string{"spec", "validation", "openAPIV3Schema"}, ReplicasPaths: replicasPaths(spec)}
	versions := r.get(spec, "versions", manifest.List).Children(manifest.List)
	if name := spec.Get("version").Scalar(); len(versions) == 0 {
		if name == "" {
			return
		}
		common.Names, crd.Storage = []string{name}, name
	}
	for i, item := range versions {
		version := r.expect(item.Value, "a version", manifest.Map)
		name := version.Get("name").Scalar()
		if name == "" {
			r.fail(item.Value, "a version has no name")
		}
		if version.Get("storage").Scalar() == "true" {
			crd.Storage = name
		}
		schema := r.get(r.get(version, "schema", manifest.Map), "openAPIV3Schema", manifest.Map)
		if schema == nil {
			common.Names = append(common.Names, name)
			common.ReplicasPaths = append(common.ReplicasPaths, replicasPaths(version)...)
			continue
		}
		crd.Versions = append(crd.Versions, Version{
			Names:         []string{name},
			Root:          r.schema(schema, nil, Step{}),
			ReplicasPaths: append(replicasPaths(spec), replicasPaths(version)...),
			Keys:          []string{"spec", "versions", strconv.Itoa(i), "schema", "openAPIV3Schema"},
		})
	}
	if schema := r.get(r.get(spec, "validation", manifest.Map), "openAPIV3Schema", manifest.Map); schema != nil && len(common.Names) > 0 {
		common.Root = r.schema(schema, nil, Step{})
		crd.Versions = append(crd.Versions, common)
	} else {
		crd.Schemaless = common.Names
	}
	if crd.Name == "" {
		r.fail(node, "the %s has no metadata.name", Kind)
	}
	r.crds = append(r.crds, crd)
}

func replicasPaths(owner *manifest.Node) []string {
	if path := owner.Get("subresources", "scale", "specReplicasPath").Scalar(); path != "" {
		return []string{path}
	}
	return nil
}

func (r *reader) schema(node *manifest.Node, parent *Schema, step Step) *Schema {
	s := &Schema{Node: node, Parent: parent, Step: step}
	properties := r.get(node, "properties", manifest.Map).Children(manifest.Map)
	s.Children = make([]*Schema, 0, len(properties))
	for _, property := range properties {
		child := r.expect(property.Value, property.Key, manifest.Map)
		s.Children = append(s.Children, r.schema(child, s, Field(property.Key)))
	}
	// Either may have another form, a list or a boolean, that holds no default.
	if items := node.Get("items"); items.Is(manifest.Map) {
		s.Children = append(s.Children, r.schema(items, s, Items()))
	}
	if values := node.Get("additionalProperties"); values.Is(manifest.Map) {
		s.Children = append(s.Children, r.schema(values, s, Values()))
	}
	return s
}

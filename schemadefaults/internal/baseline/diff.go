package baseline

import (
	"reflect"
	"slices"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
)

// diffVersion returns the changes in one version of next, and whether released
// has that version at all.
func diffVersion(released, next crd.CRD, version string) (changes []Change, wasReleased bool) {
	// Only a CRD that does not prune can do without a schema. Any other is a patch.
	wasReleased = released.Root(version) != nil || released.PreservesUnknownFields && slices.Contains(released.Schemaless, version)
	if !wasReleased {
		return nil, false
	}
	d := differ{crd: next.Name, version: version}
	d.diffChildren(released.Root(version), next.Root(version), contents{anything: released.PreservesUnknownFields})
	return d.changes, true
}

// contents tells what an object can hold at a field, besides what the released
// schema of that field describes.
type contents struct {
	// anything is set if the API server has not pruned the field.
	anything bool

	// defaults holds the values that the new defaults, of the field and of its
	// ancestors, put there.
	defaults []*manifest.Node
}

type differ struct {
	crd, version string
	changes      []Change
}

// diffChildren compares the defaults below a field that an object can have.
// released is nil if the field is new.
//
// The API server applies a default only if the field's parent is in the object.
// So the walk enters a field only if a stored object can hold it, or if a default
// puts it there. The defaults inside a new, optional field change nothing.
func (d *differ) diffChildren(released, next *crd.Schema, parent contents) {
	for _, child := range next.Children {
		before := released.Child(child.Step)
		d.diffDefault(before, child)
		held := contents{
			anything: parent.anything || before == nil && storesUnlisted(released, child.Step),
			defaults: valuesAt(parent.defaults, child.Step),
		}
		if child.DefaultValue() != nil {
			held.defaults = append(held.defaults, child.Default().Value)
		}
		if before != nil || held.anything || len(held.defaults) > 0 {
			d.diffChildren(before, child, held)
		}
	}
	if released == nil {
		return
	}
	for _, before := range released.Children {
		if next.Child(before.Step) == nil {
			before.WalkDefaults(func(s *crd.Schema) { d.diffDefault(s, nil) })
		}
	}
}

// diffDefault records a Change if two schemas of one field differ in their
// defaults. One of them may be nil.
func (d *differ) diffDefault(released, next *crd.Schema) {
	old, current := released.DefaultValue(), next.DefaultValue()
	if reflect.DeepEqual(old, current) {
		return
	}
	if next == nil {
		next = released
	}
	path := next.Path()
	d.changes = append(d.changes, Change{CRD: d.crd, Version: d.version, Path: path.String(), Old: old, New: current, Steps: path})
}

// storesUnlisted reports whether an object that was stored under s can have a value
// at step, for which s has no child. s may be nil.
func storesUnlisted(s *crd.Schema, step crd.Step) bool {
	if s == nil {
		return false
	}
	_, isField := step.FieldName()
	switch {
	case preservesUnknownFields(s):
		return true
	case step == crd.Field("metadata") && isTrue(s, "x-kubernetes-embedded-resource"):
		return true
	case isField: // A map has become an object.
		return s.Child(crd.Values()) != nil || isTrue(s, "additionalProperties")
	}
	// An object has become a map.
	return step == crd.Values() && (len(s.Children) > 0 || isTrue(s, "additionalProperties"))
}

// preservesUnknownFields follows the API server, for which the mark on a list also
// holds for its items.
func preservesUnknownFields(s *crd.Schema) bool {
	return isTrue(s, "x-kubernetes-preserve-unknown-fields") || s.Step == crd.Items() && preservesUnknownFields(s.Parent)
}

func isTrue(s *crd.Schema, key string) bool { return s.Node.Get(key).Scalar() == "true" }

// valuesAt returns what lies one step down in each of values.
func valuesAt(values []*manifest.Node, step crd.Step) []*manifest.Node {
	name, isField := step.FieldName()
	var found []*manifest.Node
	for _, value := range values {
		for _, entry := range value.Entries {
			if !isField || entry.Key == name {
				found = append(found, entry.Value)
			}
		}
	}
	return found
}

package baseline

import (
	"cmp"
	"reflect"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
)

// diffVersion returns the changes in one version, which released defines and for
// which next has a schema.
func diffVersion(released, next crd.CRD, version string) []Change {
	d := differ{crd: next.Name, version: version}
	d.diffChildren(released.Root(version), next.Root(version), contents{anything: released.PreservesUnknownFields})
	return d.changes
}

// movesStorage reports whether next stores objects in another version than released.
func movesStorage(released, next crd.CRD) bool {
	return released.Storage != next.Storage && released.Defines(released.Storage) && next.Root(next.Storage) != nil
}

// diffStorage returns the changes that an object meets when its next write moves it
// to the storage version of next.
//
// The API server reads the object with the defaults of the version that it is stored
// in, and writes those values out. So a field that has a default there keeps its
// value, whatever the default in the new version, unless that version prunes it.
func diffStorage(released, next crd.CRD) []Change {
	from := released.Root(released.Storage)
	d := differ{
		crd: next.Name, version: next.Storage,
		movedFrom: released.Storage, readWith: cmp.Or(next.Root(released.Storage), from),
	}
	d.diffChildren(from, next.Root(next.Storage), contents{anything: released.PreservesUnknownFields})
	return d.changes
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

	// These are set only for a move of the storage version. They are the old one, and
	// the schema with which the upgraded CRD reads the objects that are stored in it.
	movedFrom string
	readWith  *crd.Schema

	changes []Change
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
		held := contents{
			anything: parent.anything || before == nil && storesUnlisted(released, child.Step),
			defaults: valuesAt(parent.defaults, child.Step),
		}
		if !d.isFilledBeforeMove(child) {
			d.diffDefault(before, child)
			if child.DefaultValue() != nil {
				held.defaults = append(held.defaults, child.Default().Value)
			}
		}
		d.diffNullable(before, child)
		if before != nil || held.anything || len(held.defaults) > 0 {
			d.diffChildren(before, child, held)
		}
	}
	if released == nil {
		return
	}
	for _, before := range released.Children {
		if next.Child(before.Step) != nil {
			continue
		}
		before.WalkDefaults(func(s *crd.Schema) {
			// A move loses a value that was filled in only if the field is pruned.
			if d.movedFrom == "" || d.isFilledBeforeMove(s) && !storesUnlisted(next, before.Step) {
				d.diffDefault(s, nil)
			}
		})
	}
}

// isFilledBeforeMove reports whether the old storage version has a default for the
// field of s.
func (d *differ) isFilledBeforeMove(s *crd.Schema) bool {
	return d.readWith != nil && d.readWith.At(s.Path()).DefaultValue() != nil
}

// diffDefault records a Change if two schemas of one field differ in their
// defaults. One of them may be nil.
func (d *differ) diffDefault(released, next *crd.Schema) {
	old, current := released.DefaultValue(), next.DefaultValue()
	switch {
	case reflect.DeepEqual(old, current):
	case d.movedFrom == "":
		d.record(cmp.Or(next, released), old, current, CauseDefault)
	case current != nil || next == nil: // Otherwise it is the old version that drops it.
		d.record(cmp.Or(next, released), old, current, CauseStorage)
	}
}

// diffNullable records a Change if a null that was stored now reads as the default.
// released may be nil.
func (d *differ) diffNullable(released, next *crd.Schema) {
	if released != nil && isTrue(released, "nullable") && !isTrue(next, "nullable") && next.DefaultValue() != nil {
		d.record(next, nil, next.DefaultValue(), CauseNullable)
	}
}

func (d *differ) record(field *crd.Schema, old, current any, cause Cause) {
	path := field.Path()
	d.changes = append(d.changes, Change{
		CRD: d.crd, Version: d.version, Path: path.String(), Old: old, New: current,
		Cause: cause, Steps: path, MovedFrom: d.movedFrom,
	})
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

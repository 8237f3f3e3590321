package crd

import (
	"slices"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
)

// Schema describes one field of a custom resource, or the items of a list, or
// the values of a map.
type Schema struct {
	Node     *manifest.Node
	Parent   *Schema // It is nil at the root.
	Step     Step    // It leads from Parent to here.
	Children []*Schema

	index map[Step]*Schema // Child builds it for a schema with many children.
}

// Child returns the schema one step down, or nil. s may be nil.
func (s *Schema) Child(step Step) *Schema {
	if s == nil {
		return nil
	}
	if len(s.Children) <= 64 {
		for _, child := range s.Children {
			if child.Step == step {
				return child
			}
		}
		return nil
	}
	if s.index == nil {
		s.index = make(map[Step]*Schema, len(s.Children))
		for _, child := range s.Children {
			s.index[child.Step] = child
		}
	}
	return s.index[step]
}

// Member returns the schema for the key name of an object or of a map, or nil.
func (s *Schema) Member(name string) *Schema {
	if field := s.Child(Field(name)); field != nil {
		return field
	}
	return s.Child(Values())
}

// Follow goes as far along path as it can, and returns the steps that are left.
func (s *Schema) Follow(path Path) (reached *Schema, rest Path) {
	for len(path) > 0 && s.Child(path[0]) != nil {
		s, path = s.Child(path[0]), path[1:]
	}
	return s, path
}

// Path returns the way from the root to s.
func (s *Schema) Path() Path {
	var path Path
	for ; s.Parent != nil; s = s.Parent {
		path = append(path, s.Step)
	}
	slices.Reverse(path)
	return path
}

// At returns the schema that path leads to from s, or nil.
func (s *Schema) At(path Path) *Schema {
	for _, step := range path {
		s = s.Child(step)
	}
	return s
}

// Default returns the default of s, or nil.
func (s *Schema) Default() *manifest.Entry { return s.Node.Entry(manifest.DefaultKey) }

// DefaultValue returns the value of the default of s, or nil if there is none.
// To the API server, "default: null" is none too. s may be nil.
func (s *Schema) DefaultValue() any {
	if s == nil || s.Default() == nil {
		return nil
	}
	return s.Default().Value.Value()
}

// Walk calls visit for s and everything below it, parents first.
func (s *Schema) Walk(visit func(*Schema)) {
	visit(s)
	for _, child := range s.Children {
		child.Walk(visit)
	}
}

// WalkDefaults is Walk for only the schemas that have a default. s may be nil.
func (s *Schema) WalkDefaults(visit func(*Schema)) {
	if s == nil {
		return
	}
	s.Walk(func(s *Schema) {
		if s.Default() != nil {
			visit(s)
		}
	})
}

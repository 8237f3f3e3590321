// Package markers reads skip markers from Go API types, without compiling them,
// and finds the marked fields in a CRD's schema.
package markers

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/token"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/kubetypes"
)

const (
	skipMarker        = "schemadefaults:skip"
	kubebuilderMarker = "kubebuilder:default:skip"
)

// Set is the markers of some Go packages, and which of them have found a field.
type Set struct {
	files    *token.FileSet
	packages []*goPackage
	markers  []*marker
	byField  map[*ast.Field]*marker
}

type marker struct {
	position  token.Position
	misread   bool // It is set if controller-gen takes this spelling for "default: true".
	used      bool
	whyUnused string // It is empty if no walk has come to the field.
}

// Select walks the Go type of a CRD's kind and its schema side by side. It
// returns the marked fields, and those where controller-gen may have written
// "default: true" for a marker.
func (s *Set) Select(c crd.CRD, version crd.Version) (marked, misread []*crd.Schema) {
	w := walker{Set: s, crdVersion: c.Name + "/" + version.Names[0]}
	for _, pkg := range s.packages {
		if (pkg.group == c.Group || pkg.group == "") && slices.Contains(version.Names, pkg.version) {
			w.walk(pkg.types[c.Kind], version.Root)
		}
	}
	return w.marked, w.misread
}

// Check returns an error that names each marker that Select has never used.
func (s *Set) Check() error {
	var errs []error
	for _, m := range s.markers {
		if !m.used {
			errs = append(errs, fmt.Errorf("%s: %s", m.position, cmp.Or(m.whyUnused,
				"the marked field is in no CRD of the input; one must have the group, version and kind of a type that holds it")))
		}
	}
	return errors.Join(errs...)
}

// walker collects the marked fields of one version of a CRD.
type walker struct {
	*Set
	marked, misread []*crd.Schema
	crdVersion      string
}

// member is a field of a struct or of one that it inlines, or else a whole
// inlined struct whose source was not loaded.
type member struct {
	name     string // This is the JSON name. It is empty for a whole struct.
	external string // This is the import path and name of a type that was not loaded.
	goType   goType
	markers  []*marker // These are its own, and those of the fields that inline it.
}

func (w *walker) walk(t goType, schema *crd.Schema) {
	if schema == nil {
		return
	}
	t, _ = w.resolve(t)
	switch expr := t.expr.(type) {
	case *ast.ArrayType:
		t.expr = expr.Elt
		w.walk(t, schema.Child(crd.Items()))
	case *ast.MapType:
		t.expr = expr.Value
		w.walk(t, schema.Child(crd.Values()))
	case *ast.StructType:
		members := w.members(t, schema, nil, nil)
		for _, m := range members {
			if m.name != "" {
				w.selectField(m, schema)
			} else if len(m.markers) > 0 {
				w.selectInlined(m, members, schema)
			}
		}
	}
}

// members lists the members of the struct t, which the structs in outer inline.
func (w *walker) members(t goType, schema *crd.Schema, inherited []*marker, outer []ast.Expr) []member {
	structType, ok := t.expr.(*ast.StructType)
	if !ok || slices.Contains(outer, t.expr) {
		return nil
	}
	var members []member
	for _, field := range structType.Fields.List {
		m := member{goType: goType{expr: field.Type, file: t.file, pkg: t.pkg}, markers: inherited}
		own := w.byField[field]
		if own != nil {
			m.markers = append(slices.Clip(inherited), own)
		}
		name, inline := jsonName(field)
		if name == "-" {
			continue
		}
		holder := schema // This is where controller-gen puts the default of an inlined field.
		if !inline {
			m.name, holder = name, schema.Child(crd.Field(name))
		}
		if own != nil && own.misread && holder != nil {
			w.misread = append(w.misread, holder)
		}
		definition, external := w.resolve(m.goType)
		if m.external = external; inline && external == "" {
			members = append(members, w.members(definition, schema, m.markers, append(outer, t.expr))...)
		} else {
			members = append(members, m)
		}
	}
	return members
}

// jsonName returns "-" for a field that is left out.
func jsonName(field *ast.Field) (name string, inline bool) {
	var tag string
	if field.Tag != nil {
		tag, _ = strconv.Unquote(field.Tag.Value) // The parser has checked it.
	}
	name, options, _ := strings.Cut(reflect.StructTag(tag).Get("json"), ",")
	switch {
	case slices.Contains(strings.Split(options, ","), "inline"), name == "" && len(field.Names) == 0:
		return "", true
	case name == "":
		return field.Names[0].Name, false
	}
	return name, false
}

func (w *walker) selectField(m member, parent *crd.Schema) {
	schema := parent.Child(crd.Field(m.name))
	for _, mark := range m.markers {
		if schema == nil {
			mark.whyUnused = "in " + w.crdVersion + ", " + parent.Explain(crd.Path{crd.Field(m.name)}).Text
			continue
		}
		mark.used = true
		w.marked = append(w.marked, schema)
	}
	w.walk(m.goType, schema)
}

// selectInlined selects the fields of a struct whose source was not loaded: those that
// no other member accounts for, which includes any that the table is too old for.
func (w *walker) selectInlined(m member, members []member, schema *crd.Schema) {
	var others []string
	var unknown string
	for _, other := range members {
		fields := kubetypes.Fields(other.external)
		switch {
		case other.name != "":
			others = append(others, other.name)
		case len(other.markers) > 0:
		case fields == nil:
			unknown = other.external
		default:
			others = append(others, fields...)
		}
	}
	known := kubetypes.Fields(m.external)
	for _, mark := range m.markers {
		if unknown != "" && known == nil {
			mark.whyUnused = fmt.Sprintf("cannot tell the fields of %s from those of %s; add -markers for the source of either", m.external, unknown)
		} else {
			mark.used = true
		}
	}
	for _, child := range schema.Children {
		name, _ := child.Step.FieldName()
		if !slices.Contains(others, name) && (unknown == "" || slices.Contains(known, name)) {
			w.marked = append(w.marked, child)
		}
	}
}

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
	position token.Position
	misread  bool // controller-gen takes this spelling for "default: true"
	used     bool
	problem  string // why it could not be used
}

// Select walks the Go type of a CRD's kind and its schema side by side. It
// returns the marked fields, and those where controller-gen may have written
// "default: true" for a marker.
func (s *Set) Select(c crd.CRD, version crd.Version) (marked, misread []*crd.Schema) {
	w := walker{Set: s, where: c.Name + "/" + version.Names[0]}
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
			errs = append(errs, fmt.Errorf("%s: %s", m.position, cmp.Or(m.problem,
				"the marked field is in no CRD of the input; one must have the group, version and kind of a type that holds it")))
		}
	}
	return errors.Join(errs...)
}

type walker struct {
	*Set
	marked, misread []*crd.Schema
	where           string
}

// member is a field of a struct or of one that it inlines, or else a whole
// inlined struct whose source was not loaded.
type member struct {
	name     string // in JSON; empty for a whole struct
	external string // the full name of that struct
	goType   goType
	marks    []*marker // its own, and those of the fields that inline it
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
				w.field(m, schema)
			} else if len(m.marks) > 0 {
				w.inlined(m, members, schema)
			}
		}
	}
}

// members lists the members of the struct t, which the structs in outer inline.
func (w *walker) members(t goType, schema *crd.Schema, marks []*marker, outer []ast.Expr) []member {
	structType, ok := t.expr.(*ast.StructType)
	if !ok || slices.Contains(outer, t.expr) {
		return nil
	}
	var members []member
	for _, field := range structType.Fields.List {
		m := member{goType: goType{expr: field.Type, file: t.file, pkg: t.pkg}, marks: marks}
		own := w.byField[field]
		if own != nil {
			m.marks = append(slices.Clip(marks), own)
		}
		name, inline := jsonName(field)
		if name == "-" {
			continue
		}
		holder := schema // controller-gen puts the default of an inlined field here
		if !inline {
			m.name, holder = name, schema.Child(crd.Field(name))
		}
		if own != nil && own.misread && holder != nil {
			w.misread = append(w.misread, holder)
		}
		definition, external := w.resolve(m.goType)
		if m.external = external; inline && external == "" {
			members = append(members, w.members(definition, schema, m.marks, append(outer, t.expr))...)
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
		tag, _ = strconv.Unquote(field.Tag.Value) // the parser has checked it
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

func (w *walker) field(m member, parent *crd.Schema) {
	schema := parent.Child(crd.Field(m.name))
	for _, mark := range m.marks {
		if schema == nil {
			mark.problem = "in " + w.where + ", " + parent.Explain(crd.Path{crd.Field(m.name)}).Text
			continue
		}
		mark.used = true
		w.marked = append(w.marked, schema)
	}
	w.walk(m.goType, schema)
}

// inlined selects the fields of a struct whose source was not loaded: those that
// no other member accounts for, which includes any that the table is too old for.
func (w *walker) inlined(m member, members []member, schema *crd.Schema) {
	var others []string
	var unknown string
	for _, other := range members {
		fields := kubetypes.Fields(other.external)
		switch {
		case other.name != "":
			others = append(others, other.name)
		case len(other.marks) > 0:
		case fields == nil:
			unknown = other.external
		default:
			others = append(others, fields...)
		}
	}
	known := kubetypes.Fields(m.external)
	for _, mark := range m.marks {
		if unknown != "" && known == nil {
			mark.problem = fmt.Sprintf("cannot tell the fields of %s from those of %s; add -markers for the source of either", m.external, unknown)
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

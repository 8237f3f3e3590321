package main

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
)

// fieldComments holds the doc comments of struct fields, by import path and then
// by "Type.Field". Defaults are declared in comments, which reflection cannot see.
type fieldComments map[string]map[string]string

// defaults returns the JSON of the default that controller-gen writes for each
// field of t that has one, by the field's JSON name.
func (c fieldComments) defaults(t reflect.Type) (map[string]string, error) {
	defaults := map[string]string{}
	for name, f := range fields(t) {
		if err := c.load(f.owner.PkgPath()); err != nil {
			return nil, err
		}
		for line := range strings.Lines(c[f.owner.PkgPath()][f.owner.Name()+"."+f.Name]) {
			text, found := strings.CutPrefix(strings.Replace(line, "+kubebuilder:", "+", 1), "+default=")
			if !found {
				continue
			}
			var value any
			if err := json.Unmarshal([]byte(text), &value); err != nil {
				return nil, fmt.Errorf("the default of %s.%s, %s, is not JSON: %w", f.owner, f.Name, strings.TrimSpace(text), err)
			}
			defaults[name] = manifest.Format(value)
		}
	}
	return defaults, nil
}

// load reads a package once. Kubernetes declares its API types in types.go.
func (c fieldComments) load(importPath string) error {
	if c[importPath] != nil {
		return nil
	}
	pkg, err := build.Import(importPath, ".", build.FindOnly)
	if err != nil {
		return err
	}
	file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(pkg.Dir, "types.go"), nil, parser.ParseComments)
	if err != nil {
		return err
	}
	c[importPath] = map[string]string{}
	for node := range ast.Preorder(file) {
		spec, ok := node.(*ast.TypeSpec)
		if !ok {
			continue
		}
		if structType, ok := spec.Type.(*ast.StructType); ok {
			for _, f := range structType.Fields.List {
				for _, name := range f.Names {
					c[importPath][spec.Name.Name+"."+name.Name] = f.Doc.Text()
				}
			}
		}
	}
	return nil
}

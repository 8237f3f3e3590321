package markers

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// goPackage is the Go files of one folder.
type goPackage struct {
	name, importPath string
	group, version   string // These name the API that the package declares, if it says so.
	types            map[string]goType
}

// goType is a type expression and the file that gives its names their meaning.
type goType struct {
	expr ast.Expr
	file *ast.File
	pkg  *goPackage
}

// Load reads the Go files in and below dirs. It is an error if one of dirs holds
// no marker.
func Load(dirs []string) (*Set, error) {
	s := &Set{files: token.NewFileSet(), byField: map[*ast.Field]*marker{}}
	markersIn := map[string]int{} // The keys are absolute folders, as dirs may overlap.
	for _, dir := range dirs {
		found := 0
		// The separator makes the walk follow dir if it is a link.
		// "./..." is how controller-gen's paths are written.
		top := filepath.Clean(strings.TrimSuffix(dir, "...")) + string(filepath.Separator)
		err := filepath.WalkDir(top, func(folder string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.IsDir() {
				return err
			}
			if name := entry.Name(); folder != top && (isHidden(name) || name == "vendor" || name == "testdata") {
				return filepath.SkipDir
			}
			absolute, err := filepath.Abs(folder)
			if _, loaded := markersIn[absolute]; err == nil && !loaded {
				before := len(s.markers)
				err = s.loadPackage(folder, importPath(absolute))
				markersIn[absolute] = len(s.markers) - before
			}
			found += markersIn[absolute]
			return err
		})
		if err != nil {
			return nil, err
		}
		if found == 0 {
			return nil, fmt.Errorf("%s: no Go field here or below is marked +%s", dir, skipMarker)
		}
	}
	return s, nil
}

// isHidden reports whether the go command ignores a file or folder.
func isHidden(name string) bool { return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "_") }

// importPath returns the import path of an absolute folder, or "" outside a module.
func importPath(folder string) string {
	if goMod, err := os.ReadFile(filepath.Join(folder, "go.mod")); err == nil {
		for line := range strings.Lines(string(goMod)) {
			if words := strings.Fields(line); len(words) > 1 && words[0] == "module" {
				return strings.Trim(words[1], `"`)
			}
		}
	}
	if parent := filepath.Dir(folder); parent != folder {
		if prefix := importPath(parent); prefix != "" {
			return path.Join(prefix, filepath.Base(folder))
		}
	}
	return ""
}

func (s *Set) loadPackage(folder, importPath string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	pkg := &goPackage{importPath: importPath, types: map[string]goType{}}
	for _, entry := range entries {
		name := entry.Name()
		if entry.IsDir() || isHidden(name) || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(s.files, filepath.Join(folder, name), nil, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		if file.Name.Name == "main" {
			continue // This is a generator that lives beside the types.
		}
		pkg.name = file.Name.Name
		pkg.addTypes(file)
		if err := s.readComments(file, pkg); err != nil {
			return err
		}
	}
	if pkg.version == "" {
		pkg.version = pkg.name
	}
	s.packages = append(s.packages, pkg)
	return nil
}

func (p *goPackage) addTypes(file *ast.File) {
	for _, decl := range file.Decls {
		if decl, ok := decl.(*ast.GenDecl); ok {
			for _, spec := range decl.Specs {
				if spec, ok := spec.(*ast.TypeSpec); ok {
					p.types[spec.Name.Name] = goType{expr: spec.Type, file: file, pkg: p}
				}
			}
		}
	}
}

func (s *Set) readComments(file *ast.File, pkg *goPackage) error {
	for _, group := range file.Comments {
		for _, comment := range group.List {
			text, isMarker := strings.CutPrefix(strings.Trim(comment.Text, "/* \t\r\n"), "+")
			if !isMarker {
				continue
			}
			name, value, hasValue := strings.Cut(text, "=")
			value = strings.Trim(value, "\" \t")
			switch name := strings.TrimSpace(strings.TrimSuffix(name, ":")); {
			case name == "groupName":
				pkg.group = value
			case name == "versionName":
				pkg.version = value
			case name == skipMarker || name == kubebuilderMarker || strings.HasPrefix(name, "schemadefaults:"):
				field := markedField(file, group, comment)
				position := s.files.Position(comment.Pos())
				if name != skipMarker && name != kubebuilderMarker || hasValue && value != "true" {
					return fmt.Errorf("%s: unknown marker +%s; write +%s", position, text, skipMarker)
				}
				if field == nil {
					return fmt.Errorf("%s: +%s is not on a struct field", position, text)
				}
				if s.byField[field] == nil {
					s.byField[field] = &marker{position: position}
					s.markers = append(s.markers, s.byField[field])
				}
				if strings.HasPrefix(text, kubebuilderMarker) {
					s.byField[field].misread = true
				}
			}
		}
	}
	return nil
}

// markedField returns the field that a comment is beside or above. As for
// controller-gen, an empty line may lie between.
func markedField(file *ast.File, group *ast.CommentGroup, comment *ast.Comment) *ast.Field {
	var marked *ast.Field
	ast.Inspect(file, func(node ast.Node) bool {
		if node == nil || comment.Pos() < node.Pos() || node.End() <= comment.Pos() {
			return false
		}
		if structType, ok := node.(*ast.StructType); ok {
			marked = nil
			for _, field := range structType.Fields.List {
				if field.Comment == group || field.Pos() > comment.Pos() {
					marked = field
					break
				}
			}
		}
		return true
	})
	return marked
}

// resolve follows pointers and names to the type's definition. For a type from a
// package that was not loaded, it returns a nil expression and the full name.
func (s *Set) resolve(t goType) (definition goType, external string) {
	for range 100 { // Source that does not compile can define a name by itself.
		switch expr := t.expr.(type) {
		case *ast.StarExpr:
			t.expr = expr.X
		case *ast.ParenExpr:
			t.expr = expr.X
		case *ast.IndexExpr:
			t.expr = expr.X
		case *ast.IndexListExpr:
			t.expr = expr.X
		case *ast.Ident:
			t = t.pkg.types[expr.Name]
		case *ast.SelectorExpr:
			pkg, importPath := s.imported(t.file, fmt.Sprint(expr.X))
			if pkg == nil {
				return goType{}, importPath + "." + expr.Sel.Name
			}
			t = pkg.types[expr.Sel.Name]
		default:
			return t, ""
		}
	}
	return goType{}, ""
}

// imported returns the package that file knows by name, if it was loaded.
func (s *Set) imported(file *ast.File, name string) (*goPackage, string) {
	for _, spec := range file.Imports {
		importPath, _ := strconv.Unquote(spec.Path.Value) // The parser has checked it.
		var pkg *goPackage
		declared := path.Base(importPath)
		if i := slices.IndexFunc(s.packages, func(p *goPackage) bool { return p.importPath == importPath }); i >= 0 {
			pkg, declared = s.packages[i], s.packages[i].name
		}
		if spec.Name != nil {
			declared = spec.Name.Name
		}
		if declared == name {
			return pkg, importPath
		}
	}
	return nil, name
}

package endstate

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Path names a field, as in "spec.containers[name=app].image" or
// "metadata.labels[example.com/tier]". The order of a list is never compared,
// so an item has no index. It is named by its name, or a condition by its type,
// and other items share the path of their list.
type Path string

var stepPattern = regexp.MustCompile(`\[[^\]]*\]|\.?[^.\[]+`)

func (p Path) child(key string) Path {
	switch {
	case key == "" || strings.ContainsAny(key, "./["):
		return p + "[" + Path(key) + "]"
	case p == "":
		return Path(key)
	}
	return p + "." + Path(key)
}

// steps returns the parts of p, each with its dot or its brackets.
func (p Path) steps() []string { return stepPattern.FindAllString(string(p), -1) }

func isItem(step string) bool {
	return strings.HasPrefix(step, "[name=") || strings.HasPrefix(step, "[type=")
}

// Contains reports whether other is p, or a field below it.
func (p Path) Contains(other Path) bool {
	rest, ok := strings.CutPrefix(string(other), string(p))
	return ok && (p == "" || rest == "" || rest[0] == '.' || rest[0] == '[')
}

// fields holds the leaves of one or more objects. Each path has its values in
// sorted order, as they are printed.
type fields map[Path][]string

// bookkeeping is what the server changes with every write, or in every run.
var bookkeeping = []Path{
	"metadata.uid", "metadata.resourceVersion", "metadata.generation", "metadata.managedFields", "metadata.creationTimestamp",
}

// add adds the leaves of value. Each string and key goes through mask.
func (f fields) add(path Path, value any, mask func(string) string) {
	if slices.Contains(bookkeeping, path) {
		return
	}
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, child := range value {
			// The schema of a CRD can have more fields than all other objects together.
			if key != "openAPIV3Schema" {
				f.add(path.child(mask(key)), child, mask)
			}
		}
	case []any:
		for _, item := range value {
			f.add(path+Path(mask(itemStep(item))), item, mask)
		}
	case string:
		f.insert(path, strconv.Quote(mask(value)))
	default:
		f.insert(path, fmt.Sprint(value))
	}
}

func (f fields) insert(path Path, value string) {
	i, _ := slices.BinarySearch(f[path], value)
	f[path] = slices.Insert(f[path], i, value)
}

func itemStep(item any) string {
	object, _ := item.(map[string]any)
	if conditionType, ok := object["type"].(string); ok && object["status"] != nil {
		return "[type=" + conditionType + "]"
	}
	if name, ok := object["name"].(string); ok {
		return "[name=" + name + "]"
	}
	return ""
}

// nonzero returns the values at path without the zeros. Whether a zero is stored
// or left out depends on the patches that an object has had, and Go code reads
// both alike.
func (f fields) nonzero(path Path) []string {
	return slices.DeleteFunc(slices.Clone(f[path]), func(value string) bool {
		return value == `""` || value == "0" || value == "false"
	})
}

// has reports whether there is a leaf at or below path.
func (f fields) has(path Path) bool {
	for leaf := range f {
		if path.Contains(leaf) {
			return true
		}
	}
	return false
}

// text returns the values at path for a person to read.
func (f fields) text(path Path) string {
	switch values := f[path]; {
	case len(values) == 1:
		return values[0]
	case len(values) > 1:
		return "[" + strings.Join(values, ", ") + "]"
	case f.has(path):
		return "set"
	}
	return "unset"
}

// pathsOf returns every path that any of all has, in order.
func pathsOf(all ...fields) []Path {
	union := fields{}
	for _, f := range all {
		maps.Copy(union, f)
	}
	return slices.Sorted(maps.Keys(union))
}

// Change is what one write did to one field.
type Change struct {
	Path     Path
	From, To string
}

// Changes returns the fields in which two states of one object differ, apart
// from the server's bookkeeping.
func Changes(old, updated map[string]any) (changes []Change) {
	before, after, verbatim := fields{}, fields{}, func(s string) string { return s }
	before.add("", old, verbatim)
	after.add("", updated, verbatim)
	for _, path := range pathsOf(before, after) {
		if !slices.Equal(before[path], after[path]) {
			changes = append(changes, Change{path, before.text(path), after.text(path)})
		}
	}
	return changes
}

// MovesTime reports whether the change only replaces one time with another.
func (c Change) MovesTime() bool { return maskTimes(c.From) == maskTimes(c.To) }

package crd

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Step leads from a schema to one of its children.
type Step struct {
	name    string
	isField bool
}

// Field is the step to a property.
func Field(name string) Step { return Step{name: name, isField: true} }

// Items is the step to the items of a list.
func Items() Step { return Step{name: "[]"} }

// Values is the step to the values of a map.
func Values() Step { return Step{name: "{}"} }

// AnyField is the wildcard *, which stands for one field.
func AnyField() Step { return Step{name: "*"} }

// AnyFields is the wildcard **, which stands for any number of steps.
func AnyFields() Step { return Step{name: "**"} }

func isWildcard(name string) bool { return name == "*" || name == "**" }

// FieldName returns the name of the property that s leads to, if it is one.
func (s Step) FieldName() (string, bool) { return s.name, s.isField }

// Keys returns the keys that s stands for in an OpenAPI schema.
func (s Step) Keys() []string {
	switch s {
	case Items():
		return []string{"items"}
	case Values():
		return []string{"additionalProperties"}
	}
	return []string{"properties", s.name}
}

// Path names a field of a custom resource, as in spec.groups[].template. The
// empty Path is the whole resource.
type Path []Step

// HasWildcard reports whether p can name several fields.
func (p Path) HasWildcard() bool {
	return slices.Contains(p, AnyField()) || slices.Contains(p, AnyFields())
}

// Covers reports whether field is one that p names, or is below one.
func (p Path) Covers(field Path) bool {
	switch {
	case len(p) == 0:
		return true
	case p[0] == AnyFields():
		return p[1:].Covers(field) || len(field) > 0 && p.Covers(field[1:])
	case len(field) == 0:
		return false
	case p[0] == AnyField() && field[0] != Items():
		// The [] or {} after a field may be left to the wildcard, and the key of a
		// map counts as a field, as it looks like one in an object.
		for field = field[1:]; !p[1:].Covers(field); field = field[1:] {
			if len(field) == 0 || field[0].isField {
				return false
			}
		}
		return true
	}
	return p[0] == field[0] && p[1:].Covers(field[1:])
}

// needsQuotes reports whether a name that holds r must be quoted.
func needsQuotes(r rune) bool {
	return strings.ContainsRune(`.[]{}":,`, r) || unicode.IsSpace(r) || !unicode.IsPrint(r) || r == utf8.RuneError
}

// String returns p in the form that ParsePath reads.
func (p Path) String() string {
	if len(p) == 0 {
		return "."
	}
	var text strings.Builder
	for i, step := range p {
		if step.isField && i > 0 {
			text.WriteByte('.')
		}
		if step.isField && (step.name == "" || isWildcard(step.name) || strings.ContainsFunc(step.name, needsQuotes)) {
			text.WriteString(strconv.Quote(step.name))
		} else {
			text.WriteString(step.name)
		}
	}
	return text.String()
}

// ParsePath reads a path. It allows the leading dot and the [*] of JSONPath.
func ParsePath(text string) (Path, error) {
	if text == "" {
		return nil, errors.New("it names no field")
	}
	var path Path
	for rest := strings.TrimPrefix(text, "."); rest != ""; {
		switch {
		case strings.HasPrefix(rest, "[]"), strings.HasPrefix(rest, "[*]"):
			path, rest = append(path, Items()), rest[strings.IndexByte(rest, ']')+1:]
			continue
		case strings.HasPrefix(rest, "{}"):
			path, rest = append(path, Values()), rest[len("{}"):]
			continue
		case rest[0] == '[' || rest[0] == '{':
			return nil, fmt.Errorf("unexpected %q; write [] for the items of a list, and {} for the values of a map", rest)
		case len(path) == 0:
		case rest[0] == '.':
			rest = rest[1:]
		default:
			return nil, fmt.Errorf("unexpected %q; give one path at a time, and quote a name that holds punctuation", rest)
		}
		name, after, err := cutName(rest)
		if err != nil {
			return nil, err
		}
		step := Step{name: name, isField: rest[0] == '"' || !isWildcard(name)}
		path, rest = append(path, step), after
	}
	return path, nil
}

func cutName(text string) (name, rest string, err error) {
	if strings.HasPrefix(text, `"`) {
		quoted, err := strconv.QuotedPrefix(text)
		if err != nil {
			return "", "", fmt.Errorf("bad quoted name %s", text)
		}
		name, err = strconv.Unquote(quoted)
		return name, text[len(quoted):], err
	}
	end := strings.IndexFunc(text, needsQuotes)
	if end < 0 {
		end = len(text)
	}
	if end == 0 {
		return "", "", errors.New("a field name is missing")
	}
	return text[:end], text[end:], nil
}

package manifest

import (
	"bytes"
	"slices"
	"sort"
	"strings"
)

// placeholder starts the filler for a directive that stands for a value. It is
// a private-use character, and shorter than the shortest directive.
const placeholder = "\ue000"

const pinnedByHelm = "a Helm directive is part of it"

// directive is one {{ action }} of a Helm template.
type directive struct {
	span
	text   string
	filler string // empty if it was masked as a comment
}

// directives are in the order of the text.
type directives []directive

// maskDirectives returns a copy of text in which each directive is overwritten
// with YAML of the same length: a comment where it stands for whole lines or for
// nothing, and a word where it stands for a value.
func maskDirectives(text []byte) ([]byte, directives) {
	found := findDirectives(text)
	if len(found) == 0 {
		return text, nil
	}
	masked := bytes.Clone(text)
	opensLine := make([]bool, len(found)) // at most other directives come before it
	for i, d := range found {
		indent, first := indentBefore(text, d.start)
		opensLine[i] = first || i > 0 && opensLine[i-1] && indent == found[i-1].end
		for at := d.start; at < d.end; at++ {
			if c := masked[at]; c != '\n' && c != '\r' {
				masked[at] = ' '
			}
		}
	}
	// Backwards, so that what follows a directive on its line is settled.
	restIsComment, next := false, -1
	for i := len(found) - 1; i >= 0; i-- {
		d := &found[i]
		after := skipBlanks(text, d.end)
		endsLine := atLineEnd(text, after) || text[after] == '#' || after == next && restIsComment
		restIsComment, next = endsLine && (d.writesNoWord() || opensLine[i]), d.start
		if restIsComment {
			masked[d.start+1] = '#' // a comment needs a space before it
			if startsLine(text, d.start) {
				masked[d.start] = '#'
			}
			continue
		}
		width := lineEnd(text[:d.end], d.start) - d.start
		if width >= len(placeholder) {
			d.filler = placeholder + strings.Repeat("_", width-len(placeholder))
			copy(masked[d.start:], d.filler)
		}
	}
	return masked, found
}

func startsLine(text []byte, at int) bool {
	_, starts := indentBefore(text, at)
	return starts
}

func findDirectives(text []byte) directives {
	var found directives
	for at := 0; ; {
		i := bytes.Index(text[at:], []byte("{{"))
		if i < 0 {
			return found
		}
		start := at + i
		if at = directiveEnd(text, start+len("{{")); at < 0 {
			return found
		}
		found = append(found, directive{span: span{start, at}, text: string(text[start:at])})
	}
}

// directiveEnd looks past the braces in strings and comments. It returns -1 for
// a directive that is never closed.
func directiveEnd(text []byte, at int) int {
	for at < len(text) {
		switch rest := text[at:]; {
		case bytes.HasPrefix(rest, []byte("}}")):
			return at + len("}}")
		case bytes.HasPrefix(rest, []byte("/*")):
			i := bytes.Index(rest, []byte("*/"))
			if i < 0 {
				return -1
			}
			at += i + len("*/")
		case rest[0] == '"' || rest[0] == '`':
			at = quotedEnd(text, at)
		default:
			at++
		}
	}
	return -1
}

// isControl reports whether d writes nothing.
func (d directive) isControl() bool {
	action := strings.TrimLeft(d.text, "{- \t\r\n")
	switch action[:strings.IndexAny(action, " \t\r\n(-}")] {
	case "if", "else", "end", "range", "with", "define":
		return true
	}
	return strings.HasPrefix(action, "/*") || strings.HasPrefix(action, "$") && strings.Contains(action, ":=")
}

func (d directive) writesNoWord() bool {
	return d.isControl() || strings.Contains(d.text, "nindent")
}

// from returns the directives that end after an offset.
func (ds directives) from(at int) directives {
	return ds[sort.Search(len(ds), func(i int) bool { return ds[i].end > at }):]
}

// restore puts the directives back into a scalar that starts at an offset.
func (ds directives) restore(scalar string, at int) string {
	var restored strings.Builder
	for _, d := range ds.from(at) {
		if !strings.Contains(scalar, placeholder) {
			break
		}
		if d.filler == "" {
			continue
		}
		before, after, found := strings.Cut(scalar, d.filler)
		if !found {
			break
		}
		restored.WriteString(before + d.text)
		scalar = after
	}
	return restored.String() + scalar
}

// shape reports whether a directive is inside an entry, or may add to its value,
// or may add keys to the map that its removal would turn into {}.
func (ds directives) shape(text []byte, site *Site, value *Node) bool {
	later := ds.from(site.start)
	if len(later) > 0 && later[0].start < site.end {
		return true
	}
	if len(ds) == 0 || !site.only && !value.Is(Null) && !value.Is(List) && !value.Is(Map) {
		return false
	}
	next := skipFiller(text, site.end)
	for _, d := range later {
		if d.start >= next {
			break
		}
		if !d.isControl() {
			return true
		}
	}
	next = site.start
	for _, d := range slices.Backward(ds[:len(ds)-len(later)]) {
		if !site.only || d.filler != "" || skipFiller(text[:next], d.end) < next {
			break
		}
		if !d.isControl() {
			return true
		}
		next = d.start
	}
	return false
}

// mentionsHelm reports whether text holds a directive that only Helm would fill
// in. In quotes, one is valid YAML and so is not masked.
func mentionsHelm(text []byte) bool {
	for _, d := range findDirectives(text) {
		for _, word := range []string{".Values", ".Release", ".Chart", ".Capabilities", "include "} {
			if strings.Contains(d.text, word) {
				return true
			}
		}
	}
	return false
}

// isTemplate reports whether a directive starts its line or a value. Those
// that are only mentioned in a description do not make text a template.
func (ds directives) isTemplate(text []byte) bool {
	for _, d := range ds {
		at, first := indentBefore(text, d.start)
		if first || strings.IndexByte(`:-"`, text[at-1]) >= 0 {
			return true
		}
	}
	return false
}

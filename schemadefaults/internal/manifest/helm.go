package manifest

import (
	"bytes"
	"sort"
	"strings"
)

// A Helm template is not YAML until it is rendered, and rendering needs the chart's
// values. So a template is read by masking: each {{ directive }} is overwritten
// with YAML of the same length, and the result is parsed. As no offset moves, a
// default that is found in the masked text can be cut out of the original.
//
// A directive is masked in one of two ways:
//
//	{{- if .Values.crds }}               a comment, as it has its line to itself
//	labels: {{ toYaml . | nindent 4 }}   a comment, as it writes on later lines
//	name: {{ .Values.name }}             a word, as it stands for a value or part of one
//
// A comment runs to the end of its line, so a directive that has anything but
// comments after it is always a word. After parsing, each word is replaced by its
// directive, so that findings show what the author wrote.
//
// All branches of an "if" are thus read as one, and what an "include" writes is not
// seen. helmdefaults.go finds the defaults that cannot safely be cut for that reason.

// maskPrefix starts the word that masks a directive. It is a private-use character,
// which a schema is unlikely to hold, and is shorter than the shortest directive.
const maskPrefix = "\ue000"

// directive is one {{ action }} of a Helm template.
type directive struct {
	span
	text     string
	maskWord string // It is empty if the directive is not masked as a word.
}

// directives are in the order of the text.
type directives []directive

// maskDirectives returns a copy of text in which each directive is masked.
func maskDirectives(text []byte) ([]byte, directives) {
	found := findDirectives(text)
	if len(found) == 0 {
		return text, nil
	}
	masked := bytes.Clone(text)
	// A directive opens its line if only blanks and other directives come before it.
	opensLine := make([]bool, len(found))
	for i, d := range found {
		indent, first := indentBefore(text, d.start)
		opensLine[i] = first || i > 0 && opensLine[i-1] && indent == found[i-1].end
		// Line breaks inside a directive stay, so that errors name the right line.
		for at := d.start; at < d.end; at++ {
			if c := masked[at]; c != '\n' && c != '\r' {
				masked[at] = ' '
			}
		}
	}
	// Whether a directive can be a comment depends on the one after it on its line,
	// so this goes backwards.
	nextIsComment, nextStart := false, -1
	for i := len(found) - 1; i >= 0; i-- {
		d := &found[i]
		after := skipBlanks(text, d.end)
		endsLine := atLineEnd(text, after) || text[after] == '#' || after == nextStart && nextIsComment
		isComment := endsLine && (d.writesNothingOnItsLine() || opensLine[i])
		nextIsComment, nextStart = isComment, d.start
		if isComment {
			// In YAML, a "#" after other text starts a comment only after a space.
			masked[d.start+1] = '#'
			if startsLine(text, d.start) {
				masked[d.start] = '#'
			}
			continue
		}
		// The word covers only the first line of a directive that has several.
		width := lineEnd(text[:d.end], d.start) - d.start
		if width >= len(maskPrefix) {
			d.maskWord = maskPrefix + strings.Repeat("_", width-len(maskPrefix))
			copy(masked[d.start:], d.maskWord)
		}
	}
	return masked, found
}

// findDirectives stops at a directive that is never closed.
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

// writesNothing reports whether d is a control action, a comment or the declaration
// of a variable.
func (d directive) writesNothing() bool {
	action := strings.TrimLeft(d.text, "{- \t\r\n")
	switch action[:strings.IndexAny(action, " \t\r\n(-}")] {
	case "if", "else", "end", "range", "with", "define":
		return true
	}
	return strings.HasPrefix(action, "/*") || strings.HasPrefix(action, "$") && strings.Contains(action, ":=")
}

// writesNothingOnItsLine also holds for the output of nindent, which starts with a
// line break.
func (d directive) writesNothingOnItsLine() bool {
	return d.writesNothing() || strings.Contains(d.text, "nindent")
}

// endingAfter returns the directives that end after an offset.
func (ds directives) endingAfter(at int) directives {
	return ds[sort.Search(len(ds), func(i int) bool { return ds[i].end > at }):]
}

// restore puts the directives back into a scalar that starts at an offset. The words
// in the scalar are in the order of the directives that follow that offset.
func (ds directives) restore(scalar string, at int) string {
	var restored strings.Builder
	for _, d := range ds.endingAfter(at) {
		if !strings.Contains(scalar, maskPrefix) {
			break
		}
		if d.maskWord == "" {
			continue
		}
		before, after, found := strings.Cut(scalar, d.maskWord)
		if !found {
			break
		}
		restored.WriteString(before + d.text)
		scalar = after
	}
	return restored.String() + scalar
}

// isTemplate reports whether a directive starts its line or a value. Those that are
// only mentioned in a description do not make text a template. It decides which
// error to give for text that parses neither as it is nor masked.
func (ds directives) isTemplate(text []byte) bool {
	for _, d := range ds {
		at, first := indentBefore(text, d.start)
		if first || strings.IndexByte(`:-"`, text[at-1]) >= 0 {
			return true
		}
	}
	return false
}

// Package manifest reads the YAML and JSON that kubectl accepts, and Helm
// templates of it, and cuts defaults out of the text without encoding it again.
package manifest

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"iter"
)

// Error is a fault at one line of a manifest.
type Error struct {
	Line  int
	Cause string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Cause) }

// Errorf returns an [Error] at line.
func Errorf(line int32, format string, args ...any) error {
	return &Error{Line: int(line), Cause: fmt.Sprintf(format, args...)}
}

// Document is the text between two "---" lines.
type Document struct {
	// Roots holds one value, or several for a stream of JSON values.
	Roots []*Node

	// Templated is set if the text holds Helm directives, and so may be incomplete.
	Templated bool

	text    []byte // Any directives are masked, which moves no offset.
	aliases []alias
	removed map[*Site]bool
}

// Rewrite calls visit for each document in src, and returns src less the
// defaults that visit passed to [Document.Remove]. It never writes to src.
func Rewrite(src []byte, visit func(*Document) error) ([]byte, error) {
	if len(src) > MaxSize {
		return nil, fmt.Errorf("larger than the limit of %d MiB", MaxSize>>20)
	}
	text, encoding, err := decode(src)
	if err != nil {
		return nil, err
	}
	if err := checkValueCount(text); err != nil {
		return nil, err
	}
	var out []byte
	copied, counted, line := 0, 0, int32(1)
	for part := range documents(text) {
		line += int32(bytes.Count(text[counted:part.start], []byte{'\n'}))
		counted = part.start
		source := text[part.start:part.end]
		doc, err := parse(source, line)
		if err != nil {
			return nil, err
		}
		if err := visit(doc); err != nil {
			return nil, err
		}
		if len(doc.removed) == 0 {
			continue
		}
		if out == nil {
			out = make([]byte, 0, len(text))
		}
		out = append(out, text[copied:part.start]...)
		copied = part.end
		start := len(out)
		out = applyEdits(out, source, doc.edits())
		if !doc.verifyRemoval(out[start:], line) {
			return nil, Errorf(line, "removing the defaults would change something else in this document; indent it as controller-gen does")
		}
	}
	if out == nil {
		return src, nil
	}
	return encoding.NewEncoder().Bytes(append(out, text[copied:]...))
}

// verifyRemoval reports whether result parses to d less its removed defaults. It
// compares digests and empties d, because two trees at once would set the peak
// of memory use.
func (d *Document) verifyRemoval(result []byte, line int32) bool {
	seed := maphash.MakeSeed()
	want := digest(seed, d.Roots, d.removed)
	*d = Document{}
	after, err := parse(result, line)
	return err == nil && digest(seed, after.Roots, nil) == want
}

// documents splits text as kubectl does, so that each part may have its own
// syntax, anchors and byte order mark.
func documents(text []byte) iter.Seq[span] {
	return func(yield func(span) bool) {
		start := skipBOM(text, 0)
		for at := start; at < len(text); {
			next := len(text)
			if i := bytes.IndexByte(text[at:], '\n'); i >= 0 {
				next = at + i + 1
			}
			if isSeparator(text[skipBOM(text, at):next]) {
				if !yield(span{start, at}) {
					return
				}
				next = skipBOM(text, next)
				start = next
			}
			at = next
		}
		yield(span{start, len(text)})
	}
}

// isSeparator leaves a "---" that has content beside it to the YAML parser.
func isSeparator(line []byte) bool {
	rest, found := bytes.CutPrefix(line, []byte("---"))
	if !found && !bytes.HasPrefix(line, []byte("%YAML ")) {
		return false
	}
	rest = bytes.TrimSpace(rest)
	if bytes.IndexByte(rest, '\r') >= 0 {
		return false // Lines end in a bare CR, so this is many of them.
	}
	return !found || len(rest) == 0 || rest[0] == '#'
}

// parse reads text, which starts at line, in the first syntax that fits: JSON, YAML,
// or a Helm template of YAML. If none does, the error is that of the likeliest.
func parse(text []byte, line int32) (*Document, error) {
	var jsonErr error
	if body, found := bytes.CutPrefix(bytes.TrimSpace(text), []byte("{")); found && bytes.HasPrefix(bytes.TrimSpace(body), []byte(`"`)) {
		if jsonErr = checkJSON(text, line); jsonErr == nil {
			return parseJSON(text, line)
		}
	}
	// Braces in a description are only text, so masking is the last resort.
	doc, err := parseYAML(text, line, nil)
	if err == nil {
		return doc, nil
	}
	if masked, directives := maskDirectives(text); len(directives) > 0 {
		doc, maskedErr := parseYAML(masked, line, directives)
		if maskedErr == nil {
			return doc, nil
		}
		if directives.isTemplate(text) {
			if !bytes.Contains(text, []byte("CustomResourceDefinition")) {
				// Many templates are not YAML until rendered. That is no reason
				// to refuse the chart that holds them.
				return &Document{Templated: true}, nil
			}
			err = maskedErr
		}
	}
	if jsonErr != nil {
		return nil, jsonErr
	}
	return nil, withFaultyLine(err)
}

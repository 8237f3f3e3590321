package manifest

import (
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// yamlSource finds nodes in their text. The parser tells only where a node
// starts, as a line and a column in characters.
type yamlSource struct {
	text  []byte
	lines []int32 // These are the offsets at which lines start.

	// The latest position, so that a document on one line is not counted from
	// its start for every node.
	line, column, offset int
}

func (s *yamlSource) start(y *yaml.Node) int {
	if s.lines == nil {
		s.lines = lineStarts(s.text)
	}
	if y.Line > len(s.lines) {
		return len(s.text)
	}
	if y.Line != s.line {
		s.line, s.column, s.offset = y.Line, 1, int(s.lines[y.Line-1])
	}
	for ; s.column < y.Column; s.column++ {
		_, width := utf8.DecodeRune(s.text[s.offset:])
		s.offset += width
	}
	for ; s.column > y.Column; s.column-- {
		_, width := utf8.DecodeLastRune(s.text[:s.offset])
		s.offset -= width
	}
	return s.offset
}

// propertiesEnd returns the offset after the anchor and tag of y.
func (s *yamlSource) propertiesEnd(y *yaml.Node) int {
	end := s.start(y)
	for at := end; ; at = skipSpaceAndComments(s.text, end) {
		switch c := byteAt(s.text, at); {
		case c == '&' && y.Anchor != "":
			end = min(at+1+len(y.Anchor), len(s.text))
		case c == '!' && (y.Style&yaml.TaggedStyle != 0 || y.Value != "" || at == skipBlanks(s.text, end)):
			for end = at; end < len(s.text) && spaceWidth(s.text, end) == 0; {
				end++
			}
		default:
			return end
		}
	}
}

// content returns the offset of the first character of the value of y.
func (s *yamlSource) content(y *yaml.Node) int {
	return skipSpaceAndComments(s.text, s.propertiesEnd(y))
}

// end returns the offset after the last character of y.
func (s *yamlSource) end(y *yaml.Node) int {
	switch {
	case y.Kind == yaml.AliasNode:
		return s.start(y) + len("*") + len(y.Value)
	case y.Kind != yaml.ScalarNode:
		return s.collectionEnd(y)
	case y.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0:
		return quotedEnd(s.text, s.content(y))
	case s.blockScalar(y) != notBlock:
		return lineEnd(s.text, s.textEnd(lineEnd(s.text, s.content(y)), y.Value))
	case y.Value == "":
		return s.propertiesEnd(y)
	}
	return s.textEnd(s.content(y), y.Value)
}

func (s *yamlSource) collectionEnd(y *yaml.Node) int {
	if len(y.Content) == 0 {
		return min(skipSpaceAndComments(s.text, s.content(y)+1)+1, len(s.text))
	}
	end := s.end(y.Content[len(y.Content)-1])
	if y.Style&yaml.FlowStyle == 0 {
		return end
	}
	closer := skipSpaceAndComments(s.text, end)
	for c := byteAt(s.text, closer); c == ',' || c == ':'; c = byteAt(s.text, closer) {
		closer = skipSpaceAndComments(s.text, closer+1)
	}
	if y.Kind == yaml.MappingNode && byteAt(s.text, closer) != '}' {
		return end // This is a pair without braces, as in [a: b].
	}
	return min(closer+1, len(s.text))
}

// textEnd returns the end of an unquoted scalar. Folding changes only white
// space, so the source has as many other bytes as the value.
func (s *yamlSource) textEnd(at int, value string) int {
	for want, i := []byte(value), 0; i < len(want); {
		if width := spaceWidth(want, i); width > 0 {
			i += width
			continue
		}
		at = min(skipSpace(s.text, at)+1, len(s.text))
		i++
	}
	return at
}

// isSimpleKey reports whether a colon follows key on its line.
func (s *yamlSource) isSimpleKey(key *yaml.Node) bool {
	return byteAt(s.text, skipBlanks(s.text, s.end(key))) == ':'
}

// blockScalar tells which of the lines after a scalar it would take in.
type blockScalar uint8

const (
	notBlock               blockScalar = iota // It takes in none.
	block                                     // It takes in those that are indented further.
	blockKeepingEmptyLines                    // It takes in empty ones too.
)

func (s *yamlSource) blockScalar(y *yaml.Node) blockScalar {
	if y.Style&(yaml.LiteralStyle|yaml.FoldedStyle) == 0 {
		return notBlock
	}
	// The header is "|" or ">", then a chomping sign and a digit in any order.
	if at := s.content(y); byteAt(s.text, at+1) == '+' || byteAt(s.text, at+2) == '+' {
		return blockKeepingEmptyLines
	}
	return block
}

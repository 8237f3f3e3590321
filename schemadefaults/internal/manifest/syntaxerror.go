package manifest

import (
	"bytes"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	kubectlyaml "go.yaml.in/yaml/v2"
)

// syntaxError is an error of the YAML parser, not yet tied to its line.
type syntaxError struct {
	cause     error
	text      []byte
	firstLine int32
}

func (e *syntaxError) Error() string { return e.cause.Error() }

// withFaultyLine turns a syntaxError into an Error.
func withFaultyLine(err error) error {
	var syntax *syntaxError
	if !errors.As(err, &syntax) {
		return err
	}
	text := syntax.text
	line, cause := splitMessage(syntax.cause)
	switch at := offsetOfUnplaced(text, cause); {
	case strings.Contains(cause, "exceeded max depth"):
		return tooDeep(syntax.firstLine + line)
	case at >= 0:
		line = int32(bytes.Count(text[:at], []byte{'\n'}))
	case grammarFault.MatchString(cause), strings.Contains(cause, "tab character"):
		// Our parser names the line on which the enclosing value begins, which in
		// a CRD may be thousands away. kubectl's names the line to mend.
		if err := kubectlyaml.Unmarshal(text, &struct{}{}); err != nil && strings.HasSuffix(err.Error(), cause) {
			line, _ = splitMessage(err)
		}
	}
	return Errorf(syntax.firstLine+line, "invalid YAML: %s%s", cause, hint(text, line))
}

var (
	parserMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	grammarFault  = regexp.MustCompile(`^did not find expected (key|node content|'-'|','|<)`)
	encodingFault = regexp.MustCompile(`UTF-8|Unicode character$|^control characters`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)'`)
)

// splitMessage returns the line that a parser's error names, counted from zero, and
// the rest of its text. Both parsers count from one, except for faults of grammar.
func splitMessage(err error) (line int32, cause string) {
	parts := parserMessage.FindStringSubmatch(err.Error())
	named, _ := strconv.Atoi(parts[1]) // It is zero if the message names no line.
	if named > 0 && !grammarFault.MatchString(parts[2]) {
		named--
	}
	return int32(named), parts[2]
}

// offsetOfUnplaced finds the faults for which no parser names a line. For any other
// it returns -1.
func offsetOfUnplaced(text []byte, cause string) int {
	if anchor := unknownAnchor.FindStringSubmatch(cause); anchor != nil {
		return bytes.Index(text, []byte("*"+anchor[1]))
	}
	if encodingFault.MatchString(cause) {
		return bytes.IndexFunc(text, func(r rune) bool { return r == utf8.RuneError || unicode.IsControl(r) && !unicode.IsSpace(r) })
	}
	return -1
}

// hint names the causes of an error at line that an editor does not show.
func hint(text []byte, line int32) string {
	start := 0
	for range line {
		start = nextLine(text, start)
	}
	switch {
	case bytes.HasPrefix(bytes.TrimLeft(text[start:], " "), []byte{'\t'}):
		return "; indent with spaces, not tabs"
	case bytes.Contains(text[:lineEnd(text, start)], []byte(":\u00a0")):
		return "; a colon on or before this line is followed by a no-break space"
	}
	return ""
}

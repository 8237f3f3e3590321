package manifest

import (
	"bytes"
	"errors"
	"regexp"
	"sort"
	"strconv"
	"strings"
)

// syntaxError is an error of the YAML parser, not yet tied to its line.
type syntaxError struct {
	cause     error
	read      []byte // This is the text that the parser had taken in.
	firstLine int32
}

func (e *syntaxError) Error() string { return e.cause.Error() }

// withFaultyLine turns a syntaxError into an Error. The parser names no line, or the
// one where the enclosing map began, which in a CRD may be thousands away. The
// line to mend is the last of the shortest text that fails in the same way.
func withFaultyLine(err error) error {
	var syntax *syntaxError
	if !errors.As(err, &syntax) {
		return err
	}
	message := syntax.Error()
	var lineEnds []int
	for at := 0; at < len(syntax.read); {
		at = nextLine(syntax.read, at)
		lineEnds = append(lineEnds, at)
	}
	last := max(len(lineEnds)-1, 0)
	prefix := regexp.MustCompile(`^yaml: (?:line (\d+): )?`).FindStringSubmatch(message)
	cause, first := message, 0
	if prefix != nil {
		named, _ := strconv.Atoi(prefix[1]) // It is zero if the message names no line.
		cause, first = message[len(prefix[0]):], min(max(named-1, 0), last)
	}
	if strings.Contains(cause, "exceeded max depth") {
		return tooDeep(syntax.firstLine + int32(first))
	}
	failsBy := func(line int) bool {
		_, err := parseYAML(syntax.read[:lineEnds[line]], syntax.firstLine, nil)
		return err != nil && err.Error() == message
	}
	// The fault is mostly close to where the parser stopped.
	if near := last - 64; near > first && !failsBy(near) {
		first = near
	}
	line := first + sort.Search(last-first, func(i int) bool { return failsBy(first + i) })
	if line > 0 && bytes.HasPrefix(bytes.TrimLeft(syntax.read[lineEnds[line-1]:], " "), []byte{'\t'}) {
		cause += "; indent with spaces, not tabs"
	}
	if line > 0 && bytes.Contains(syntax.read[:lineEnds[line]], []byte(":\u00a0")) {
		cause += "; a colon on or before this line is followed by a no-break space"
	}
	return Errorf(syntax.firstLine+int32(line), "invalid YAML: %s", cause)
}

package manifest

import "bytes"

// span is the offsets of a piece of text, the end excluded.
type span struct{ start, end int }

func (s span) contains(at int) bool { return s.start <= at && at < s.end }

// byteAt returns zero outside text.
func byteAt(text []byte, at int) byte {
	if at < 0 || at >= len(text) {
		return 0
	}
	return text[at]
}

// breakWidth returns the length of the line break at an offset, or zero. The
// YAML parser counts three Unicode characters as breaks too.
func breakWidth(text []byte, at int) int {
	switch byteAt(text, at) {
	case '\n':
		return 1
	case '\r':
		if byteAt(text, at+1) == '\n' {
			return 2
		}
		return 1
	case 0xc2:
		if bytes.HasPrefix(text[at:], []byte("\u0085")) {
			return 2
		}
	case 0xe2:
		if bytes.HasPrefix(text[at:], []byte("\u2028")) || bytes.HasPrefix(text[at:], []byte("\u2029")) {
			return 3
		}
	}
	return 0
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

func spaceWidth(text []byte, at int) int {
	if isBlank(byteAt(text, at)) {
		return 1
	}
	return breakWidth(text, at)
}

func atLineEnd(text []byte, at int) bool { return at >= len(text) || breakWidth(text, at) > 0 }

func lineEnd(text []byte, at int) int {
	for ; at < len(text); at++ {
		if c := text[at]; (c < ' ' || c > '~') && breakWidth(text, at) > 0 {
			break
		}
	}
	return at
}

func nextLine(text []byte, at int) int {
	at = lineEnd(text, at)
	return at + breakWidth(text, at)
}

// lineStarts returns the offset of each line.
func lineStarts(text []byte) []int32 {
	count := func(s string) int { return bytes.Count(text, []byte(s)) }
	// Looking for one byte is many times faster, and nearly always enough.
	onlyLF := count("\r") == count("\r\n") && count("\u0085")+count("\u2028")+count("\u2029") == 0
	starts := make([]int32, 0, count("\n")+1)
	for at := 0; at < len(text); {
		starts = append(starts, int32(at))
		if !onlyLF {
			at = nextLine(text, at)
		} else if i := bytes.IndexByte(text[at:], '\n'); i >= 0 {
			at += i + 1
		} else {
			break
		}
	}
	if len(starts) > 0 {
		starts[0] = int32(skipBOM(text, 0))
	}
	return starts
}

// skipBlanks stays on its line.
func skipBlanks(text []byte, at int) int {
	for isBlank(byteAt(text, at)) {
		at++
	}
	return at
}

func skipSpace(text []byte, at int) int {
	for width := spaceWidth(text, at); width > 0; width = spaceWidth(text, at) {
		at += width
	}
	return at
}

// skipSpaceAndComments skips white space and comments.
func skipSpaceAndComments(text []byte, at int) int {
	for at = skipSpace(text, at); byteAt(text, at) == '#'; {
		at = skipSpace(text, lineEnd(text, at))
	}
	return at
}

// indentBefore returns where the blanks before an offset start, and whether
// that is the start of a line.
func indentBefore(text []byte, at int) (start int, startsLine bool) {
	for isBlank(byteAt(text, at-1)) {
		at--
	}
	return at, at == 0 || breakWidth(text, at-1) == 1 || breakWidth(text, at-2) == 2 || breakWidth(text, at-3) == 3
}

// startsLine reports whether only blanks come before an offset on its line.
func startsLine(text []byte, at int) bool {
	_, starts := indentBefore(text, at)
	return starts
}

// quotedEnd returns the offset after the string whose quote is at an offset.
func quotedEnd(text []byte, at int) int {
	quote := byteAt(text, at)
	for at++; at < len(text); at++ {
		switch c := text[at]; {
		case c == '\\' && quote != '\'' && quote != '`', c == '\'' && quote == c && byteAt(text, at+1) == c:
			at++
		case c == quote:
			return at + 1
		}
	}
	return len(text)
}

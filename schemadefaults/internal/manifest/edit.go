package manifest

// edit replaces a span of the text.
type edit struct {
	span
	with string
}

func cut(start, end int) edit { return edit{span: span{start, end}} }

func (d *Document) edits() []edit {
	var edits []edit
	for _, site := range d.removedSites() {
		if site.inBraces {
			edits = append(edits, site.flowEdits(d.text)...)
		} else {
			edits = append(edits, site.blockEdits(d.text)...)
		}
	}
	return edits
}

// applyEdits appends text to out with the edits, which are in order, applied.
func applyEdits(out, text []byte, edits []edit) []byte {
	copied := 0
	for _, e := range edits {
		out = append(append(out, text[copied:max(e.start, copied)]...), e.with...)
		copied = max(e.end, copied)
	}
	return append(out, text[copied:]...)
}

// cutEntry cuts the lines of an entry if it has them to itself, and otherwise
// leaves what follows it, such as a comment, in its place.
func cutEntry(text []byte, start, end int) edit {
	indent, first := indentBefore(text, start)
	after := skipBlanks(text, end)
	switch {
	case !atLineEnd(text, after):
		return cut(start, after)
	case first:
		return cut(indent, nextLine(text, after))
	}
	return cut(indent, after)
}

// blockEdits removes an entry from a map that is written by indentation. A map that
// is left with no entry would read as null, so it becomes {}.
func (s *Site) blockEdits(text []byte) []edit {
	if s.isOnly {
		return []edit{{span: s.span, with: "{}"}}
	}
	entry := cutEntry(text, s.start, s.end)
	edits := []edit{entry}
	if s.scalarBefore == notBlock || !atLineEnd(text, skipBlanks(text, s.end)) {
		return edits
	}
	// The entry ended a block scalar, which would now run on into the white
	// space and the comment that follow.
	indent := s.start - entry.start
	for line := entry.end; line < len(text); line = nextLine(text, line) {
		content := skipBlanks(text, line)
		switch {
		case !atLineEnd(text, content):
			if text[content] == '#' && content-line > indent {
				edits = append(edits, cut(line+indent, content))
			}
			return edits
		case s.scalarBefore == blockKeepingEmptyLines || content-line > indent:
			edits = append(edits, cut(line, nextLine(text, line)))
		}
	}
	return edits
}

// flowEdits removes an entry, and one comma, from a map in braces. Comments stay.
func (s *Site) flowEdits(text []byte) []edit {
	next := skipSpaceAndComments(text, s.end)
	if byteAt(text, next) == ',' {
		if skipSpace(text, s.end) == next {
			return []edit{cutEntry(text, s.start, next+1)}
		}
		return []edit{cutEntry(text, s.start, s.end), cut(next, next+1)}
	}
	// It is the last entry, so the comma to go is the one before it.
	comma := skipSpaceAndComments(text, s.previousEnd)
	gap := comma + 1
	if s.isFirst {
		gap = s.previousEnd
	}
	entry := cut(gap, s.end)
	switch {
	case skipSpace(text, gap) < s.start || skipSpace(text, s.end) < next: // A comment is beside it.
		entry = cutEntry(text, s.start, s.end)
	case s.isFirst:
		entry = cut(gap, next)
	}
	afterComma := text[gap]
	if entry.start == gap {
		afterComma = byteAt(text, entry.end)
	}
	// YAML allows a last comma, and in "a:," and "a,#" it decides what "a" is.
	if s.isFirst || text[comma-1] == ':' || afterComma == '#' {
		return []edit{entry}
	}
	return []edit{cut(comma, gap), entry}
}

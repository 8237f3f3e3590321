package manifest

import (
	"cmp"
	"maps"
	"slices"
	"sort"
)

// Site is the place of a default in the text. Through aliases, several entries
// can have the same one.
type Site struct {
	span
	pinned      string // why it cannot be cut out
	flow        bool   // its map is in braces
	first, only bool   // among the entries of its map
	previousEnd int    // in braces: the offset after the entry or brace before it
	blockBefore blockScalar
}

// follows reports whether only the given sign and filler come before s.
func (s *Site) follows(text []byte, sign byte) bool {
	at := s.previousEnd - 1
	if !s.first {
		at = skipFiller(text, s.previousEnd)
	}
	return byteAt(text, at) == sign && skipFiller(text, at+1) == s.start
}

// Remove marks sites for removal. A site that several fields share must be
// listed once for each. It returns the reason for each site that has to stay,
// and may be called once.
func (d *Document) Remove(sites []*Site) map[*Site]string {
	unwanted := map[*Site]int{}
	for _, site := range sites {
		unwanted[site]++
	}
	for _, root := range d.Roots {
		subtractUses(root, unwanted)
	}
	refused := map[*Site]string{}
	d.removed = map[*Site]bool{}
	for site, balance := range unwanted {
		switch {
		case site.pinned != "":
			refused[site] = site.pinned
		case mentionsHelm(d.text[site.start:site.end]):
			refused[site] = pinnedByHelm
		case balance < 0:
			refused[site] = "a YAML alias shares it with a place where it stays"
		default:
			d.removed[site] = true
		}
	}
	// An alias comes after its anchor, so going backwards settles whether the
	// alias stays before its anchor is looked at.
	ordered := d.removedSites()
	removedAt := func(at int) *Site {
		i := sort.Search(len(ordered), func(i int) bool { return ordered[i].end > at })
		if i < len(ordered) && ordered[i].contains(at) && d.removed[ordered[i]] {
			return ordered[i]
		}
		return nil
	}
	for _, alias := range slices.Backward(d.aliases) {
		if holder := removedAt(alias.anchor); holder != nil && removedAt(alias.at) == nil {
			delete(d.removed, holder)
			refused[holder] = "it holds a YAML anchor that is used elsewhere"
		}
	}
	return refused
}

func subtractUses(n *Node, counts map[*Site]int) {
	for _, entry := range n.Entries {
		if entry.Site != nil {
			if _, counted := counts[entry.Site]; counted {
				counts[entry.Site]--
			}
		}
		subtractUses(entry.Value, counts)
	}
}

func (d *Document) removedSites() []*Site {
	return slices.SortedFunc(maps.Keys(d.removed), func(a, b *Site) int { return cmp.Compare(a.start, b.start) })
}

// edit replaces a span of the text.
type edit struct {
	span
	with string
}

func cut(start, end int) edit { return edit{span: span{start, end}} }

func (d *Document) edits() []edit {
	var edits []edit
	for _, site := range d.removedSites() {
		if site.flow {
			edits = append(edits, site.flowEdits(d.text)...)
		} else {
			edits = append(edits, site.blockEdits(d.text)...)
		}
	}
	return edits
}

// splice appends text to out with the edits, which are in order, applied.
func splice(out, text []byte, edits []edit) []byte {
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

func (s *Site) blockEdits(text []byte) []edit {
	if s.only {
		return []edit{{span: s.span, with: "{}"}}
	}
	entry := cutEntry(text, s.start, s.end)
	edits := []edit{entry}
	if s.blockBefore == notBlock || !atLineEnd(text, skipBlanks(text, s.end)) {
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
		case s.blockBefore == keepingBlock || content-line > indent:
			edits = append(edits, cut(line, nextLine(text, line)))
		}
	}
	return edits
}

func (s *Site) flowEdits(text []byte) []edit {
	next := skipFiller(text, s.end)
	if byteAt(text, next) == ',' {
		if skipSpace(text, s.end) == next {
			return []edit{cutEntry(text, s.start, next+1)}
		}
		return []edit{cutEntry(text, s.start, s.end), cut(next, next+1)}
	}
	// It is the last entry, so the comma to go is the one before it.
	comma := skipFiller(text, s.previousEnd)
	gap := comma + 1
	if s.first {
		gap = s.previousEnd
	}
	entry := cut(gap, s.end)
	switch {
	case skipSpace(text, gap) < s.start || skipSpace(text, s.end) < next: // a comment beside it
		entry = cutEntry(text, s.start, s.end)
	case s.first:
		entry = cut(gap, next)
	}
	afterComma := text[gap]
	if entry.start == gap {
		afterComma = byteAt(text, entry.end)
	}
	// YAML allows a last comma, and in "a:," and "a,#" it decides what "a" is.
	if s.first || text[comma-1] == ':' || afterComma == '#' {
		return []edit{entry}
	}
	return []edit{cut(comma, gap), entry}
}

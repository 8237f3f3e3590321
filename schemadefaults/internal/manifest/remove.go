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

	// keepReason tells why the default cannot be cut out. It is empty if it can.
	keepReason string

	// inBraces is set if the default's map is written as {a: b}, as all JSON is.
	inBraces bool

	// isFirst and isOnly give the default's place among the entries of its map.
	isFirst, isOnly bool

	// previousEnd is, in braces, the offset after the entry or the brace before it.
	previousEnd int

	// scalarBefore describes the last scalar that stays before the default.
	scalarBefore blockScalar
}

// isDirectlyAfter reports whether only the given sign, white space and comments
// stand between s and what comes before it in its map.
func (s *Site) isDirectlyAfter(text []byte, sign byte) bool {
	at := s.previousEnd - 1
	if !s.isFirst {
		at = skipSpaceAndComments(text, s.previousEnd)
	}
	return byteAt(text, at) == sign && skipSpaceAndComments(text, at+1) == s.start
}

// Remove marks sites for removal. A site that several fields share must be
// listed once for each. It returns the reason for each site that has to stay,
// and may be called once.
func (d *Document) Remove(sites []*Site) map[*Site]string {
	requests := map[*Site]int{}
	for _, site := range sites {
		requests[site]++
	}
	for _, root := range d.Roots {
		subtractUses(root, requests)
	}
	// A site that has more uses than requests is shared with a field that keeps it.
	refused := map[*Site]string{}
	d.removed = map[*Site]bool{}
	for site, surplus := range requests {
		switch {
		case site.keepReason != "":
			refused[site] = site.keepReason
		case mentionsHelm(d.text[site.start:site.end]):
			refused[site] = helmKeepReason
		case surplus < 0:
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

// subtractUses takes one from the count of a site for each place in n that has it.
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

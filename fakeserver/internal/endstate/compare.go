package endstate

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Difference is one way in which a run ended otherwise than the calm runs did.
type Difference struct {
	Object ID
	Path   Path // empty if the number of objects differs
	Text   string
}

// Baseline holds the states of the calm runs. Whatever differs among them is
// chance, and is not compared. It must not be empty.
type Baseline []*State

// Compare returns the differences of got, in the order of objects and paths.
func (b Baseline) Compare(got *State) (differences []Difference) {
	ids := maps.Clone(got.counts)
	maps.Copy(ids, b[0].counts)
	counted := map[schema.GroupResource]bool{}
	for _, id := range slices.SortedFunc(maps.Keys(ids), compareIDs) {
		count := func(s *State) int { return s.counts[id] }
		least, most := b.bounds(count)
		if least == 0 && b.hasChanceNames(id.Resource) {
			// Such objects cannot be paired with those of a calm run, only counted.
			if counted[id.Resource] {
				continue
			}
			counted[id.Resource] = true
			id.Name = "with random names"
			count = func(s *State) int { return b.countChanceNames(s, id.Resource) }
			least, most = b.bounds(count)
		}
		switch n := count(got); {
		case n < least || n > most:
			differences = append(differences, Difference{Object: id, Text: countText(id, n, min(max(n, least), most))})
		case least == most && got.counts[id] > 0:
			differences = append(differences, b.compareFields(id, got.fields[id])...)
		}
	}
	return differences
}

func (b Baseline) bounds(count func(*State) int) (least, most int) {
	least = count(b[0])
	for _, s := range b {
		least, most = min(least, count(s)), max(most, count(s))
	}
	return least, most
}

func (b Baseline) hasChanceNames(resource schema.GroupResource) bool {
	_, most := b.bounds(func(s *State) int { return b.countChanceNames(s, resource) })
	return most > 0
}

// countChanceNames counts the objects of s that some calm run lacks.
func (b Baseline) countChanceNames(s *State, resource schema.GroupResource) (n int) {
	for id, count := range s.counts {
		if id.Resource == resource && slices.ContainsFunc(b, func(calm *State) bool { return calm.counts[id] == 0 }) {
			n += count
		}
	}
	return n
}

func countText(id ID, got, want int) string {
	switch {
	case got == 0 && want == 1:
		return fmt.Sprintf("%s is missing, but exists in the calm runs", id)
	case got == 1 && want == 0:
		return fmt.Sprintf("%s exists, but not in the calm runs", id)
	}
	return fmt.Sprintf("%s: there are %d, but %d in the calm runs", id, got, want)
}

func (b Baseline) compareFields(id ID, got fields) (differences []Difference) {
	var calm []fields
	for _, s := range b {
		calm = append(calm, s.fields[id])
	}
	for _, path := range pathsOf(calm[0], got) {
		if slices.Equal(calm[0].nonzero(path), got.nonzero(path)) || isChance(calm, got, path) {
			continue
		}
		path = missingItem(path, calm[0], got)
		if len(differences) > 0 && differences[len(differences)-1].Path == path {
			continue
		}
		have, want := Excerpts(got.text(path), calm[0].text(path))
		differences = append(differences, Difference{id, path, fmt.Sprintf("%s: %s is %s, but %s in the calm runs", id, path, have, want)})
	}
	return differences
}

// isChance reports whether the calm runs leave the value of got at path open.
func isChance(calm []fields, got fields, path Path) bool {
	if slices.ContainsFunc(calm, func(f fields) bool { return !slices.Equal(f.nonzero(path), calm[0].nonzero(path)) }) {
		// A random password may be anything, but it may not be missing.
		return len(got.nonzero(path)) > 0 || slices.ContainsFunc(calm, func(f fields) bool { return len(f.nonzero(path)) == 0 })
	}
	if calm[0][path] != nil {
		return false
	}
	// A new key is chance too, in a map or list whose keys differ among the calm runs.
	parent := sharedParent(calm, path)
	return slices.ContainsFunc(pathsOf(calm...), func(other Path) bool {
		return parent.Contains(other) && slices.ContainsFunc(calm, func(f fields) bool { return f[other] == nil }) && sharedParent(calm, other) == parent
	})
}

// sharedParent returns the longest start of path that every calm run has.
func sharedParent(calm []fields, path Path) (parent Path) {
	for _, step := range path.steps() {
		if slices.ContainsFunc(calm, func(f fields) bool { return !f.has(parent + Path(step)) }) {
			break
		}
		parent += Path(step)
	}
	return parent
}

// missingItem shortens path to the item of a list that one side lacks, if there
// is one, so that a missing condition is one difference and not five.
func missingItem(path Path, a, b fields) (item Path) {
	for _, step := range path.steps() {
		if item += Path(step); isItem(step) && a.has(item) != b.has(item) {
			return item
		}
	}
	return path
}

// Excerpts shortens two long texts to the part where they begin to differ.
func Excerpts(a, b string) (string, string) {
	const width, lead = 48, 12
	x, y, same := []rune(a), []rune(b), 0
	for same < min(len(x), len(y)) && x[same] == y[same] {
		same++
	}
	start := 0
	if max(len(x), len(y)) > width && same > width-lead {
		start = same - lead
	}
	excerpt := func(text []rune) string {
		var s strings.Builder
		if start > 0 {
			s.WriteString("...")
		}
		s.WriteString(string(text[start:min(start+width, len(text))]))
		if start+width < len(text) {
			s.WriteString("...")
		}
		return s.String()
	}
	return excerpt(x), excerpt(y)
}

// Varying names the fields whose values differ among the calm runs.
func (b Baseline) Varying() (names []string) {
	for _, id := range slices.SortedFunc(maps.Keys(b[0].counts), compareIDs) {
		if least, most := b.bounds(func(s *State) int { return s.counts[id] }); least != most {
			names = append(names, id.String())
			continue
		}
		first := b[0].fields[id]
		for _, path := range pathsOf(first) {
			if slices.ContainsFunc(b, func(s *State) bool { return !slices.Equal(s.fields[id].nonzero(path), first.nonzero(path)) }) {
				names = append(names, fmt.Sprintf("%s: %s", id, path))
			}
		}
	}
	return names
}

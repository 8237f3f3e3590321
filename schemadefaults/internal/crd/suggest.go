package crd

import (
	"fmt"
	"strings"
)

// Miss tells why a path is not in a schema.
type Miss struct {
	Text     string
	distance int // This is the number of edits from the path to the nearest one that exists.
}

// Closer reports whether m explains more than other, which may be zero.
func (m Miss) Closer(other Miss) bool { return other.Text == "" || m.distance < other.distance }

// Explain tells why the first of rest, the steps that Follow left, does not lead
// on from s, and suggests the nearest field.
func (s *Schema) Explain(rest Path) Miss {
	owner := s.Path().String()
	if s.Parent == nil {
		owner = "the resource"
	}
	text := fmt.Sprintf("%s has no field %q", owner, rest[0].name)
	switch rest[0] {
	case Items():
		text = owner + " is not a list"
	case Values():
		text = owner + " is not a map"
	}
	nearest, distance := s, 0
	for _, step := range rest {
		next, cost := nearest.nearest(step)
		nearest, distance = next, distance+cost
	}
	if nearest.Parent != nil {
		text += fmt.Sprintf("; the nearest is %s", nearest.Path())
	}
	return Miss{Text: text, distance: distance}
}

// nearest returns the schema that step most likely meant, and how far off it is.
func (s *Schema) nearest(step Step) (*Schema, int) {
	if child := s.Child(step); child != nil {
		return child, 0
	}
	if len(s.Children) == 1 && !s.Children[0].Step.isField {
		if !step.isField {
			return s.Children[0], 1
		}
		found, cost := s.Children[0].nearest(step) // The [] or {} was left out.
		return found, cost + 1
	}
	best, least := s, len(step.name)
	for _, child := range s.Children {
		cost := 1 + editDistance(strings.ToLower(step.name), strings.ToLower(child.Step.name))
		if step.isField && (best == s || cost < least) {
			best, least = child, cost
		}
	}
	return best, least
}

// editDistance is the Levenshtein distance, in bytes.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/baseline"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
)

// A real CRD embeds the same types in many places and versions, so one default of
// Kubernetes can be dozens of changes. To keep those from hiding the rest, the
// report of -compare says things once, in two ways:
//
//   - Versions that have a change in common share a section.
//   - In a section, fields that have the same changes below them share a group.

// minGroupSize is the fewest changes that a group lists. Below that, whole paths
// are easier to read.
const minGroupSize = 3

// reportLine is a change of one default, in any number of versions.
type reportLine struct {
	versions     string // The name of the CRD comes first, as in "dbs.example.com v1, v2".
	path         crd.Path
	verb, values string
}

func lineOf(change baseline.Change) reportLine {
	verb, before, after := "changed", manifest.Format(change.Old), manifest.Format(change.New)
	switch {
	case change.Cause == baseline.CauseNullable:
		before, after = "null", after+", as it is no longer nullable"
	case change.Old == nil:
		verb, before = "added", "none"
	case change.New == nil:
		verb, after = "dropped", "none"
	}
	if change.MovedFrom != "" {
		after += " (at the next write, which moves an object from " + change.MovedFrom + ")"
	}
	return reportLine{versions: change.CRD + " " + change.Version, path: change.Steps, verb: verb, values: before + " -> " + after}
}

// below returns the text of l, less the first depth steps of its path.
func (l reportLine) below(depth int) string {
	return fmt.Sprintf("%-7s %s: %s", l.verb, l.path[depth:], l.values)
}

// changeReport lists changes, which are sorted. Those that are allowed come first,
// so that the end of a failed job's log shows why it failed.
func changeReport(changes []baseline.Change) string {
	var out strings.Builder
	for _, allowed := range []bool{true, false} {
		var chosen, missing []baseline.Change
		for _, change := range changes {
			switch {
			case change.Allowed != allowed:
			case change.Cause == baseline.CauseMissing:
				missing = append(missing, change)
			default:
				chosen = append(chosen, change)
			}
		}
		for _, section := range groupBy(mergeVersions(chosen), func(l reportLine) string { return l.versions }) {
			fmt.Fprintf(&out, "%s: %s", section[0].versions, count(len(section), "change"))
			if allowed {
				out.WriteString(", allowed")
			}
			out.WriteString("\n")
			writeSection(&out, section)
		}
		for _, change := range missing {
			remedy := fmt.Sprintf("; if that is meant, pass -allow %s/%s", change.CRD, change.Version)
			if allowed {
				remedy = ", allowed"
			}
			fmt.Fprintf(&out, "%s %s: released, but missing from the input%s\n", change.CRD, change.Version, remedy)
		}
	}
	return out.String()
}

// mergeVersions returns one line for the changes that differ only in their version.
func mergeVersions(changes []baseline.Change) []reportLine {
	var lines []reportLine
	for _, same := range groupBy(changes, func(c baseline.Change) string { return c.CRD + "\n" + lineOf(c).below(0) }) {
		line := lineOf(same[0])
		for _, change := range same[1:] {
			line.versions += ", " + change.Version
		}
		lines = append(lines, line)
	}
	return lines
}

// writeSection writes the changes that occur once, which are mostly the operator's
// own, and then the groups.
func writeSection(out *strings.Builder, lines []reportLine) {
	single, groups := findRepeats(subtree{lines: lines})
	slices.SortStableFunc(single, func(a, b reportLine) int { return strings.Compare(a.path.String(), b.path.String()) })
	for _, line := range single {
		fmt.Fprintf(out, "  %s\n", line.below(0))
	}
	for _, same := range groups {
		var places []string
		for _, s := range same {
			places = append(places, s.lines[0].path[:s.depth].String())
		}
		slices.Sort(places)
		fmt.Fprintf(out, "  in  %s:\n%s", strings.Join(places, "\n  and "), same[0].text())
	}
}

// findRepeats returns the groups of equal subtrees, and the lines that are in none.
// It starts at root, and takes apart each subtree that has no equal.
func findRepeats(root subtree) (single []reportLine, groups [][]subtree) {
	for pending := root.children(&single); len(pending) > 0; {
		// Only the largest subtrees are decided in a round. A smaller one may
		// yet turn out to equal a part of one that is taken apart.
		largest := len(slices.MaxFunc(pending, func(a, b subtree) int { return len(a.lines) - len(b.lines) }).lines)
		var candidates, rest []subtree
		for _, s := range pending {
			if len(s.lines) == largest {
				candidates = append(candidates, s)
			} else {
				rest = append(rest, s)
			}
		}
		for _, same := range groupBy(candidates, subtree.text) {
			// Two pod templates are taken apart although they are equal, so that
			// all their kinds of container can share one group.
			if len(same) > 1 && largest >= minGroupSize && !same[0].hasRepeats() {
				groups = append(groups, same)
				continue
			}
			for _, s := range same {
				rest = append(rest, s.children(&single)...)
			}
		}
		pending = rest
	}
	return single, groups
}

// subtree is the lines whose paths have the same first depth steps, and then part.
type subtree struct {
	depth int
	lines []reportLine
}

// children divides s by the next step. The lines that have none go to ended.
func (s subtree) children(ended *[]reportLine) []subtree {
	var deeper []reportLine
	for _, line := range s.lines {
		if len(line.path) == s.depth {
			*ended = append(*ended, line)
		} else {
			deeper = append(deeper, line)
		}
	}
	var children []subtree
	for _, lines := range groupBy(deeper, func(l reportLine) crd.Step { return l.path[s.depth] }) {
		children = append(children, subtree{depth: commonDepth(lines), lines: lines})
	}
	return children
}

// commonDepth returns the number of steps with which all paths start.
func commonDepth(lines []reportLine) int {
	for depth, step := range lines[0].path {
		if slices.ContainsFunc(lines, func(l reportLine) bool { return len(l.path) == depth || l.path[depth] != step }) {
			return depth
		}
	}
	return len(lines[0].path)
}

func (s subtree) hasRepeats() bool {
	_, groups := findRepeats(s)
	return len(groups) > 0
}

// text lists the lines of s, with paths that start at s.
func (s subtree) text() string {
	var text strings.Builder
	for _, line := range s.lines {
		fmt.Fprintf(&text, "    %s\n", line.below(s.depth))
	}
	return text.String()
}

// groupBy divides items by their keys, and keeps the order of first appearance.
func groupBy[T any, K comparable](items []T, key func(T) K) [][]T {
	var groups [][]T
	index := map[K]int{}
	for _, item := range items {
		k := key(item)
		if _, seen := index[k]; !seen {
			index[k], groups = len(groups), append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], item)
	}
	return groups
}

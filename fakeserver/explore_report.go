package fakeserver

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/endstate"
)

// These keep a report within two screens.
const (
	findingsInFull     = 2
	findingsInBrief    = 5
	problemsOfAFinding = 5
)

// problem is one thing that went wrong in a run.
type problem struct {
	key  string // the same in each run that has this problem
	text string

	object    endstate.ID // zero if the problem is about none
	path      endstate.Path
	ignorable bool
	final     bool // further runs would only repeat it, at length
}

// differenceAt returns a problem with how a run ended. Numbered objects, such as
// revisions or replicas, count as one, or each number would be a new finding.
func differenceAt(object endstate.ID, path endstate.Path, text string) problem {
	key := strings.TrimRight(object.String(), "0123456789") + " " + string(path)
	return problem{key: key, text: text, object: object, path: path, ignorable: true}
}

// finding is the first run that had some problems.
type finding struct {
	problems  []problem
	fault     fault
	test      string
	timeline  []string
	otherRuns int
}

// record notes the problems of a run, and fails t if any is new.
func (x *exploration) record(t *testing.T, r *result) {
	if len(r.problems) == 0 {
		return
	}
	x.stopped = x.stopped || r.fault.isCalm() || slices.ContainsFunc(r.problems, func(p problem) bool { return p.final })
	fresh := slices.Clone(r.problems)
	for _, f := range x.findings {
		before := len(fresh)
		fresh = slices.DeleteFunc(fresh, func(p problem) bool {
			return slices.ContainsFunc(f.problems, func(known problem) bool { return known.key == p.key })
		})
		if len(fresh) < before {
			f.otherRuns++
		}
	}
	if len(fresh) > 0 {
		r.sortByOnset(fresh)
		x.findings = append(x.findings, &finding{problems: fresh, fault: r.fault, test: t.Name(), timeline: x.timelineOf(r, fresh[0])})
		t.Fail()
	}
}

func (x *exploration) report() string {
	var b strings.Builder
	fmt.Fprintf(&b, "fakeserver: Explore found %s in %s", plural(len(x.findings), "problem"), plural(x.runs, "run"))
	if x.stopped {
		b.WriteString(", and stopped there")
	}
	b.WriteString(".\n")
	for i, f := range x.findings {
		if i == findingsInFull+findingsInBrief {
			fmt.Fprintf(&b, "\nThe other %d will show once these are mended or ignored.\n", len(x.findings)-i)
			break
		}
		fmt.Fprintf(&b, "\n%d. %s\n", i+1, strings.ReplaceAll(f.describe(i < findingsInFull), "\n", "\n   "))
	}
	return b.String()
}

func (f *finding) describe(inFull bool) string {
	heading := cmp.Or(f.fault.description, "With no fault")
	if f.otherRuns > 0 {
		heading += ", and in " + plural(f.otherRuns, "other run")
	}
	shown := 1
	if inFull {
		shown = problemsOfAFinding
	}
	var texts, entries []string
	for i, p := range f.problems {
		texts = append(texts, p.text)
		if entry := strconv.Quote(endstate.Entry(p.object.Resource, p.path)); p.ignorable && i < shown && !slices.Contains(entries, entry) {
			entries = append(entries, entry)
		}
	}
	lines := append([]string{heading + ":"}, firstOf(texts, shown)...)
	if inFull {
		lines = append(lines, f.timeline...)
	}
	lines = append(lines, "To repeat it: go test -run "+runFlag(f.test))
	if len(entries) > 0 {
		lines = append(lines, "To accept it: Ignore: []string{"+strings.Join(entries, ", ")+"}")
	}
	return strings.Join(lines, "\n")
}

// runFlag returns the pattern that selects one test, quoted for a shell.
func runFlag(test string) string {
	pattern := strings.ReplaceAll(regexp.QuoteMeta(test), "/", "$/") + "$"
	return "'" + strings.ReplaceAll(pattern, "'", ".") + "'"
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

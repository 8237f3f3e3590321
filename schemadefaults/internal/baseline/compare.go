package baseline

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
)

// Cause is what an upgrade does to bring a Change about.
type Cause string

// The causes, as -json prints them.
const (
	CauseDefault  Cause = ""         // It adds, changes or drops a default.
	CauseNullable Cause = "nullable" // It drops nullable beside a default.
	CauseStorage  Cause = "storage"  // It moves the storage version.
	CauseMissing  Cause = "missing"  // It lacks a released version. Such a Change has no path.
)

// Change is the library's type of that name, and what the command's report needs
// besides.
type Change struct {
	CRD     string `json:"crd"`
	Version string `json:"version"`
	Path    string `json:"path"`
	Old     any    `json:"old"`
	New     any    `json:"new"`
	Allowed bool   `json:"allowed"`
	Cause   Cause  `json:"cause,omitempty"`

	Steps     crd.Path `json:"-"` // This is Path, parsed.
	MovedFrom string   `json:"-"` // This is the old storage version, if the Change comes with a move.
}

// Comparison is the difference between a Baseline and the CRDs of an upgrade.
type Comparison struct {
	// Changes is sorted by CRD, version and path.
	Changes []Change

	// Missing has a Change for each released version that the upgrade lacks.
	Missing []Change

	// Compared counts the versions that are on both sides.
	Compared int

	// Skipped has a sentence for each thing that could not be compared.
	Skipped []string
}

type crdVersion struct{ crd, name string }

// Compare returns the changes of defaults that stored objects can feel when the
// CRDs in b are replaced by those in next. Each copy of a CRD in next is compared
// with each copy in b.
func (b *Baseline) Compare(next []crd.CRD) Comparison {
	var result Comparison
	compared := map[crdVersion]bool{}
	for _, c := range next {
		for _, released := range b.crds[c.Name] {
			for _, version := range c.VersionNames() {
				switch {
				case !released.Defines(version) || !c.Defines(version):
				case c.Root(version) != nil:
					result.Changes = append(result.Changes, diffVersion(released, c, version)...)
					compared[crdVersion{c.Name, version}] = true
				case released.Root(version) == nil: // Both store anything, and have no defaults.
					compared[crdVersion{c.Name, version}] = true
				}
			}
			if released.Templated || c.Templated {
				result.Skipped = append(result.Skipped, fmt.Sprintf("what the Helm directives of %s write; to check that too, render the chart first", c.Name))
			}
			if movesStorage(released, c) {
				result.Changes = append(result.Changes, diffStorage(released, c)...)
				if c.ConvertsByWebhook {
					result.Skipped = append(result.Skipped, fmt.Sprintf("what the webhook of %s does between %s and %s; fields were matched by path", c.Name, released.Storage, c.Storage))
				}
			}
		}
	}
	result.Compared = len(compared)
	result.Changes = sortedOnce(result.Changes)
	result.Missing = b.missing(compared)
	result.Skipped = slices.Compact(slices.Sorted(slices.Values(append(result.Skipped, b.skipped(next, compared)...))))
	return result
}

// missing returns a Change for each released version that was not compared.
func (b *Baseline) missing(compared map[crdVersion]bool) []Change {
	var changes []Change
	for _, c := range b.All() {
		for _, version := range c.VersionNames() {
			if c.Defines(version) && !compared[crdVersion{c.Name, version}] {
				changes = append(changes, Change{CRD: c.Name, Version: version, Cause: CauseMissing})
			}
		}
	}
	return sortedOnce(changes)
}

// skipped describes the versions of next that were not compared.
func (b *Baseline) skipped(next []crd.CRD, compared map[crdVersion]bool) []string {
	var sentences []string
	for _, c := range next {
		for _, version := range c.VersionNames() {
			named := func(released crd.CRD) bool { return slices.Contains(released.VersionNames(), version) }
			switch {
			case compared[crdVersion{c.Name, version}]:
			case slices.ContainsFunc(b.crds[c.Name], named):
				sentences = append(sentences, fmt.Sprintf("%s %s lacks a schema on one side or both", c.Name, version))
			default:
				sentences = append(sentences, fmt.Sprintf("%s %s is not in the baseline", c.Name, version))
			}
		}
	}
	return sentences
}

// sortedOnce sorts changes. Of those that differ only in their cause, it keeps the
// one that is simplest to explain.
func sortedOnce(changes []Change) []Change {
	slices.SortFunc(changes, func(a, b Change) int {
		return cmp.Or(compareChanges(a, b), cmp.Compare(a.MovedFrom, b.MovedFrom), cmp.Compare(a.Cause, b.Cause))
	})
	return slices.CompactFunc(changes, func(a, b Change) bool { return compareChanges(a, b) == 0 })
}

func compareChanges(a, b Change) int {
	if order := cmp.Or(cmp.Compare(a.CRD, b.CRD), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Path, b.Path)); order != 0 {
		return order
	}
	return cmp.Compare(manifest.Format([]any{a.Old, a.New}), manifest.Format([]any{b.Old, b.New}))
}

package baseline

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/pattern"
)

// Change is the library's type of that name, and what the command's report needs
// besides.
type Change struct {
	CRD     string `json:"crd"`
	Version string `json:"version"`
	Path    string `json:"path"`
	Old     any    `json:"old"`
	New     any    `json:"new"`

	Steps   crd.Path `json:"-"` // This is Path, parsed.
	Allowed bool     `json:"-"`
}

// Comparison is the difference between a Baseline and the CRDs of an upgrade.
type Comparison struct {
	// Changes is sorted by CRD, version and path.
	Changes []Change

	// Compared counts the versions that are on both sides.
	Compared int

	// Skipped has a sentence for each version that is on one side only.
	Skipped []string
}

// Compare returns the changes of defaults that stored objects can feel when the
// CRDs in b are replaced by those in next. Each copy of a CRD in next is compared
// with each copy in b. It is an error if a path in allow is on neither side.
func (b *Baseline) Compare(next []crd.CRD, allow []string) (Comparison, error) {
	if len(next) == 0 {
		return Comparison{}, fmt.Errorf("the input holds no %s", crd.Kind)
	}
	allowed, err := pattern.Parse("allow", allow)
	if err != nil {
		return Comparison{}, err
	}
	if err := checkPaths(allowed, slices.Concat(next, b.all())); err != nil {
		return Comparison{}, err
	}
	var changes []Change
	compared := map[crdVersion]bool{}
	for _, c := range next {
		for _, version := range versionsOf(c) {
			for _, released := range b.crds[c.Name] {
				if found, wasReleased := diffVersion(released, c, version.name); wasReleased {
					changes = append(changes, found...)
					compared[version] = true
				}
			}
		}
	}
	for i, change := range changes {
		changes[i].Allowed = slices.ContainsFunc(allowed, func(p *pattern.Pattern) bool {
			return p.Covers(change.CRD, change.Version, change.Steps)
		})
	}
	slices.SortFunc(changes, compareChanges)
	return Comparison{
		Changes:  slices.CompactFunc(changes, func(a, b Change) bool { return compareChanges(a, b) == 0 }),
		Compared: len(compared),
		Skipped:  slices.Concat(skipped(next, compared, "the baseline"), skipped(b.all(), compared, "the input")),
	}, nil
}

// all returns the CRDs in the order of their names.
func (b *Baseline) all() []crd.CRD {
	var all []crd.CRD
	for _, name := range slices.Sorted(maps.Keys(b.crds)) {
		all = append(all, b.crds[name]...)
	}
	return all
}

// checkPaths returns an error for each pattern that names no field of crds.
func checkPaths(patterns []*pattern.Pattern, crds []crd.CRD) error {
	var names []string
	for _, c := range crds {
		names = append(names, c.Name)
		for _, version := range c.Versions {
			for _, p := range patterns {
				p.Find(c, version)
			}
		}
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	var errs []error
	for _, p := range patterns {
		errs = append(errs, p.Check(names))
	}
	return errors.Join(errs...)
}

type crdVersion struct{ crd, name string }

// versionsOf returns the versions of c that have a schema.
func versionsOf(c crd.CRD) []crdVersion {
	var versions []crdVersion
	for _, version := range c.Versions {
		for _, name := range version.Names {
			versions = append(versions, crdVersion{c.Name, name})
		}
	}
	return versions
}

// skipped describes the versions of crds that were not compared.
func skipped(crds []crd.CRD, compared map[crdVersion]bool, otherSide string) []string {
	var sentences []string
	for _, c := range crds {
		for _, version := range versionsOf(c) {
			if !compared[version] {
				sentences = append(sentences, fmt.Sprintf("%s %s is not in %s", version.crd, version.name, otherSide))
			}
		}
	}
	slices.Sort(sentences)
	return slices.Compact(sentences)
}

func compareChanges(a, b Change) int {
	if order := cmp.Or(cmp.Compare(a.CRD, b.CRD), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Path, b.Path)); order != 0 {
		return order
	}
	return cmp.Compare(manifest.Format([]any{a.Old, a.New}), manifest.Format([]any{b.Old, b.New}))
}

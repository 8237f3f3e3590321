package baseline

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/pattern"
)

// Allow marks the changes that entries accept, and returns the entries that accept
// none. crds holds the CRDs of both sides.
//
// An entry is the name of a CRD, with or without "/VERSION", or else a path. A name
// accepts only that its versions are missing, and a path never does, so that neither
// accepts more than its author had in mind. It is an error if an entry with no
// wildcard names nothing in crds.
func Allow(changes []Change, entries []string, crds []crd.CRD) (unused []string, err error) {
	var errs []error
	for _, entry := range entries {
		accepts, err := parseEntry(strings.TrimSpace(entry), crds)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		used := false
		for i := range changes {
			if accepts(changes[i]) {
				changes[i].Allowed, used = true, true
			}
		}
		if !used {
			unused = append(unused, entry)
		}
	}
	return unused, errors.Join(errs...)
}

func parseEntry(entry string, crds []crd.CRD) (accepts func(Change) bool, err error) {
	var names []string
	for _, c := range crds {
		names = append(names, c.Name)
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))

	name, version, hasVersion := strings.Cut(entry, "/")
	isNamed := func(crdName string) bool { return strings.EqualFold(crdName, name) }
	if slices.ContainsFunc(names, isNamed) && !strings.Contains(version, ":") {
		if hasVersion && !slices.ContainsFunc(crds, func(c crd.CRD) bool { return isNamed(c.Name) && slices.Contains(c.VersionNames(), version) }) {
			return nil, fmt.Errorf("allow %q: %s has no version %q on either side", entry, name, version)
		}
		return func(c Change) bool {
			return c.Cause == CauseMissing && isNamed(c.CRD) && (!hasVersion || c.Version == version)
		}, nil
	}

	p, err := pattern.ParseWithWildcards("allow", entry)
	if err != nil {
		return nil, err
	}
	if !p.HasWildcard() {
		for _, c := range crds {
			for _, version := range c.Versions {
				p.Find(c, version)
			}
		}
		if err := p.Check(names); err != nil {
			return nil, withHint(err, entry)
		}
	}
	return func(c Change) bool { return c.Cause != CauseMissing && p.Covers(c.CRD, c.Version, c.Steps) }, nil
}

// withHint explains an entry that was not meant as the path that it was taken for.
func withHint(err error, entry string) error {
	switch first, _, _ := strings.Cut(entry, "."); {
	case strings.Contains(entry, "*"):
		return fmt.Errorf("%w\n* and ** stand for whole fields, not for part of a name", err)
	case first != "" && first != "spec" && first != "status" && !strings.Contains(entry, ":"):
		return fmt.Errorf("%w\nnor is %q a CRD on either side; remove an entry once the baseline has lost its CRD", err, entry)
	}
	return err
}

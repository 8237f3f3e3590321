// Package baseline holds the CRDs of a release, and compares later ones with them.
package baseline

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
)

// Baseline is a set of released CRDs. The zero value is empty.
type Baseline struct {
	// crds may hold several copies of a CRD, such as those of several releases.
	crds map[string][]crd.CRD
}

// Read returns the CRDs in one manifest, which must have some.
func Read(src []byte) (Baseline, error) {
	var b Baseline
	crds, err := crd.ReadAll(src)
	if err != nil {
		return b, err
	}
	b.Add(crds...)
	return b, b.Check()
}

// Add takes crds as released.
func (b *Baseline) Add(crds ...crd.CRD) {
	if b.crds == nil {
		b.crds = map[string][]crd.CRD{}
	}
	for _, c := range crds {
		b.crds[c.Name] = append(b.crds[c.Name], c)
	}
}

// Check returns an error if no CRD was added. Such a baseline would protect
// nothing, and is most likely the output of a command that failed.
func (b *Baseline) Check() error {
	if b.IsEmpty() {
		return fmt.Errorf("it holds no %s", crd.Kind)
	}
	return nil
}

// IsEmpty reports whether no CRD was added.
func (b *Baseline) IsEmpty() bool { return len(b.crds) == 0 }

// Has reports whether a CRD was released. A patch for it does not count.
func (b *Baseline) Has(crdName string) bool {
	return slices.ContainsFunc(b.crds[crdName], func(c crd.CRD) bool { return !c.IsPatch() })
}

// All returns the CRDs in the order of their names.
func (b *Baseline) All() []crd.CRD {
	var all []crd.CRD
	for _, name := range slices.Sorted(maps.Keys(b.crds)) {
		all = append(all, b.crds[name]...)
	}
	return all
}

// Default returns the default that one of the named versions has at path. Of
// several copies of the CRD that have one, the last counts.
func (b *Baseline) Default(crdName string, versions []string, path crd.Path) (value any, found bool) {
	for _, c := range slices.Backward(b.crds[crdName]) {
		for _, name := range versions {
			if s := c.Root(name).At(path); s != nil && s.Default() != nil {
				return s.DefaultValue(), true
			}
		}
	}
	return nil, false
}

// AnyVersionHasDefault reports whether some version of a CRD has a default at path.
func (b *Baseline) AnyVersionHasDefault(crdName string, path crd.Path) bool {
	for _, c := range b.crds[crdName] {
		for _, version := range c.Versions {
			if version.Root.At(path).DefaultValue() != nil {
				return true
			}
		}
	}
	return false
}

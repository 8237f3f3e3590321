// Package baseline holds the CRDs of a release, and compares later ones with them.
package baseline

import (
	"fmt"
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
	if err := b.Add(src); err != nil {
		return b, err
	}
	return b, b.Check()
}

// Add reads the CRDs in a manifest.
func (b *Baseline) Add(src []byte) error {
	if b.crds == nil {
		b.crds = map[string][]crd.CRD{}
	}
	crds, err := crd.ReadAll(src)
	for _, c := range crds {
		b.crds[c.Name] = append(b.crds[c.Name], c)
	}
	return err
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

// Has reports whether a CRD was released.
func (b *Baseline) Has(crdName string) bool { return len(b.crds[crdName]) > 0 }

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

package schemadefaults

import (
	"fmt"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/baseline"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
)

// Change is a default that an upgrade adds, changes or drops.
type Change struct {
	CRD     string `json:"crd"`     // such as "widgets.example.com"
	Version string `json:"version"` // such as "v1"
	Path    string `json:"path"`    // in the syntax of Options.Paths
	Old     any    `json:"old"`     // as Finding.Value; nil if the default is added
	New     any    `json:"new"`     // nil if it is dropped
}

// Compare returns the defaults by which stored objects can change when the CRDs
// in released are upgraded to those in manifest, sorted by CRD, version and path.
// It takes both as they are shipped, strips nothing, and lists the operator's own
// defaults too.
//
// A default counts if it is in a released version, and its parent was released or
// is itself filled in by a default. So a new CRD, a new version, and the inside of
// a new optional field are left out.
//
// Both arguments are manifests as for [Strip], and each must hold a CRD.
func Compare(released, manifest []byte) ([]Change, error) {
	before, err := baseline.Read(released)
	if err != nil {
		return nil, fmt.Errorf("schemadefaults: compare: released: %w", err)
	}
	next, err := crd.ReadAll(manifest)
	if err != nil {
		return nil, fmt.Errorf("schemadefaults: compare: manifest: %w", err)
	}
	comparison, err := before.Compare(next, nil)
	if err != nil {
		return nil, fmt.Errorf("schemadefaults: compare: manifest: %w", err)
	}
	var changes []Change
	for _, c := range comparison.Changes {
		changes = append(changes, Change{CRD: c.CRD, Version: c.Version, Path: c.Path, Old: c.Old, New: c.New})
	}
	return changes, nil
}

package schemadefaults

import (
	"fmt"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/baseline"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
)

// Change is a field of stored objects whose value an upgrade changes through a default.
type Change struct {
	CRD     string `json:"crd"`     // such as "widgets.example.com"
	Version string `json:"version"` // such as "v1"
	Path    string `json:"path"`    // in the syntax of Options.Paths
	Old     any    `json:"old"`     // as Finding.Value; nil if the default is added, or now replaces null
	New     any    `json:"new"`     // nil if it is dropped
}

// Compare returns the defaults by which stored objects can change when the CRDs
// in released are upgraded to those in manifest, sorted by CRD, version and path.
// It takes both as they are shipped, strips nothing, and lists the operator's own
// defaults too.
//
// A default that is added, changed or dropped counts if it is in a released version,
// and its parent was released or is itself filled in by a default. So a new CRD, a
// new version, and the inside of a new optional field are left out. Two more sorts
// of change count:
//
//   - A field with a default is no longer nullable, so a stored null reads as the
//     default.
//   - The storage version moves, to a released version or a new one. At its next
//     write an object gets the defaults that only that version has, and loses the
//     defaulted fields that it lacks. These changes carry the new storage version.
//     Fields are matched by path, whatever a conversion webhook does with them.
//
// Both arguments are manifests as for [Strip], and each must hold a CRD. Compare
// ignores the CRDs and versions that manifest lacks, so that it can be called for one
// CRD at a time. The command's -compare fails for those, and so is the better gate.
func Compare(released, manifest []byte) ([]Change, error) {
	before, err := baseline.Read(released)
	if err != nil {
		return nil, fmt.Errorf("schemadefaults: compare: released: %w", err)
	}
	next, err := crd.ReadAll(manifest)
	if err != nil {
		return nil, fmt.Errorf("schemadefaults: compare: manifest: %w", err)
	}
	if len(next) == 0 {
		return nil, fmt.Errorf("schemadefaults: compare: manifest: it holds no %s", crd.Kind)
	}
	var changes []Change
	for _, c := range before.Compare(next).Changes {
		changes = append(changes, Change{CRD: c.CRD, Version: c.Version, Path: c.Path, Old: c.Old, New: c.New})
	}
	return changes, nil
}

package strip

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
)

// Baseline is the defaults of released CRDs. The zero value is empty.
type Baseline struct {
	crds     map[string]bool
	defaults map[location]any
}

type location struct{ crd, version, path string }

// Add reads the CRDs in a manifest.
func (b *Baseline) Add(src []byte) error {
	if b.crds == nil {
		b.crds, b.defaults = map[string]bool{}, map[location]any{}
	}
	_, err := manifest.Rewrite(src, func(doc *manifest.Document) error {
		crds, err := crd.Find(doc)
		for _, c := range crds {
			b.crds[c.Name] = true
			for _, version := range c.Versions {
				b.addVersion(c.Name, version)
			}
		}
		return err
	})
	return err
}

func (b *Baseline) addVersion(crdName string, version crd.Version) {
	version.Root.Walk(func(s *crd.Schema) {
		if entry := s.Default(); entry != nil {
			for _, name := range version.Names {
				b.defaults[location{crdName, name, s.Path().String()}] = entry.Value.Value()
			}
		}
	})
}

// Check returns an error if no CRD was added. Such a baseline would protect
// nothing, and is most likely the output of a command that failed.
func (b *Baseline) Check() error {
	if len(b.crds) == 0 {
		return fmt.Errorf("it holds no %s", crd.Kind)
	}
	return nil
}

// Has reports whether a CRD was released.
func (b *Baseline) Has(crdName string) bool { return b.crds[crdName] }

// reason returns why f stays if one of versions was released with it, or "".
func (b *Baseline) reason(f Finding, versions []string) string {
	for _, version := range versions {
		if released, ok := b.defaults[location{f.CRD, version, f.Path}]; ok {
			if reflect.DeepEqual(released, f.Value) {
				return "it is in the baseline"
			}
			return "it is in the baseline, with the value " + Format(released)
		}
	}
	return ""
}

// Format returns the value of a default as JSON on one line.
func Format(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return fmt.Sprint(value)
	}
	return strings.TrimSuffix(text.String(), "\n")
}

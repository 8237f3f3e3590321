// Package strip decides which defaults go, for both the library and the command.
package strip

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/baseline"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/pattern"
)

// Finding is the library's type of that name, which documents it.
type Finding struct {
	CRD     string `json:"crd"`
	Version string `json:"version"`
	Path    string `json:"path"`
	Value   any    `json:"value"`
	Removed bool   `json:"removed"`
	Reason  string `json:"reason"`
}

// Report is the findings for one CRD.
type Report struct {
	CRD      string
	Findings []Finding

	// HasSchema is false if there was nothing to look at, as in a patch.
	HasSchema bool

	// DetectableLeft counts the defaults that are not selected, because paths or
	// markers have turned detection off, and that detection would have removed.
	DetectableLeft int
}

// Markers is a source of fields to strip. It is an interface so that users of
// the library do not link a Go parser.
type Markers interface {
	// Select returns the marked fields, and those where controller-gen may have
	// misread a marker and written "default: true".
	Select(crd.CRD, crd.Version) (marked, misread []*crd.Schema)
	// Check returns an error if a marker was never selected.
	Check() error
}

// Config is the settings of a [Run]. All are optional.
type Config struct {
	Paths, Keep []string
	Markers     Markers
	Baseline    baseline.Baseline
}

// Run strips any number of manifests. A path need only exist in one of them, so
// no result may be used before [Run.Finish] has passed.
type Run struct {
	paths, keep []*pattern.Pattern
	markers     Markers
	baseline    baseline.Baseline
	seenCRDs    []string
}

// NewRun checks the syntax of the paths in config.
func NewRun(config Config) (*Run, error) {
	paths, pathErr := pattern.Parse("path", config.Paths)
	keep, keepErr := pattern.Parse("keep", config.Keep)
	return &Run{paths: paths, keep: keep, markers: config.Markers, baseline: config.Baseline}, errors.Join(pathErr, keepErr)
}

// Manifest returns src less the defaults that go, and a report for each CRD.
func (r *Run) Manifest(src []byte) ([]byte, []Report, error) {
	var reports []Report
	out, err := manifest.Rewrite(src, func(doc *manifest.Document) error {
		crds, err := crd.Find(doc)
		if err != nil {
			return err
		}
		decisions := make([][]decision, len(crds))
		left := make([]int, len(crds))
		var unwanted []*manifest.Site
		for i, c := range crds {
			decisions[i], left[i] = r.decide(c)
			for _, d := range decisions[i] {
				if d.Removed {
					unwanted = append(unwanted, d.schema.Default().Site)
				}
			}
		}
		refused := doc.Remove(unwanted)
		for i, c := range crds {
			report := Report{CRD: c.Name, HasSchema: len(c.Versions) > 0, DetectableLeft: left[i]}
			for _, d := range decisions[i] {
				if reason := refused[d.schema.Default().Site]; d.Removed && reason != "" {
					d.Removed, d.Reason = false, reason
				}
				report.Findings = append(report.Findings, d.Finding)
			}
			reports = append(reports, report)
		}
		return nil
	})
	return out, reports, err
}

// Object is the whole of a run for one CRD in JSON, whose kind may be unset. It
// returns, for each default that goes, the keys and indexes that lead to it.
func (r *Run) Object(src []byte) (findings []Finding, removals [][]string, err error) {
	var crds []crd.CRD
	_, err = manifest.Rewrite(src, func(doc *manifest.Document) (err error) {
		crds, err = crd.Read(doc.Roots[0])
		return err
	})
	if err != nil {
		var located *manifest.Error
		if errors.As(err, &located) {
			err = errors.New(located.Cause) // The caller has never seen the lines.
		}
		return nil, nil, err
	}
	if len(crds) == 0 {
		return nil, nil, fmt.Errorf("the %s has no versions", crd.Kind)
	}
	decisions, _ := r.decide(crds[0])
	for _, d := range decisions {
		findings = append(findings, d.Finding)
		if d.Removed {
			keys := slices.Clone(d.rootKeys)
			for _, step := range d.schema.Path() {
				keys = append(keys, step.Keys()...)
			}
			removals = append(removals, append(keys, manifest.DefaultKey))
		}
	}
	forAnother := func(p *pattern.Pattern) bool { return !p.AppliesTo(crds[0].Name) }
	r.paths, r.keep = slices.DeleteFunc(r.paths, forAnother), slices.DeleteFunc(r.keep, forAnother)
	return findings, removals, r.Finish()
}

// Finish returns an error for the paths and markers that have found no field.
func (r *Run) Finish() error {
	var errs []error
	for _, p := range slices.Concat(r.paths, r.keep) {
		errs = append(errs, p.Check(r.seenCRDs))
	}
	if r.markers != nil {
		errs = append(errs, r.markers.Check())
	}
	return errors.Join(errs...)
}

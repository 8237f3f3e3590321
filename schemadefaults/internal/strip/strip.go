// Package strip decides which defaults go, for both the library and the command.
package strip

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/kubetypes"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/needs"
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
}

// Markers is a source of fields to strip. It is an interface so that users of
// the library do not link a Go parser.
type Markers interface {
	// Select returns the marked fields, and those where a marker may have been
	// turned into "default: true".
	Select(crd.CRD, crd.Version) (marked, misread []*crd.Schema)
	// Check returns an error if a marker was never selected.
	Check() error
}

// Config is the settings of a [Run]. All are optional.
type Config struct {
	Paths, Keep []string
	Markers     Markers
	Baseline    Baseline
}

// Run strips any number of manifests. A path need only exist in one of them, so
// no result may be used before [Run.Finish] has passed.
type Run struct {
	paths, keep []*pattern
	markers     Markers
	baseline    Baseline
	seen        []string // CRD names
}

// NewRun checks the syntax of the paths in config.
func NewRun(config Config) (*Run, error) {
	paths, pathErr := parsePatterns("path", config.Paths)
	keep, keepErr := parsePatterns("keep", config.Keep)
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
		verdicts := make([][]verdict, len(crds))
		var unwanted []*manifest.Site
		for i, c := range crds {
			verdicts[i] = r.judge(c)
			for _, v := range verdicts[i] {
				if v.Removed {
					unwanted = append(unwanted, v.schema.Default().Site)
				}
			}
		}
		refused := doc.Remove(unwanted)
		for i, c := range crds {
			report := Report{CRD: c.Name}
			for _, v := range verdicts[i] {
				if reason := refused[v.schema.Default().Site]; v.Removed && reason != "" {
					v.Removed, v.Reason = false, reason
				}
				report.Findings = append(report.Findings, v.Finding)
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
			err = errors.New(located.Cause) // the caller has never seen the lines
		}
		return nil, nil, err
	}
	if len(crds) == 0 {
		return nil, nil, fmt.Errorf("the %s has no versions", crd.Kind)
	}
	for _, v := range r.judge(crds[0]) {
		findings = append(findings, v.Finding)
		if v.Removed {
			keys := slices.Clone(v.rootKeys)
			for _, step := range v.schema.Path() {
				keys = append(keys, step.Keys()...)
			}
			removals = append(removals, append(keys, manifest.DefaultKey))
		}
	}
	forAnother := func(p *pattern) bool { return !p.appliesTo(crds[0].Name) }
	r.paths, r.keep = slices.DeleteFunc(r.paths, forAnother), slices.DeleteFunc(r.keep, forAnother)
	return findings, removals, r.Finish()
}

// Finish returns an error for the paths and markers that have found no field.
func (r *Run) Finish() error {
	var errs []error
	for _, p := range slices.Concat(r.paths, r.keep) {
		errs = append(errs, p.check(r.seen))
	}
	if r.markers != nil {
		errs = append(errs, r.markers.Check())
	}
	return errors.Join(errs...)
}

const doubtful = "its field may be the operator's; if it is from a newer Kubernetes, select the template by path or marker"

type verdict struct {
	Finding
	schema   *crd.Schema
	rootKeys []string
}

// judge returns a verdict for each selected default of c.
func (r *Run) judge(c crd.CRD) []verdict {
	r.seen = append(r.seen, c.Name)
	var verdicts []verdict
	for _, version := range c.Versions {
		selected, misread := r.selection(c, version)
		needed, first := needs.Of(version), len(verdicts)
		for s, reason := range selected {
			f := Finding{CRD: c.Name, Version: version.Names[0], Path: s.Path().String(), Value: s.Default().Value.Value()}
			if !misread[s] {
				reasons := []string{reason, needed.Reason(s), r.baseline.reason(f, version.Names)}
				f.Reason = strings.Join(slices.DeleteFunc(reasons, func(text string) bool { return text == "" }), ", and ")
			}
			f.Removed = f.Reason == ""
			verdicts = append(verdicts, verdict{Finding: f, schema: s, rootKeys: version.Keys})
		}
		slices.SortFunc(verdicts[first:], func(a, b verdict) int { return cmp.Compare(a.Path, b.Path) })
	}
	return verdicts
}

// selection returns the schemas whose defaults are selected, each with "" or the
// reason for which it is held back, and among them those whose default is only
// controller-gen's misreading of a marker.
func (r *Run) selection(c crd.CRD, version crd.Version) (selected map[*crd.Schema]string, misread map[*crd.Schema]bool) {
	selected, misread = map[*crd.Schema]string{}, map[*crd.Schema]bool{}
	add := func(subtree *crd.Schema) {
		eachDefault(subtree, func(s *crd.Schema) { selected[s] = "" })
	}
	if len(r.paths) == 0 && r.markers == nil {
		kubetypes.Detect(version.Root, add, func(subtree *crd.Schema) {
			eachDefault(subtree, func(s *crd.Schema) { selected[s] = doubtful })
		})
	}
	for _, p := range r.paths {
		add(p.find(c, version))
	}
	if r.markers != nil {
		marked, suspects := r.markers.Select(c, version)
		for _, s := range marked {
			add(s)
		}
		for _, s := range suspects {
			if value := s.Node.Get(manifest.DefaultKey); value.Is(manifest.Bool) && value.Text == "true" {
				selected[s], misread[s] = "", true
			}
		}
	}
	for _, p := range r.keep {
		eachDefault(p.find(c, version), func(s *crd.Schema) {
			if _, isSelected := selected[s]; isSelected {
				selected[s] = "it is kept on request (" + p.text + ")"
			}
		})
	}
	return selected, misread
}

// eachDefault visits the schemas that have a default. subtree may be nil.
func eachDefault(subtree *crd.Schema, visit func(*crd.Schema)) {
	if subtree == nil {
		return
	}
	subtree.Walk(func(s *crd.Schema) {
		if s.Default() != nil {
			visit(s)
		}
	})
}

package schemadefaults

import (
	"bytes"
	"fmt"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/baseline"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/strip"
)

// Options selects the defaults to remove. The zero value selects those inside
// embedded Kubernetes types.
type Options struct {
	// Paths selects fields of the custom resource, each with all below it, and
	// turns detection off:
	//
	//	spec.template
	//	spec.groups[].template          the items of a list
	//	spec.replicaSpecs{}.template    the values of a map
	//	widgets.example.com:spec.pod    in one CRD
	//	widgets.example.com/v1:spec.pod in one version of it
	//
	// A path that names no field in the input is an error.
	Paths []string

	// Keep names fields, as Paths does, whose defaults and all below stay.
	Keep []string

	// Baseline is a manifest of the CRDs as last released. A default stays if
	// the same CRD, version and path has one there, and a CEL rule such as
	// self == oldSelf keeps only those that some version of the CRD has there.
	// Unless it is nil, it must hold a CRD.
	Baseline []byte

	_ struct{}
}

// Finding is a selected default, and what became of it.
type Finding struct {
	CRD     string `json:"crd"`     // such as "widgets.example.com"
	Version string `json:"version"` // the first, if versions share a v1beta1 schema
	Path    string `json:"path"`    // in the syntax of Options.Paths
	Value   any    `json:"value"`   // in the Go types of an unstructured object
	Removed bool   `json:"removed"`
	Reason  string `json:"reason"` // why it stayed; the wording may change
}

// Strip returns a copy of manifest without the selected defaults, and a Finding
// for each one, removed or not. Those of one CRD version are sorted by path.
//
// The manifest is YAML or JSON of up to 64 MiB and two million values, with any
// number of documents, and may be a Helm template. Documents other than CRDs pass
// through. The result is parsed and compared with the input before it is
// returned.
func Strip(manifest []byte, opts Options) ([]byte, []Finding, error) {
	run, err := newRun(opts)
	if err != nil {
		return nil, nil, fmt.Errorf("schemadefaults: %w", err)
	}
	out, reports, err := run.Manifest(manifest)
	if err == nil {
		err = run.Finish()
	}
	if err != nil {
		return nil, nil, fmt.Errorf("schemadefaults: %w", err)
	}
	var findings []Finding
	for _, report := range reports {
		findings = appendFindings(findings, report.Findings)
	}
	return bytes.Clone(out), findings, nil
}

func newRun(opts Options) (*strip.Run, error) {
	config := strip.Config{Paths: opts.Paths, Keep: opts.Keep}
	if opts.Baseline != nil {
		var err error
		if config.Baseline, err = baseline.Read(opts.Baseline); err != nil {
			return nil, fmt.Errorf("Options.Baseline: %w", err)
		}
	}
	return strip.NewRun(config)
}

func appendFindings(findings []Finding, more []strip.Finding) []Finding {
	for _, f := range more {
		findings = append(findings, Finding(f))
	}
	return findings
}

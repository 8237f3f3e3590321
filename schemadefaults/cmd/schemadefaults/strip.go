package main

import (
	"bytes"
	"slices"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/markers"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/strip"
)

// result is the outcome for one input.
type result struct {
	name    string
	text    []byte // It is nil if it will not be written.
	changed bool
	reports []strip.Report
}

func (r result) hasSchema() bool {
	return slices.ContainsFunc(r.reports, func(report strip.Report) bool { return report.HasSchema })
}

// runStrip strips the inputs, and returns how many defaults went, or with -check
// would go. After an error in any input it writes nothing.
func (c *command) runStrip(inputs []file) (removed int, err error) {
	results, err := c.stripInputs(inputs)
	if err != nil {
		return 0, err
	}
	if c.check && !slices.ContainsFunc(results, result.hasSchema) {
		return 0, errNoSchema
	}
	if c.write {
		if err := replaceFiles(results); err != nil {
			return 0, err
		}
	}
	switch {
	case c.json:
		err = printFindings(results, c.stdout)
	case c.printsManifests():
		err = printManifests(results, c.stdout)
	}
	if err != nil {
		return 0, err
	}
	return c.summarize(results), nil
}

// stripInputs works out every result, and writes nothing.
func (c *command) stripInputs(inputs []file) ([]result, error) {
	config := strip.Config{Paths: c.paths, Keep: c.keep, Baseline: c.released}
	if len(c.markers) > 0 {
		var err error
		if config.Markers, err = markers.Load(c.markers); err != nil {
			return nil, err
		}
	}
	run, err := strip.NewRun(config)
	if err != nil {
		return nil, err
	}
	var results []result
	err = c.readEach(inputs, func(f file, src []byte) error {
		text, reports, err := run.Manifest(src)
		if err != nil {
			return err
		}
		r := result{name: f.name, changed: !bytes.Equal(text, src), reports: reports}
		if c.printsManifests() || c.write && r.changed {
			r.text = text
		}
		results = append(results, r)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return results, run.Finish()
}

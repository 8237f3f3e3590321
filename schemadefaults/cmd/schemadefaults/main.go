// Schemadefaults removes, from CustomResourceDefinitions, the defaults that came
// with embedded Kubernetes types, so that upgrading a CRD does not change the pod
// templates stored in its objects.
//
// Run it after controller-gen:
//
//	schemadefaults -w config/crd/bases
//
// If the CRDs have been released, keep the defaults that users already have:
//
//	schemadefaults -w -baseline config/crd/released config/crd/bases
//
// "schemadefaults -h" lists the flags. The manual is docs/schemadefaults.md in
// the repository.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/markers"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/strip"
)

const (
	exitDone    = 0
	exitPending = 1 // -check found defaults to remove
	exitError   = 2
)

func main() {
	os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	opts, err := parseFlags(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(stdout, usage)
		return exitDone
	}
	if err != nil {
		fmt.Fprintf(stderr, "schemadefaults: %v\nRun \"schemadefaults -h\" for help.\n", err)
		return exitError
	}
	c := command{options: opts, stdin: stdin}
	results, err := c.strip()
	if err == nil {
		err = c.deliver(results, stdout)
	}
	if err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			fmt.Fprintln(stderr, "schemadefaults:", line)
		}
		return exitError
	}
	if removed := c.summarize(results, stderr); opts.check && removed > 0 {
		return exitPending
	}
	return exitDone
}

type command struct {
	options
	stdin    io.Reader
	released strip.Baseline
}

// result is the outcome for one input.
type result struct {
	name    string
	text    []byte // nil if it will not be written
	changed bool
	reports []strip.Report
}

// strip works out every result, and writes nothing.
func (c *command) strip() ([]result, error) {
	if err := c.readBaseline(); err != nil {
		return nil, err
	}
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
	err = c.readEach(c.inputs, func(name string, src []byte) error {
		text, reports, err := run.Manifest(src)
		r := result{name: name, changed: !bytes.Equal(text, src), reports: reports}
		if c.printsManifests() || c.write && r.changed {
			r.text = text
		}
		results = append(results, r)
		return err
	})
	if err != nil {
		return nil, err
	}
	return results, run.Finish()
}

func (c *command) readBaseline() error {
	if len(c.baseline) == 0 {
		return nil
	}
	err := c.readEach(c.baseline, func(_ string, src []byte) error { return c.released.Add(src) })
	if err != nil {
		return err
	}
	if err := c.released.Check(); err != nil {
		return fmt.Errorf("-baseline %s: %w", strings.Join(c.baseline, ", "), err)
	}
	return nil
}

func (c *command) deliver(results []result, stdout io.Writer) error {
	if c.write {
		if err := replaceFiles(results); err != nil {
			return err
		}
	}
	switch {
	case c.json:
		return printFindings(results, stdout)
	case c.printsManifests():
		return printManifests(results, stdout)
	}
	return nil
}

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
// In CI, fail if the next release would change a stored object through a default:
//
//	schemadefaults -compare -baseline config/crd/released config/crd/bases
//
// "schemadefaults -h" lists the flags. The manual is docs/schemadefaults.md in
// the repository.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/baseline"
)

const (
	exitDone        = 0
	exitCheckFailed = 1
	exitError       = 2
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
	c := command{options: opts, stdin: stdin, stdout: stdout, stderr: stderr}
	checkFailed, err := c.execute()
	switch {
	case err != nil:
		for line := range strings.SplitSeq(err.Error(), "\n") {
			fmt.Fprintln(stderr, "schemadefaults:", line)
		}
		return exitError
	case checkFailed:
		return exitCheckFailed
	}
	return exitDone
}

type command struct {
	options
	stdin          io.Reader
	stdout, stderr io.Writer
	released       baseline.Baseline
}

// execute reports whether -check or -compare has found something to object to.
func (c *command) execute() (checkFailed bool, err error) {
	if err := c.readBaseline(); err != nil {
		return false, err
	}
	if c.compare {
		notAllowed, err := c.runCompare()
		return notAllowed > 0, err
	}
	removed, err := c.runStrip()
	return c.check && removed > 0, err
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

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
//	schemadefaults -w -baseline git:v1.4.0 config/crd/bases
//
// In CI, fail if the next release would change a stored object through a default:
//
//	schemadefaults -compare -baseline git:v1.4.0 config/crd/bases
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
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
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
			c.notify("%s", line)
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

// errNoSchema refuses input in which there is nothing to check.
var errNoSchema = fmt.Errorf("the input holds no %s that has a schema", crd.Kind)

// execute reports whether -check or -compare has found something to object to.
func (c *command) execute() (checkFailed bool, err error) {
	inputs, err := c.list(c.inputs)
	if err != nil {
		return false, err
	}
	if len(c.baseline) > 0 {
		if inputs, err = c.load(inputs); err != nil {
			return false, err
		}
		if err := c.readBaseline(inputs); err != nil {
			return false, err
		}
	}
	if c.compare {
		notAllowed, err := c.runCompare(crdsOf(inputs))
		return notAllowed > 0, err
	}
	removed, err := c.runStrip(inputs)
	return c.check && removed > 0, err
}

// notify writes a line that is no part of the result.
func (c *command) notify(format string, args ...any) {
	fmt.Fprintln(c.stderr, "schemadefaults:", fmt.Sprintf(format, args...))
}

package main

import (
	"fmt"
	"io"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/baseline"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
)

// runCompare prints the changes since the baseline, and returns how many of them
// no -allow covers.
func (c *command) runCompare() (notAllowed int, err error) {
	var next []crd.CRD
	err = c.readEach(c.inputs, func(_ string, src []byte) error {
		crds, err := crd.ReadAll(src)
		next = append(next, crds...)
		return err
	})
	if err != nil {
		return 0, err
	}
	comparison, err := c.released.Compare(next, c.allow)
	if err != nil {
		return 0, err
	}
	if c.json {
		// With no change, the output is [] and not null.
		err = printJSON(append([]baseline.Change{}, comparison.Changes...), c.stdout)
	} else {
		_, err = io.WriteString(c.stdout, changeReport(comparison.Changes))
	}
	if err != nil {
		return 0, err
	}
	for _, change := range comparison.Changes {
		if !change.Allowed {
			notAllowed++
		}
	}
	for _, sentence := range comparison.Skipped {
		fmt.Fprintln(c.stderr, "schemadefaults: not compared:", sentence)
	}
	fmt.Fprintf(c.stderr, "schemadefaults: compared %s: %s\n", count(comparison.Compared, "CRD version"), conclusion(len(comparison.Changes), notAllowed))
	return notAllowed, nil
}

func conclusion(changes, notAllowed int) string {
	switch {
	case changes == 0:
		return "no default changes a stored object"
	case notAllowed == 0:
		return count(changes, "default") + " can change stored objects, as allowed"
	}
	return fmt.Sprintf("%s can change stored objects, %d not allowed; undo each change, or accept it with -allow PATH", count(changes, "default"), notAllowed)
}

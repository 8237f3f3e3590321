package main

import (
	"fmt"
	"io"
	"slices"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/baseline"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
)

// runCompare prints the changes since the baseline, and returns how many of them
// no -allow covers.
func (c *command) runCompare(next []crd.CRD) (notAllowed int, err error) {
	comparison := c.released.Compare(next)
	// With no change, the JSON is [] and not null.
	changes := append(append([]baseline.Change{}, comparison.Changes...), comparison.Missing...)
	unused, err := baseline.Allow(changes, c.allow, slices.Concat(next, c.released.All()))
	if err != nil {
		return 0, err
	}
	if c.json {
		err = printJSON(changes, c.stdout)
	} else {
		_, err = io.WriteString(c.stdout, changeReport(changes))
	}
	if err != nil {
		return 0, err
	}
	for _, change := range changes {
		if !change.Allowed {
			notAllowed++
		}
	}
	for _, sentence := range comparison.Skipped {
		c.notify("not compared: %s", sentence)
	}
	for _, entry := range unused {
		c.notify("-allow %q matched nothing; remove it, or it may accept a later change", entry)
	}
	c.notify("compared %s: %s", count(comparison.Compared, "CRD version"), conclusion(comparison, notAllowed))
	return notAllowed, nil
}

func conclusion(comparison baseline.Comparison, notAllowed int) string {
	text := count(len(comparison.Changes), "default") + " can change stored objects"
	if len(comparison.Changes) == 0 {
		text = "no default changes a stored object"
	}
	remedy := "-allow PATH"
	if missing := len(comparison.Missing); missing > 0 {
		text += ", and the input lacks " + count(missing, "released version")
		remedy = "-allow"
	}
	switch {
	case notAllowed > 0:
		return fmt.Sprintf("%s, %d not allowed; undo each change, or accept it with %s", text, notAllowed, remedy)
	case len(comparison.Changes)+len(comparison.Missing) > 0:
		return text + ", as allowed"
	}
	return text
}

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
)

// readBaseline fills c.released. It refuses a baseline with which the command would
// succeed without having protected or checked inputs, which are loaded.
func (c *command) readBaseline(inputs []file) error {
	onDisk, listErr := c.list(slices.DeleteFunc(slices.Clone(c.baseline), isGitBaseline))
	onDisk, err := c.load(onDisk)
	if err := errors.Join(listErr, err); err != nil {
		return err
	}
	c.released.Add(crdsOf(onDisk)...)
	for _, arg := range c.baseline {
		if isGitBaseline(arg) {
			crds, err := c.readCommit(strings.TrimPrefix(arg, gitPrefix), inputs)
			if err != nil {
				return fmt.Errorf("-baseline %s: %w", arg, err)
			}
			c.released.Add(crds...)
		}
	}
	if err := c.released.Check(); err != nil {
		return fmt.Errorf("-baseline %s: %w", strings.Join(c.baseline, ", "), err)
	}
	if err := checkNoFileIsOnBothSides(onDisk, inputs); err != nil {
		return err
	}
	if err := c.checkBaselineIsWhole(onDisk, inputs); err != nil {
		return err
	}
	return c.checkACRDIsShared(crdsOf(inputs))
}

func checkNoFileIsOnBothSides(released, inputs []file) error {
	for _, a := range released {
		for _, b := range inputs {
			if len(a.crds) > 0 && os.SameFile(a.info, b.info) {
				return fmt.Errorf("the baseline's %s and the input's %s are the same file, so no change could show; "+
					"use -baseline git:TAG, or a copy of the release that holds no links and is outside the input", a.name, b.name)
			}
		}
	}
	return nil
}

// checkBaselineIsWhole catches "-baseline released/*.yaml", of which the shell gives
// only the first file to the flag. The others become input, so that -w would strip
// them, and nothing would be compared with them.
func (c *command) checkBaselineIsWhole(released, inputs []file) error {
	besideBaseline := func(input file) bool {
		return !input.inFolder && slices.ContainsFunc(released, func(f file) bool { return filepath.Dir(f.name) == filepath.Dir(input.name) })
	}
	elsewhere := namesOf(crdsOf(slices.DeleteFunc(slices.Clone(inputs), besideBaseline)))
	for _, input := range inputs {
		for _, name := range namesOf(input.crds) {
			if besideBaseline(input) && !c.released.Has(name) && slices.Contains(elsewhere, name) {
				return fmt.Errorf("%s is given as input, but lies beside the baseline and repeats the input's %s; "+
					"-baseline takes one name, so give it the folder and not a pattern", input.name, name)
			}
		}
	}
	return nil
}

const adviceForNewCRD = "check that the baseline is your last release; for a CRD that has never been released, " +
	"strip without -baseline and do not compare, or pass it together with the released ones"

func (c *command) checkACRDIsShared(next []crd.CRD) error {
	names := namesOf(next)
	switch {
	case len(names) == 0:
		return errNoSchema
	case slices.ContainsFunc(names, c.released.Has):
		return nil
	}
	return fmt.Errorf("the input and the baseline share no CRD: the input has %s, and the baseline %s\n%s",
		someOf(names), someOf(namesOf(c.released.All())), adviceForNewCRD)
}

// namesOf returns the names of crds, sorted, each once, and without those of patches.
func namesOf(crds []crd.CRD) []string {
	var names []string
	for _, c := range crds {
		if !c.IsPatch() {
			names = append(names, c.Name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// someOf lists the first few names.
func someOf(names []string) string {
	const most = 3
	switch {
	case len(names) == 0:
		return "none with a schema"
	case len(names) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

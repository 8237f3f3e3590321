package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/strip"
)

func printManifests(results []result, stdout io.Writer) error {
	if len(results) == 1 {
		_, err := stdout.Write(results[0].text)
		return err
	}
	out := bufio.NewWriter(stdout)
	separator := ""
	for _, r := range results {
		text, err := manifest.PlainUTF8(r.text)
		if err != nil {
			return inFile(r.name, err)
		}
		fmt.Fprintf(out, "%s%s", separator, text)
		if separator = "---\n"; len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
			separator = "\n---\n"
		}
	}
	return out.Flush()
}

func printFindings(results []result, stdout io.Writer) error {
	findings := []strip.Finding{}
	for _, r := range results {
		for _, report := range r.reports {
			findings = append(findings, report.Findings...)
		}
	}
	return printJSON(findings, stdout)
}

func printJSON[T any](items []T, stdout io.Writer) error {
	encoder := json.NewEncoder(stdout)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(items)
}

// count returns a number with its noun, as in "1 change" and "2 changes".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// summarize tells what became of each CRD, and returns how many defaults went.
func (c *command) summarize(results []result) (removed int) {
	out := bufio.NewWriter(c.stderr)
	defer out.Flush()
	crds := 0
	for _, r := range results {
		for _, report := range r.reports {
			crds++
			fmt.Fprintf(out, "%s: %s: ", r.name, report.CRD)
			removed += c.summarizeCRD(report, out)
			if report.DetectableLeft > 0 {
				fmt.Fprintf(out, "  detection is off, which leaves %s that it would remove\n", count(report.DetectableLeft, "detectable default"))
			}
		}
	}
	if crds == 0 {
		fmt.Fprintf(out, "schemadefaults: the input holds no %s\n", crd.Kind)
	}
	return removed
}

// summarizeCRD lists the findings under one heading for each reason to keep
// them, after those that were removed.
func (c *command) summarizeCRD(report strip.Report, out io.Writer) (removed int) {
	if !report.HasSchema {
		fmt.Fprintln(out, "no schema")
		return 0
	}
	if len(report.Findings) == 0 {
		fmt.Fprintln(out, "no defaults selected")
		return 0
	}
	reasons := []string{""}
	byReason := map[string][]strip.Finding{}
	for _, f := range report.Findings {
		if !f.Removed && byReason[f.Reason] == nil {
			reasons = append(reasons, f.Reason)
		}
		byReason[f.Reason] = append(byReason[f.Reason], f)
	}
	removed = len(byReason[""])
	verb := "removed"
	if c.check {
		verb = "to remove"
	}
	fmt.Fprintf(out, "%d %s, %d kept", removed, verb, len(report.Findings)-removed)
	if len(c.baseline) > 0 && !c.released.Has(report.CRD) {
		fmt.Fprint(out, " (this CRD is not in the baseline)")
	}
	fmt.Fprintln(out)
	for _, reason := range reasons {
		switch {
		case reason != "":
			fmt.Fprintf(out, "  kept, because %s:\n", reason)
		case removed > 0:
			fmt.Fprintf(out, "  %s:\n", verb)
		}
		for _, f := range byReason[reason] {
			fmt.Fprintf(out, "    %s %s = %s\n", f.Version, f.Path, manifest.Format(f.Value))
		}
	}
	return removed
}

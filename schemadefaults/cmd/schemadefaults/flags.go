package main

import (
	"errors"
	"flag"
	"io"
	"slices"
)

const usage = `Usage: schemadefaults [flags] [FILE|DIR|-]...
       schemadefaults -compare -baseline BASELINE [-allow ENTRY]... [-json] [FILE|DIR|-]...

Removes, from CustomResourceDefinitions, the defaults that came with embedded
Kubernetes types, so that upgrading a CRD does not change the pod templates
stored in its objects. Defaults that the schema needs stay. No other byte changes.

DIR stands for every .yaml, .yml and .json file below it. With no argument, or
with -, it reads standard input. The result goes to standard output, and a
summary to standard error.

Flags:
  -w                  rewrite the files instead of printing them
  -check              write nothing, and exit with 1 if there are defaults to remove
  -baseline BASELINE  the CRDs as last released: their defaults stay, new ones go.
                      It is a FILE, a DIR, or git:REF for the input as it was at
                      that tag or commit
  -path PATH          strip this field and all below it; turns detection off
  -markers DIR        strip the fields marked +schemadefaults:skip in the Go types
                      in and below DIR; turns detection off
  -keep PATH          leave this field and all below it alone
  -json               print the findings as JSON instead of the manifests
  -compare            strip nothing; list each default by which stored objects
                      change since -baseline, and each released version that is
                      missing, and exit with 1 if there is one
  -allow ENTRY        with -compare, accept the changes at a PATH and below it, or
                      that a CRD or CRD/VERSION is missing

-baseline, -path, -markers, -keep and -allow may be repeated. A PATH looks like
spec.template, spec.groups[].template (list items) or spec.roles{}.template
(map values), and may start with CRD: or CRD/VERSION:. For -allow, * stands for
one field and ** for any number.

Examples:
  After controller-gen, for CRDs that nobody has installed yet:
    schemadefaults -w config/crd/bases

  For an operator with users, since removing a default changes templates too:
    schemadefaults -w -baseline git:v1.4.0 config/crd/bases

  In CI, to see that the CRDs have been stripped:
    schemadefaults -check -baseline git:v1.4.0 config/crd/bases

  In CI, to see that the next release changes no default but that of the image:
    schemadefaults -compare -baseline git:v1.4.0 -allow spec.image config/crd/bases

  To list the defaults below one field of one CRD:
    schemadefaults -json -path 'widgets.example.com:spec.groups[].template' crds.yaml

Exit status: 0 if done or there was nothing to do, 1 if -check found defaults
to remove or -compare a change that is not allowed, 2 after an error. It is an
error if there is nothing to check: -check finds no CRD, the input and the
baseline share no CRD, or the same file is in both.
`

const stdinArg = "-"

type options struct {
	write, check, json, compare           bool
	paths, keep, markers, baseline, allow []string
	inputs                                []string
}

func (o options) printsManifests() bool { return !o.write && !o.check && !o.json }

func parseFlags(args []string) (options, error) {
	var o options
	flags := flag.NewFlagSet("schemadefaults", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolVar(&o.write, "w", false, "")
	flags.BoolVar(&o.check, "check", false, "")
	flags.BoolVar(&o.json, "json", false, "")
	flags.BoolVar(&o.compare, "compare", false, "")
	for name, values := range map[string]*[]string{"path": &o.paths, "keep": &o.keep, "markers": &o.markers, "baseline": &o.baseline, "allow": &o.allow} {
		flags.Func(name, "", func(value string) error {
			if value == "" {
				return errors.New("it is empty") // An unset variable is the usual cause.
			}
			*values = append(*values, value)
			return nil
		})
	}
	// The flag package stops at the first file, but flags may follow it.
	for len(args) > 0 {
		if err := flags.Parse(args); err != nil {
			return o, err
		}
		files := min(1, flags.NArg())
		if parsed := len(args) - flags.NArg(); parsed > 0 && args[parsed-1] == "--" {
			files = flags.NArg()
		}
		o.inputs, args = append(o.inputs, flags.Args()[:files]...), flags.Args()[files:]
	}
	if len(o.inputs) == 0 {
		o.inputs = []string{stdinArg}
	}
	return o, o.validate()
}

// validate refuses flags that cannot work together.
func (o options) validate() error {
	switch readsStdin := slices.Contains(o.inputs, stdinArg); {
	case o.compare && len(o.baseline) == 0:
		return errors.New("-compare needs -baseline, the CRDs as last released")
	case o.compare && (o.write || o.check || len(o.paths)+len(o.keep)+len(o.markers) > 0):
		return errors.New("-compare strips nothing, so it excludes -w, -check, -path, -keep and -markers; strip first, and compare the result")
	case !o.compare && len(o.allow) > 0:
		return errors.New("-allow needs -compare; to keep a default from being stripped, use -keep")
	case o.write && o.check:
		return errors.New("-w and -check exclude each other")
	case o.write && readsStdin:
		return errors.New("-w needs a file or folder; it cannot rewrite standard input")
	case slices.Contains(o.baseline, gitPrefix):
		return errors.New("-baseline git: needs a tag or commit after the colon") // An unset variable is the usual cause.
	case readsStdin && slices.ContainsFunc(o.baseline, isGitBaseline):
		return errors.New("-baseline git:REF reads the input's paths at REF, so it needs a file or folder and not standard input")
	case readsStdin && slices.Contains(o.baseline, stdinArg):
		return errors.New("standard input cannot be both the baseline and the input")
	}
	return nil
}

// Package pattern reads the paths that users give, and finds them in CRDs.
package pattern

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
)

// Pattern is a path, with an optional prefix that names a CRD and a version.
//
// A path need only exist in one of the schemas that are searched. So a Pattern
// remembers how far [Pattern.Find] has got, and [Pattern.Check] judges at the end.
type Pattern struct {
	option       string // The option that gave it, such as "keep", starts each error.
	text         string
	crd, version string // An empty one matches any.
	path         crd.Path

	found       bool
	crdSeen     bool
	closestMiss crd.Miss
}

// Parse reads the paths that were given for one option. They may have no wildcard.
func Parse(option string, texts []string) ([]*Pattern, error) {
	patterns := make([]*Pattern, len(texts))
	for i, text := range texts {
		p, err := ParseWithWildcards(option, text)
		if err != nil {
			return nil, err
		}
		if p.HasWildcard() {
			return nil, p.errorf("only -allow takes * and **; a path already selects all that is below it")
		}
		patterns[i] = p
	}
	return patterns, nil
}

// ParseWithWildcards reads one path, in which * and ** may stand for fields.
func ParseWithWildcards(option, text string) (*Pattern, error) {
	p := &Pattern{option: option, text: strings.TrimSpace(text)}
	path := p.text
	if prefix, rest, found := strings.Cut(path, ":"); found && !strings.Contains(prefix, `"`) {
		var hasVersion bool
		p.crd, p.version, hasVersion = strings.Cut(strings.TrimSpace(prefix), "/")
		if p.crd == "" || hasVersion && p.version == "" {
			return nil, p.errorf("the prefix must be CRD: or CRD/VERSION:")
		}
		path = strings.TrimSpace(rest)
	}
	var err error
	if p.path, err = crd.ParsePath(path); err != nil {
		return nil, p.errorf("%w", err)
	}
	return p, nil
}

// HasWildcard reports whether p can name several fields. [Pattern.Find] does not
// work for such a one.
func (p *Pattern) HasWildcard() bool { return p.path.HasWildcard() }

func (p *Pattern) errorf(format string, args ...any) error {
	return fmt.Errorf("%s %q: %w", p.option, p.text, fmt.Errorf(format, args...))
}

// String returns p as the user wrote it.
func (p *Pattern) String() string { return p.text }

// Covers reports whether a field is the one that p names, or is below it.
func (p *Pattern) Covers(crdName, version string, field crd.Path) bool {
	return p.AppliesTo(crdName) && (p.version == "" || p.version == version) && p.path.Covers(field)
}

// AppliesTo reports whether p has no prefix, or one that names this CRD.
func (p *Pattern) AppliesTo(crdName string) bool {
	return p.crd == "" || strings.EqualFold(p.crd, crdName)
}

// Find returns the field that p names in version, or nil.
func (p *Pattern) Find(c crd.CRD, version crd.Version) *crd.Schema {
	if !p.AppliesTo(c.Name) {
		return nil
	}
	p.crdSeen = true
	if p.version != "" && !slices.Contains(version.Names, p.version) {
		return nil
	}
	reached, rest := version.Root.Follow(p.path)
	if len(rest) == 0 {
		p.found = true
		return reached
	}
	if miss := reached.Explain(rest); miss.Closer(p.closestMiss) {
		p.closestMiss = miss
		p.closestMiss.Text = fmt.Sprintf("in %s/%s, %s", c.Name, version.Names[0], miss.Text)
	}
	return nil
}

// Check returns an error if p has found nothing. seen names the CRDs that were read.
func (p *Pattern) Check(seen []string) error {
	switch {
	case p.found:
		return nil
	case p.closestMiss.Text != "":
		return p.errorf("%s", p.closestMiss.Text)
	case p.crdSeen:
		return p.errorf("%s has no schema for a version %q", p.crd, p.version)
	case len(seen) == 0:
		return p.errorf("the input holds no %s", crd.Kind)
	case slices.ContainsFunc(seen, p.AppliesTo):
		return p.errorf("the %s has no schema", crd.Kind)
	}
	return p.errorf("the input has no CRD of that name, only %s", strings.Join(seen, ", "))
}

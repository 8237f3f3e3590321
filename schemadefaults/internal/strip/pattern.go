package strip

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
)

// pattern is a path as the user gave it, and whether it has found its field.
type pattern struct {
	role, text   string
	crd, version string // empty for any
	path         crd.Path

	found   bool
	crdSeen bool
	miss    crd.Miss // the closest so far
}

func parsePatterns(role string, texts []string) ([]*pattern, error) {
	patterns := make([]*pattern, len(texts))
	for i, text := range texts {
		p := &pattern{role: role, text: strings.TrimSpace(text)}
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
		patterns[i] = p
	}
	return patterns, nil
}

func (p *pattern) errorf(format string, args ...any) error {
	return fmt.Errorf("%s %q: %w", p.role, p.text, fmt.Errorf(format, args...))
}

func (p *pattern) appliesTo(crdName string) bool {
	return p.crd == "" || strings.EqualFold(p.crd, crdName)
}

// find returns the field that p names in version, or nil.
func (p *pattern) find(c crd.CRD, version crd.Version) *crd.Schema {
	if !p.appliesTo(c.Name) {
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
	if miss := reached.Explain(rest); miss.Closer(p.miss) {
		p.miss = miss
		p.miss.Text = fmt.Sprintf("in %s/%s, %s", c.Name, version.Names[0], miss.Text)
	}
	return nil
}

// check returns an error if p has found nothing in the CRDs named seen.
func (p *pattern) check(seen []string) error {
	switch {
	case p.found:
		return nil
	case p.miss.Text != "":
		return p.errorf("%s", p.miss.Text)
	case p.crdSeen:
		return p.errorf("%s has no schema for a version %q", p.crd, p.version)
	case len(seen) == 0:
		return p.errorf("the input holds no %s", crd.Kind)
	case slices.ContainsFunc(seen, p.appliesTo):
		return p.errorf("the %s has no schema", crd.Kind)
	}
	return p.errorf("the input has no CRD of that name, only %s", strings.Join(seen, ", "))
}
